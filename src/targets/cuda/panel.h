/* The operands of products: as matrices, in shared memory, and multiplied. With 16-bit factors on
 * Hopper that is wgmma; else it is f32 multiply-adds, on a sum in the same layout. */
#ifndef TJ_TARGETS_CUDA_PANEL_H
#define TJ_TARGETS_CUDA_PANEL_H

#include "codegen/contraction.h"
#include "targets/cuda/element.h"

enum { TJ_AT_BATCH, TJ_AT_OUTER, TJ_AT_DEPTH, TJ_MATRIX_AXES };

/* A value as a batch of matrices. The outer axis is the one that is not summed. */
typedef struct {
    const tj_value *value;
    tj_dims index; /* of the value, in terms of tj_matrix_axis */
    tj_expr sizes[TJ_MATRIX_AXES];
} tj_matrix;

tj_expr tj_matrix_axis(tj_expr const *sizes, int axis);
tj_dims tj_matrix_index(const tj_matrix *matrix, tj_expr batch, tj_expr outer, tj_expr depth);
/* The operand of a contraction that owns its rows, or its columns. */
tj_matrix tj_operand_matrix(const tj_contraction *product, int kind);

/* A matrix that lies in memory at regular distances. */
typedef struct {
    const tj_value *base;                    /* null if it does not */
    tj_expr offset, strides[TJ_MATRIX_AXES]; /* in elements */
    bool is_along_depth;                     /* false only if the outer axis has the stride 1 */
} tj_strides;

tj_strides tj_strides_of(const tj_matrix *matrix);
/* Whether it has this type, and each of its runs starts at a multiple of 16 bytes. */
bool tj_is_aligned(const tj_strides *strides, tj_elem elem);
/* Whether it is stored with each 16 bytes of its depth side by side, as a convolution's may be. */
bool tj_has_aligned_runs(const tj_matrix *matrix, tj_elem elem);
bool tj_can_pack(const tj_matrix *matrix);
/* A constant, stored anew in this type with aligned runs along the depth or the outer axis. */
tj_matrix tj_packed(const tj_gpu_kernel *kernel, const tj_matrix *matrix, tj_elem elem,
                    bool along_depth, tj_status *status);

/* The type in which a product's factors are multiplied. */
tj_elem tj_factor_type(const tj_node *product);

/* Slots in shared memory, each for a tile of a matrix. */
typedef struct {
    tj_value *buffer;
    int outers, depth;
    bool is_along_depth;
} tj_panel;

tj_panel tj_panel_new(const tj_gpu_kernel *kernel, tj_elem elem, int slots, int outers, int depth,
                      bool along_depth);
/* Where a tile starts in its matrix. */
typedef struct {
    tj_expr batch, outer, depth;
} tj_corner;

/* Whether tj_stage would copy it asynchronously, so that tj_copy_wait has to follow. */
bool tj_stages_ahead(const tj_gpu_kernel *kernel, const tj_matrix *matrix, tj_elem elem);
/* Fills a slot, with zeros beyond the matrix's depth. */
void tj_stage(tj_gpu_kernel *kernel, const tj_panel *panel, tj_expr slot, const tj_matrix *matrix,
              tj_corner corner);
/* The same by one tensor copy, for a matrix that tj_is_aligned. */
void tj_stage_box(tj_gpu_kernel *kernel, const tj_panel *panel, tj_expr slot,
                  const tj_matrix *matrix, tj_corner corner, tj_value *barriers);
/* A tile of the matrix in registers, with its outer axis down the space's rows. */
tj_value *tj_matrix_tile(const tj_space *space, const tj_matrix *matrix, tj_corner corner,
                         tj_elem elem);

/* An f32 tile of zeros, in the layout of a sum. */
tj_value *tj_zero_sum(tj_builder *b, int rows, int columns);
/* sum + a w, where `a` is a panel, or a tile in place of its buffer. tj_await_sum follows. */
tj_value *tj_multiply(tj_gpu_kernel *kernel, tj_value *sum, const tj_panel *a, tj_expr a_slot,
                      const tj_panel *w, tj_expr w_slot);
/* Waits until only the latest `pending` products are unfinished. */
tj_value *tj_await_sum(tj_gpu_kernel *kernel, tj_value *sum, const tj_panel *w, int pending);

/* What the passes must know of products and of attention. */
bool tj_cuda_is_product(const tj_node *contract);
bool tj_cuda_is_attention(const tj_node *node);

#endif
