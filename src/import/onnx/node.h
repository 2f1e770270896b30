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
    bool takes_sequences;
} tj_onnx_rule;

/* For `most_inputs`, as TJ_ANY_COUNT, but any of them may be omitted. */
enum { TJ_ONNX_MANY = TJ_ANY_COUNT - 1 };

/* Each family lists its rules, ending in an empty one. */
extern const tj_onnx_rule tj_onnx_attention_rules[];
extern const tj_onnx_rule tj_onnx_classical_rules[];
extern const tj_onnx_rule tj_onnx_control_rules[];
extern const tj_onnx_rule tj_onnx_elementwise_rules[];
extern const tj_onnx_rule tj_onnx_generator_rules[];
extern const tj_onnx_rule tj_onnx_indexing_rules[];
extern const tj_onnx_rule tj_onnx_linear_model_rules[];
extern const tj_onnx_rule tj_onnx_microsoft_rules[];
extern const tj_onnx_rule tj_onnx_microsoft_attention_rules[];
extern const tj_onnx_rule tj_onnx_microsoft_quantize_rules[];
extern const tj_onnx_rule tj_onnx_norm_rules[];
extern const tj_onnx_rule tj_onnx_packing_rules[];
extern const tj_onnx_rule tj_onnx_product_rules[];
extern const tj_onnx_rule tj_onnx_qonnx_rules[];
extern const tj_onnx_rule tj_onnx_quantize_rules[];
extern const tj_onnx_rule tj_onnx_random_rules[];
extern const tj_onnx_rule tj_onnx_recurrent_rules[];
extern const tj_onnx_rule tj_onnx_reduction_rules[];
extern const tj_onnx_rule tj_onnx_resize_rules[];
extern const tj_onnx_rule tj_onnx_retired_rules[];
extern const tj_onnx_rule tj_onnx_sampling_rules[];
extern const tj_onnx_rule tj_onnx_selection_rules[];
extern const tj_onnx_rule tj_onnx_sequence_rules[];
extern const tj_onnx_rule tj_onnx_shape_rules[];
extern const tj_onnx_rule tj_onnx_signal_rules[];
extern const tj_onnx_rule tj_onnx_state_space_rules[];
extern const tj_onnx_rule tj_onnx_training_rules[];
extern const tj_onnx_rule tj_onnx_tree_rules[];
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

tj_onnx_importer tj_onnx_call_function, tj_onnx_call_custom;

/* The node as another operator of ONNX, with its own attributes and other inputs. */
tj_value *tj_onnx_import_as(tj_onnx_node *n, const char *op_type, tj_value *const *in, int count);
/* The bias may be null. */
tj_value *tj_onnx_with_bias(tj_builder *b, tj_value *x, tj_value *bias);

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
/* A tensor, or a list of numbers as a vector; null if absent. */
tj_value *tj_onnx_tensor_attribute(tj_onnx_node *n, const char *name);
/* The same, but an error if absent. */
tj_value *tj_onnx_required(tj_onnx_node *n, const char *name);
/* Which of the choices, that end in null, a string holds; the first is the default. */
int tj_onnx_choice(tj_onnx_node *n, const char *name, const char *const *choices);
/* Accepts attributes that cannot change the result. */
void tj_onnx_allow(tj_onnx_node *n, const char *const *names);
/* Counts from the front; 0 after an error. */
int tj_onnx_axis(tj_builder *b, int64_t axis, int rank);
/* The attribute "axis", as an axis of the first input. */
int tj_onnx_own_axis(tj_onnx_node *n, int64_t fallback);

/* sizes.c: operands that decide a shape. What does not follow from constants and sizes is bound to
 * symbols. */

typedef TJ_VEC(tj_expr) tj_onnx_sizes;

typedef struct {
    tj_expr above;
    int64_t below; /* positive */
} tj_onnx_fraction;

enum { TJ_ONNX_NO_INPUT = -1 };

/* The integers in an input or, as older opsets have them, in an attribute; none if absent. */
tj_onnx_sizes tj_onnx_long_list(tj_onnx_node *n, int input, const char *name);
tj_dims tj_onnx_list(tj_onnx_node *n, int input, const char *name);
/* The same for sizes, which cannot be negative. */
tj_onnx_sizes tj_onnx_long_shape(tj_onnx_node *n, int input, const char *name);
tj_dims tj_onnx_shape(tj_onnx_node *n, int input, const char *name);
/* A list with a bit for each of the distinct axes that it names; and those axes in its order. */
unsigned tj_onnx_axis_set(tj_onnx_node *n, int input, int rank);
int tj_onnx_axis_list(tj_onnx_node *n, int input, int rank, int axes[TJ_MAX_RANK]);
/* One element, which may be a float that was computed from sizes. */
tj_onnx_fraction tj_onnx_element(tj_onnx_node *n, tj_value *value, int64_t position,
                                 const char *name);
/* The same, but with a null `above` where it would have to be bound. */
tj_onnx_fraction tj_onnx_known_element(tj_onnx_node *n, tj_value *value);
/* Whether a size is an element that was bound, and may have either sign. */
bool tj_onnx_is_from_data(const tj_onnx_node *n, tj_expr size);
void tj_onnx_note_counter(tj_onnx_model *model, const tj_value *step);

/* data_sizes.c */

tj_expr tj_onnx_new_symbol(tj_builder *b);
void tj_onnx_bind(tj_builder *b, tj_expr symbol, tj_value *size);
void tj_onnx_bind_size(tj_builder *b, tj_expr symbol, tj_expr size);
/* The size that a tensor of one element holds; a negative one is an error in the run. */
tj_expr tj_onnx_found_size(tj_onnx_node *n, tj_value *size);
/* A new symbol in place of a formula, so that later sizes stay simple. */
tj_expr tj_onnx_renamed(tj_onnx_node *n, tj_expr size);
/* Of a vector, in order. */
tj_value *tj_onnx_true_positions(tj_onnx_node *n, tj_value *mask);
/* `thing` is a symbol, or an input of a region. */
void tj_onnx_note_origin(tj_onnx_model *model, const void *thing, const tj_value *origin);
/* Rejects a value that had to be a constant, naming the inputs that would make it one. */
tj_value *tj_onnx_demand(tj_onnx_node *n, const tj_value *value, const char *what);
/* Likewise for a size that depends on a symbol. */
int64_t tj_onnx_number(tj_onnx_node *n, tj_expr size, const char *what);

/* windows.c */

typedef struct {
    int count;
    enum { TJ_ONNX_EXPLICIT, TJ_ONNX_VALID, TJ_ONNX_SAME_UPPER, TJ_ONNX_SAME_LOWER } rule;
    tj_dims window, strides, dilations, before, after;
} tj_onnx_geometry;

/* `w` is null for a pool. No axes are left after an error. */
tj_onnx_geometry tj_onnx_padded_geometry(tj_builder *b, tj_onnx_node *n, const tj_value *x,
                                         const tj_value *w);
/* A convolution with the node's attributes, of operands of which the first two are in ONNX's order
 * of axes. */
tj_value *tj_onnx_convolve(tj_builder *b, tj_onnx_node *n, const tj_op *op, tj_value *const *in,
                           int count);

/* attention.c */

/* [batch, steps, heads * features] to [batch, heads, steps, features]. */
tj_value *tj_onnx_split_heads(tj_builder *b, tj_value *x, tj_expr heads);
/* Repeats each entry of an axis in place, to reach a size. */
tj_value *tj_onnx_repeat_heads(tj_builder *b, tj_value *x, int axis, tj_expr heads);
/* Rotates as many pairs of the first features as there are angles. */
tj_value *tj_onnx_rotate(tj_builder *b, tj_value *x, tj_value *cosines, tj_value *sines,
                         bool interleaved);

/* quantize.c. Zero points may be null. */

tj_value *tj_onnx_integer_product(tj_builder *b, tj_value *x, tj_value *w, tj_value *x_zero,
                                  tj_value *w_zero);
tj_value *tj_onnx_scaled_product(tj_builder *b, tj_value *x, tj_value *w, tj_value *x_scale,
                                 tj_value *w_scale, tj_value *x_zero, tj_value *w_zero);
/* A parameter for each block along an axis of x, as one for each element. */
tj_value *tj_onnx_spread_blocks(tj_builder *b, tj_value *parameter, const tj_value *x, int axis,
                                int64_t block);

#endif
