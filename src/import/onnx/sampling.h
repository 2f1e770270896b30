/* Reading an image at positions that tensors hold. */
#ifndef TJ_IMPORT_ONNX_SAMPLING_H
#define TJ_IMPORT_ONNX_SAMPLING_H

#include "import/onnx/node.h"

typedef struct {
    int taps; /* along each axis: 1 at whole positions, 2 for linear, 4 for cubic */
    enum { TJ_ONNX_ZEROS, TJ_ONNX_BORDER, TJ_ONNX_REFLECTION } padding;
    bool corners;    /* the mirrors stand in the middle of the outermost elements */
    double cubic;    /* the coefficient */
    bool is_max;     /* the largest of the weighted taps is taken in place of their sum */
    tj_value *batch; /* which image each sample is of; null for that of its first axis */
} tj_onnx_sampling;

/* The image is [batch, positions..., channels]. `at` has floats for each axis of position, which
 * broadcast to the result; the channels are on its last axis. */
tj_value *tj_onnx_sample(tj_builder *b, tj_value *image, tj_value *const *at,
                         const tj_onnx_sampling *how);
/* Whether positions lie among the elements, or at most `margin` outside. */
tj_value *tj_onnx_is_within(tj_builder *b, tj_value *at, tj_expr size, double margin);

#endif
