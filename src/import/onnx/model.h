/* What the parts of the ONNX reader share: the decoded file, and the scopes that name tensors. */
#ifndef TJ_IMPORT_ONNX_MODEL_H
#define TJ_IMPORT_ONNX_MODEL_H

#include <messages.pb-c.h>
#include <string.h>

#include "import/onnx/onnx.h"
#include "trijet/ops.h"

typedef struct tj_onnx_node tj_onnx_node;

typedef struct {
    tj_arena *arena;  /* the module's, for messages */
    tj_arena scratch; /* holds the decoded file, and ends with the import */
    const tj_registry *registry;
    tj_onnx_source *source;
    const TjOnnx__Model *proto;
    tj_table blobs;        /* by address: the decoder's large allocations */
    tj_table rules;        /* by operator */
    tj_table functions;    /* by domain, name and overload */
    tj_table files;        /* by location: the checked path of external data */
    tj_table origins;      /* by symbol or region's input: the value that it comes from */
    tj_table elements;     /* by value and position: the size that was found there */
    tj_table non_zeros;    /* by mask: the result of NonZero */
    tj_table counters;     /* by value: the steps of loops */
    tj_table signed_sizes; /* by size: those found in data that may be negative */
    const tj_graph *graph;
    int64_t imported_nodes;
    int opset;
} tj_onnx_model;

enum { TJ_ONNX_MAX_NODES = 5000000 };

static inline void *tj_onnx_find(const tj_table *table, const char *name)
{
    return tj_table_get(table, name, strlen(name));
}

static inline void **tj_onnx_slot(tj_onnx_model *model, tj_table *table, const char *name)
{
    return tj_table_slot(&model->scratch, table, name, strlen(name));
}

/* decode.c */

tj_onnx_model *tj_onnx_new_model(tj_arena *arena, tj_onnx_source *source);
tj_status tj_onnx_decode(tj_onnx_model *model);

/* tensors.c */

/* Each rejects what it cannot represent. */
tj_elem tj_onnx_elem(tj_builder *b, int64_t data_type);
tj_value *tj_onnx_constant(tj_builder *b, tj_onnx_model *model, const TjOnnx__Tensor *proto);
tj_value *tj_onnx_sparse_constant(tj_builder *b, tj_onnx_model *model,
                                  const TjOnnx__SparseTensor *proto);
/* "float", as ONNX spells it; and back, in any case. */
const char *tj_onnx_type_name(int64_t data_type);
int64_t tj_onnx_type_named(const char *name);
/* An optional tensor counts as one that is there. Null for other kinds of port. */
const TjOnnx__TensorType *tj_onnx_tensor_type(const TjOnnx__Port *port);
void tj_onnx_check_size(tj_builder *b, const tj_value *value);

/* external.c */

/* Gives a tensor, whose type is set, a blob of `size` bytes from the file that the proto names. */
tj_status tj_onnx_read_external(tj_onnx_model *model, const TjOnnx__Tensor *proto, size_t size,
                                tj_tensor *tensor);

/* operators.c */

/* What a node calls: one of the three is set, unless the operator is not supported. */
typedef struct {
    const struct tj_onnx_rule *rule;
    const TjOnnx__Function *function;
    const tj_op *custom;
} tj_onnx_callee;

tj_onnx_callee tj_onnx_callee_of(tj_onnx_model *model, const TjOnnx__Node *node);
const char *tj_onnx_node_name(const TjOnnx__Node *node);
/* The version of ONNX's own operators in a list, or `fallback`. */
int64_t tj_onnx_opset(TjOnnx__Opset *const *opsets, size_t count, int64_t fallback);
/* Fills the model's tables, and refuses every operator that is not supported, all at once. */
tj_status tj_onnx_survey(tj_onnx_model *model);

/* scope.c */

/* The names of one graph or one call of a function. */
typedef struct tj_onnx_scope {
    tj_onnx_model *model;
    tj_builder *b;
    struct tj_onnx_scope *parent; /* whose names it sees too; it builds the same graph */
    tj_onnx_node *call;           /* inside a function: the node that calls it */
    int opset;
    tj_table names;
} tj_onnx_scope;

/* A null value stands for an omitted input of a function. */
void tj_onnx_define(tj_onnx_scope *scope, const char *name, tj_value *value);
void tj_onnx_define_initializers(tj_onnx_scope *scope, const TjOnnx__Graph *graph);
bool tj_onnx_is_defined(const tj_onnx_scope *scope, const char *name);
tj_value *tj_onnx_lookup(tj_onnx_scope *scope, const char *name);
tj_value *tj_onnx_result(tj_onnx_scope *scope, const char *name);
/* Adds the names that a node reads, those in its subgraphs too. */
void tj_onnx_list_reads(tj_onnx_model *model, const TjOnnx__Node *node, tj_strings *names);
/* Imports nodes, each after those whose results it reads. */
void tj_onnx_import_nodes(tj_onnx_scope *scope, TjOnnx__Node *const *nodes, size_t count);

/* node.c */

void tj_onnx_import_node(tj_onnx_scope *scope, const TjOnnx__Node *proto, tj_value **results);

#endif
