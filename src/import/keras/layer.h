/* One call of a Keras layer, as the importer of its class sees it. */
#ifndef TJ_IMPORT_KERAS_LAYER_H
#define TJ_IMPORT_KERAS_LAYER_H

#include "import/keras/files.h"
#include "import/keras/options.h"
#include "import/keras/store.h"
#include "trijet/quantizers.h"

/* The mask, which may be null, is false at the steps of a sequence that are to be skipped. */
typedef struct {
    tj_value *value, *mask;
} tj_keras_tensor;
typedef TJ_VEC(tj_keras_tensor) tj_keras_tensors;

typedef struct {
    tj_builder *b;
    tj_keras_files files;
    tj_table labels;  /* by the name of each layer in the graph */
    tj_table renamed; /* those names, by what they were made for */
    tj_nodes doubtful_masks;
    int depth, call_count;
} tj_keras_model;

typedef struct tj_keras_layer tj_keras_layer;
typedef struct tj_keras_network tj_keras_network;

/* Returns the first result, and adds any others to `more`. */
typedef tj_value *tj_keras_importer(tj_builder *b, tj_keras_layer *l);

typedef enum {
    TJ_KERAS_KEEPS_MASK = 1 << 0,
    TJ_KERAS_3_KEEPS_MASK = 1 << 1,
    TJ_KERAS_ACTIVATES = 1 << 2,     /* its option "activation" applies to its result */
    TJ_KERAS_ANY_TYPE = 1 << 3,      /* its inputs are not cast to floats */
    TJ_KERAS_MANY_INPUTS = 1 << 4,   /* else it has one */
    TJ_KERAS_SPARE_WEIGHTS = 1 << 5, /* some serve only in training, or are those of its parts */
    /* Who else has the class. QKeras and HGQ2 put a Q before its name. */
    TJ_KERAS_IN_QKERAS = 1 << 6,
    TJ_KERAS_IN_HGQ2 = 1 << 7,
    TJ_KERAS_ONLY_QUANTIZED = 1 << 8, /* Keras itself has none */
    TJ_KERAS_IN_ANY_MODULE = 1 << 9,  /* users copy it into their own code */
} tj_keras_trait;

typedef struct {
    const char *class_name;
    tj_keras_importer *import;
    int traits;
    /* For importers that serve several classes. */
    int variant;
    const tj_op *op;
} tj_keras_rule;

/* Rules for one, two and three axes of position, with that number as their variant. */
#define TJ_KERAS_EACH_RANK(prefix, suffix, import, traits, op)                                \
    {prefix "1D" suffix, import, traits, 1, op}, {prefix "2D" suffix, import, traits, 2, op}, \
    {                                                                                         \
        prefix "3D" suffix, import, traits, 3, op                                             \
    }

/* Each family lists its rules, ending in an empty one. */
extern const tj_keras_rule tj_keras_activation_rules[], tj_keras_attention_rules[],
    tj_keras_garnet_rules[], tj_keras_hgq_rules[], tj_keras_merge_rules[], tj_keras_network_rules[],
    tj_keras_norm_rules[], tj_keras_product_rules[], tj_keras_recurrent_rules[],
    tj_keras_shape_rules[], tj_keras_window_rules[];
/* What keras.ops and TensorFlow's functions leave in a model; null if it is not supported. */
const tj_keras_rule *tj_keras_find_operation(const char *name);

struct tj_keras_layer {
    /* What the caller gives. */
    tj_keras_model *model;
    const json_t *description; /* with the class and the config */
    const char *name;          /* in the graph */
    const char *wrapper;       /* the class to note in place of its own, or null */
    tj_keras_store *store;
    tj_keras_tensors in;
    const tj_keras_network *network; /* in which the arguments name tensors, or null */
    const json_t *arguments, *keywords;
    /* What tj_keras_call adds. */
    const tj_keras_rule *rule;
    int package; /* TJ_KERAS_IN_QKERAS, TJ_KERAS_IN_HGQ2 or 0 */
    tj_keras_options *o;
    tj_elem elem;
    tj_value *x;    /* the first input */
    tj_value *mask; /* of the first result */
    tj_keras_tensors more;
};

/* layer.c */

tj_keras_tensors tj_keras_call(tj_keras_layer *l);
/* Reads a layer's class and config, as far as all classes agree. False after an error. */
bool tj_keras_prepare(tj_keras_layer *l);
/* The layer in an option of a wrapper, with the wrapper's name, inputs and keywords. */
tj_keras_layer tj_keras_wrapped(tj_keras_layer *l, const char *option, const char *attribute);
/* The tensors in a keyword. */
tj_keras_tensors tj_keras_keyword(tj_keras_layer *l, const char *name);

/* The next weight, which must have the shape unless that is null. */
tj_value *tj_keras_weight(tj_keras_layer *l, const char *name, const tj_dims *shape);
/* Null without the option "use_bias". */
tj_value *tj_keras_bias(tj_keras_layer *l, tj_expr size);
unsigned tj_keras_axes_or_last(tj_keras_layer *l, const char *option);
bool tj_keras_is_channels_first(tj_keras_layer *l);

tj_value **tj_keras_values(tj_builder *b, tj_keras_tensors tensors);

/* masks.c. Any mask may be null. */

/* The mask in a keyword, or else the one that came with a tensor. */
tj_value *tj_keras_mask(tj_keras_layer *l, const char *name, tj_keras_tensor tensor);
/* That of a sequence from a recurrent layer or a wrapper, given that of its input. */
tj_value *tj_keras_sequence_mask(tj_keras_layer *l, tj_value *mask);
/* That of the result of a merge or of a concatenation. */
tj_value *tj_keras_merged_mask(tj_keras_layer *l);
tj_value *tj_keras_concatenated_mask(tj_keras_layer *l, int axis);
bool tj_keras_has_masks(const tj_keras_layer *l);
/* Whether any (TJ_MAX) or all (TJ_MIN) along some axes are true. */
tj_value *tj_keras_reduce_flags(tj_builder *b, tj_fn fn, tj_value *flags, unsigned axes);
/* Once dead nodes are gone: fails if a result depends on a mask whose meaning is unknown. */
tj_status tj_keras_check_masks(const tj_keras_model *model);

/* names.c */

/* A name that no other layer has, and the same one whenever `owner` asks again. */
const char *tj_keras_unique_name(tj_keras_model *model, const void *owner, const char *wanted,
                                 const char *prefix);
/* New nodes belong to this layer. */
void tj_keras_enter(tj_keras_model *model, const char *name, const char *class_name);
/* The same for a layer that is called after another, and returns its name. */
const char *tj_keras_enter_after(tj_keras_model *model, const char *name, const char *suffix,
                                 const char *class_name);
void tj_keras_mark_as_part(tj_keras_model *model, const char *part, const char *whole);
/* Gives every node the notes of its layer. */
void tj_keras_write_notes(const tj_keras_model *model);

/* network.c */

bool tj_keras_is_network(const json_t *description);
/* The descriptions of the layers that state a network's inputs, and the names of its outputs. */
typedef TJ_VEC(const json_t *) tj_keras_list;
tj_keras_list tj_keras_input_layers(tj_builder *b, const json_t *description);
tj_strings tj_keras_output_names(tj_builder *b, const json_t *description);
/* Gives a network's layers their names in the graph, before any other takes one. */
void tj_keras_name_layers(tj_keras_model *model, const json_t *description, const char *prefix);
/* The tensors that an argument names. */
tj_keras_tensors tj_keras_tensors_in(tj_keras_layer *l, const json_t *argument);

/* activations.c */

/* The name of the function or the quantizer in an option. */
const char *tj_keras_activation_name(tj_keras_layer *l, const char *option, const char *fallback);
/* Null if Keras has no such function. */
tj_value *tj_keras_function(tj_keras_layer *l, const char *name, tj_value *x);
double tj_keras_hard_sigmoid_slope(const tj_keras_layer *l);
/* Applies the option "activation", as a layer of its own. */
tj_value *tj_keras_activate_inline(tj_keras_layer *l, tj_value *x);
tj_value *tj_keras_activate(tj_keras_layer *l, tj_value *x);

tj_keras_importer tj_keras_relu, tj_keras_softmax;

/* shapes.c */

/* Keeps the first `kept` axes, and gives the rest a shape in which -1 stands for what is left. */
tj_value *tj_keras_reshape(tj_builder *b, tj_value *x, tj_dims shape, int kept);
/* The order that moves some axes to the end. */
tj_dims tj_keras_order_ending_in(tj_builder *b, const tj_value *x, unsigned axes);

/* norms.c */

/* A constant with one number everywhere. */
tj_value *tj_keras_filled(tj_builder *b, tj_elem elem, const tj_dims *shape, double number);
tj_value *tj_keras_unit_length(tj_keras_layer *l, tj_value *x, unsigned axes);

/* keras.c */

tj_elem tj_keras_elem(tj_builder *b, const char *dtype);

#endif
