/* A part of a matrix that is small enough to search whole. */
#ifndef TJ_TARGETS_FPGA_ADDERS_TILE_H
#define TJ_TARGETS_FPGA_ADDERS_TILE_H

#include "targets/fpga/adders/adders.h"

enum { TJ_TILE_INPUTS = 64, TJ_TILE_OUTPUTS = 256 };

/* `sums` holds each output's addends, and gets what is left of them after sharing. The matrix's
 * weights are not read. */
tj_adder_graph tj_share_addends(tj_arena *arena, const tj_matrix *tile, tj_addends *sums);

#endif
