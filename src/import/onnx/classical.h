/* What the importers of the domain ai.onnx.ml share. */
#ifndef TJ_IMPORT_ONNX_CLASSICAL_H
#define TJ_IMPORT_ONNX_CLASSICAL_H

#include "import/onnx/node.h"

/* The values of "post_transform" that are supported. */
enum { TJ_ONNX_PLAIN_SCORES, TJ_ONNX_SOFTMAX, TJ_ONNX_LOGISTIC };

/* classical.c */

/* Combines each row of items into the same row of x, at their columns. */
tj_value *tj_onnx_combined_at(tj_builder *b, tj_value *x, tj_value *items, tj_value *columns,
                              const char *fn);

/* linear_models.c */

int tj_onnx_post_transform(tj_onnx_node *n);
tj_value *tj_onnx_transformed(tj_builder *b, tj_value *scores, int64_t transform);
tj_value *tj_onnx_labels(tj_onnx_node *n, const char *name);
/* Of [rows, classes], the label of each row's first highest score. */
tj_value *tj_onnx_best_label(tj_builder *b, tj_value *scores, tj_value *labels);
/* One score for two classes, as a column for each. They sum to `total`. */
tj_value *tj_onnx_both_classes(tj_builder *b, tj_value *second, double total);

#endif
