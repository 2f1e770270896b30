/* One ONNX node, as the importer of its operator sees it.
 *
 * An importer returns the first result and stores any others in `out`. An attribute that it never
 * asks for is refused by name, as is an output that it leaves null, so nothing is ignored. */
#ifndef TJ_IMPORT_ONNX_NODE_H
#define TJ_IMPORT_ONNX_NODE_H

#include "import/onnx/model.h"

typedef tj_value *tj_onnx_importer(tj_builder *b, tj_onnx_node *n);

typedef struct tj_onnx_rule {
    const char *op_type;
    tj_onnx_importer *import;
    int required_inputs, most_inputs;
    /* For importers that serve several operators. */
    const tj_op *op;
    int variant;
} tj_onnx_rule;

/* Each family lists its rules, ending in an empty one. */
extern const tj_onnx_rule tj_onnx_attention_rules[];
extern const tj_onnx_rule tj_onnx_control_rules[];
extern const tj_onnx_rule tj_onnx_elementwise_rules[];
extern const tj_onnx_rule tj_onnx_generator_rules[];
extern const tj_onnx_rule tj_onnx_indexing_rules[];
extern const tj_onnx_rule tj_onnx_norm_rules[];
extern const tj_onnx_rule tj_onnx_product_rules[];
extern const tj_onnx_rule tj_onnx_qonnx_rules[];
extern const tj_onnx_rule tj_onnx_quantize_rules[];
extern const tj_onnx_rule tj_onnx_recurrent_rules[];
extern const tj_onnx_rule tj_onnx_reduction_rules[];
extern const tj_onnx_rule tj_onnx_resize_rules[];
extern const tj_onnx_rule tj_onnx_shape_rules[];
extern const tj_onnx_rule tj_onnx_window_rules[];

struct tj_onnx_node {
    tj_onnx_scope *scope;
    const TjOnnx__Node *proto;
    tj_onnx_callee callee;
    int opset;
    /* Null where omitted. Both can be indexed up to what any operator of fixed arity has. */
    tj_value **in, **out;
    int input_count, output_count;
    bool *asked; /* for each attribute */
};

tj_onnx_importer tj_onnx_call_function, tj_onnx_call_custom, tj_onnx_grid_sample;

/* Whether the node names this output. */
bool tj_onnx_wants(const tj_onnx_node *n, int output);

/* Attributes. */

typedef enum {
    TJ_ONNX_ANY,
    TJ_ONNX_FLOAT,
    TJ_ONNX_INT,
    TJ_ONNX_STRING,
    TJ_ONNX_TENSOR,
    TJ_ONNX_GRAPH,
    TJ_ONNX_FLOATS,
    TJ_ONNX_INTS,
    TJ_ONNX_STRINGS,
} tj_onnx_attribute_type;

/* Null if absent. */
const TjOnnx__Attribute *tj_onnx_attribute(tj_onnx_node *n, const char *name,
                                           tj_onnx_attribute_type type);
int64_t tj_onnx_int(tj_onnx_node *n, const char *name, int64_t fallback);
int64_t tj_onnx_required_int(tj_onnx_node *n, const char *name);
double tj_onnx_float(tj_onnx_node *n, const char *name, double fallback);
const char *tj_onnx_text(tj_onnx_node *n, const char *name, const char *fallback);
/* Which of the choices, that end in null, a string holds; the first is the default. */
int tj_onnx_choice(tj_onnx_node *n, const char *name, const char *const *choices);
/* Accepts attributes that cannot change the result. */
void tj_onnx_allow(tj_onnx_node *n, const char *const *names);
/* Counts from the front; 0 after an error. */
int tj_onnx_axis(tj_builder *b, int64_t axis, int rank);
/* The attribute "axis", as an axis of the first input. */
int tj_onnx_own_axis(tj_onnx_node *n, int64_t fallback);

/* sizes.c: operands that decide a shape, and so must be known without running the model. */

typedef TJ_VEC(tj_expr) tj_onnx_sizes;

typedef struct {
    tj_expr above;
    int64_t below; /* positive */
} tj_onnx_fraction;

enum { TJ_ONNX_NO_INPUT = -1 };

/* The integers in an input or, as older opsets have them, in an attribute; none if absent. */
tj_onnx_sizes tj_onnx_long_list(tj_onnx_node *n, int input, const char *name);
tj_dims tj_onnx_list(tj_onnx_node *n, int input, const char *name);
/* The same with a bit for each of the distinct axes that it names; and those axes in its order. */
unsigned tj_onnx_axis_set(tj_onnx_node *n, int input, int rank);
int tj_onnx_axis_list(tj_onnx_node *n, int input, int rank, int axes[TJ_MAX_RANK]);
/* One element, which may be a float that was computed from sizes. */
tj_onnx_fraction tj_onnx_element(tj_builder *b, const tj_value *value, int64_t position,
                                 const char *name);
/* Rejects a size that depends on a symbol. */
int64_t tj_onnx_number(tj_builder *b, tj_expr size, const char *name);

/* windows.c */

/* A convolution of the given operands, with the node's attributes. The bias may be null. */
tj_value *tj_onnx_convolve(tj_builder *b, tj_onnx_node *n, tj_value *x, tj_value *w,
                           tj_value *bias);

#endif
