/* A product kernel and one config of it, between choosing (product_configs.c) and building. */
#ifndef TJ_TARGETS_CUDA_PRODUCT_H
#define TJ_TARGETS_CUDA_PRODUCT_H

#include "targets/cuda/panel.h"

typedef struct {
    tj_contraction axes;
    tj_elem elem; /* of the factors */
    tj_matrix x, w;
    tj_expr batches, rows; /* that the kernel covers: all, or a sample's share; null if none fits */
    bool packs;            /* w is a constant */
    bool is_w_along_depth;
    bool copies_x, copies_w; /* by tensor copies */
} tj_gpu_product;

typedef struct {
    int rows, columns, depth; /* of a tile */
    int stages;
    int split;      /* blocks that share a tile's depth */
    bool is_staged; /* results go through shared memory, to be stored in long runs */
} tj_tiling;

tj_gpu_product tj_gpu_product_of(const tj_gpu_kernel *kernel);
tj_tiling tj_tiling_of(const char *config);
tj_expr tj_tile_count(const tj_gpu_product *p, tj_tiling t);
/* Of each block. */
tj_expr tj_depth_steps(const tj_gpu_product *p, tj_tiling t);
int tj_product_warpgroups(const tj_gpu_kernel *kernel, tj_tiling t);
/* If not 0, only so many blocks start, and each goes on to further tiles. */
int64_t tj_persistent_blocks(const tj_gpu_kernel *kernel, const tj_gpu_product *p, tj_tiling t);

void tj_offer_wgmma(const tj_gpu_kernel *kernel, tj_configs *configs);
void tj_offer_tiled(const tj_gpu_kernel *kernel, tj_configs *configs);

#endif
