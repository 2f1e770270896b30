/* What a target whose product is a design for an FPGA adds to the emulator. */
#ifndef TJ_TARGETS_FPGA_HARDWARE_H
#define TJ_TARGETS_FPGA_HARDWARE_H

#include "codegen/product.h"
#include "trijet/graph.h"

/* The steps of hls4ml's build(). */
typedef struct {
    bool reset, csim, synth, cosim, validation, export_ip, vsynth, fifo_opt;
    bool is_default; /* the user named none */
} tj_build_steps;

typedef struct {
    /* Adds the project's files, under relative paths. */
    tj_status (*write)(const tj_graph *graph, tj_product_files *files);
    /* Runs a written project. `*kept` starts null, and may hold in `arena` what later calls use. */
    tj_status (*simulate)(tj_arena *arena, void **kept, const char *folder, int64_t samples,
                          const double *const *inputs, double *const *outputs);
    /* These two drive the vendor's tool, and may be null. */
    tj_status (*build)(tj_arena *arena, const char *folder, tj_build_steps steps);
    tj_status (*report)(tj_arena *arena, const char *folder, json_t **report);
    /* Runs before anything is made of a design, and may be null. */
    tj_status (*check)(const tj_graph *design);
} tj_hardware;

#endif
