/* What the importers of branches, loops and sequences share. */
#ifndef TJ_IMPORT_ONNX_SUBGRAPHS_H
#define TJ_IMPORT_ONNX_SUBGRAPHS_H

#include "import/onnx/node.h"

/* control.c */

/* What a node's subgraphs read from outside. Regions are closed, so each gets its own view of it.
 */
typedef struct {
    tj_strings names;
    tj_values values;
    tj_values operands; /* the tensors among them that a region must be given */
} tj_onnx_captures;

/* Null after an error. */
const TjOnnx__Graph *tj_onnx_subgraph(tj_onnx_node *n, const char *name, int inputs, int outputs);
/* Builds it where the scope builds. */
void tj_onnx_import_subgraph(tj_onnx_scope *outer, const TjOnnx__Graph *graph, tj_value *const *in,
                             tj_value **results);
tj_onnx_captures tj_onnx_capture(tj_onnx_node *n);
/* Adds the operands to the region's inputs. */
tj_onnx_scope tj_onnx_enter_region(tj_onnx_node *n, tj_builder *region,
                                   const tj_onnx_captures *all);
/* The same tensor, with its sizes written in other terms. */
tj_value *tj_onnx_resized(tj_builder *b, tj_value *x, const tj_dims *shape);

/* loops.c */

tj_onnx_importer tj_onnx_loop, tj_onnx_scan;

/* sequences.c. A sequence exists only while importing. It passes for a value that has no node. */

typedef enum {
    TJ_ONNX_LIST,     /* its items */
    TJ_ONNX_PIECES,   /* its one item, cut along an axis; their number may be open */
    TJ_ONNX_APPENDED, /* in a loop: what earlier rounds left, and then its items */
    TJ_ONNX_NOTHING,  /* an empty optional; any other is its element */
} tj_onnx_form;

typedef struct {
    tj_value handle;
    tj_onnx_form form;
    tj_values items;
    int axis;
    tj_expr piece;      /* the size of each but the last; null where the axis is dropped */
    const void *source; /* tells apart those that are appended to */
} tj_onnx_sequence;

static inline const tj_onnx_sequence *tj_onnx_as_sequence(const tj_value *value)
{
    return value && !value->node ? (const tj_onnx_sequence *)value : NULL;
}

tj_onnx_sequence *tj_onnx_copy_sequence(tj_onnx_model *model, const tj_onnx_sequence *sequence);
/* A sequence, and then the rows of a tensor. */
tj_value *tj_onnx_append_rows(tj_onnx_node *n, const tj_onnx_sequence *sequence, tj_value *rows);

#endif
