/* The IR: graphs of nodes that compute typed values. docs/ir.md describes it.
 *
 * A region is a graph of its own and sees only its inputs, so every walk and rewrite works the same
 * at any depth. Nodes with effects keep their order; the rest are ordered by their operands. */
#ifndef TRIJET_GRAPH_H
#define TRIJET_GRAPH_H

#include "trijet/tensor.h"

enum { TJ_MAX_NESTING = 64 };

typedef struct tj_builder tj_builder;
typedef struct tj_graph tj_graph;
typedef struct tj_node tj_node;
typedef struct tj_op tj_op;
typedef struct tj_value tj_value;
typedef TJ_VEC(tj_node *) tj_nodes;
typedef TJ_VEC(tj_value *) tj_values;

typedef struct {
    tj_elem elem;
    bool is_buffer; /* a reference to mutable memory of this shape */
    tj_dims shape;
} tj_type;

/* Attributes. */

typedef enum {
    TJ_ATTR_INT,
    TJ_ATTR_AXIS, /* an int that names an axis of the first operand; negative counts from the end */
    TJ_ATTR_FLOAT,
    TJ_ATTR_TEXT,
    TJ_ATTR_ELEM,
    TJ_ATTR_DIMS,
    TJ_ATTR_AXES,     /* dims that name distinct axes of the first operand; kept sorted */
    TJ_ATTR_PER_AXIS, /* dims with one entry for each axis of the first operand */
} tj_attr_kind;

typedef struct {
    const char *name;
    tj_attr_kind kind;
    bool required; /* in an operator's schema: there is no default */
    union {
        int64_t i;
        double f;
        const char *text;
        tj_elem elem;
        tj_dims dims;
    };
} tj_attr;

#define TJ_INT(n, v) ((tj_attr){.name = (n), .kind = TJ_ATTR_INT, .i = (v)})
#define TJ_FLOAT(n, v) ((tj_attr){.name = (n), .kind = TJ_ATTR_FLOAT, .f = (v)})
#define TJ_TEXT(n, v) ((tj_attr){.name = (n), .kind = TJ_ATTR_TEXT, .text = (v)})
#define TJ_TYPE(n, v) ((tj_attr){.name = (n), .kind = TJ_ATTR_ELEM, .elem = (v)})
#define TJ_LIST(n, v) ((tj_attr){.name = (n), .kind = TJ_ATTR_DIMS, .dims = (v)})

typedef TJ_VEC(tj_attr) tj_attrs;
const tj_attr *tj_find_attr(const tj_attr *attrs, int count, const char *name);
/* Adds an attribute, or overwrites the one with its name. */
void tj_put_attr(tj_arena *arena, tj_attrs *attrs, tj_attr attr);
/* Appends bytes that are equal exactly when the values are. */
void tj_append_attr_key(tj_text *key, const tj_attr *attr);

/* Operators. */

typedef enum {
    TJ_NOT_ATOM,
    TJ_ATOM_INPUT,
    TJ_ATOM_OUTPUT,
    TJ_ATOM_CONST,
    TJ_ATOM_INDEX,
    TJ_ATOM_MAP,
    TJ_ATOM_READ,
    TJ_ATOM_CONCAT,
    TJ_ATOM_WRITE,
    TJ_ATOM_REDUCE,
    TJ_ATOM_CALL,
    TJ_ATOM_IF,
    TJ_ATOM_SCAN,
    TJ_ATOM_WHILE,
    TJ_ATOM_BUFFER,
    TJ_ATOM_LOAD,
    TJ_ATOM_STORE,
    TJ_ATOM_BIND,
    TJ_ATOM_TICK,
} tj_atom;

typedef enum {
    /* Never merged, dropped, folded or reordered. */
    TJ_HAS_EFFECT = 1,
    /* Transposing every operand, and the attributes that name axes, transposes the result. */
    TJ_ANY_AXIS_ORDER = 2,
    /* Each result element depends on the operands' elements at that place alone. */
    TJ_ELEMENTWISE = 4 | TJ_ANY_AXIS_ORDER,
    /* Works on [batch, positions..., channels]; transposes are moved away from it. */
    TJ_CHANNELS_LAST = 8,
    TJ_COMMUTATIVE = 16,
    /* Changes the shape, and leaves every element in its place in memory. */
    TJ_RELABELS = 32,
    /* Operands after the first lie along its "axis", so they are never transposed with it. */
    TJ_VECTOR_PARAMETERS = 64,
    /* The next operator in memory is the same one with one more region. */
    TJ_MORE_REGIONS = 1 << 12,
} tj_trait;

enum { TJ_ANY_COUNT = 1 << 24 };

struct tj_op {
    const char *name;
    const char *summary;
    int input_count, optional_inputs; /* optional ones come last */
    const tj_attr *attrs;             /* the schema, holding the defaults */
    int attr_count;
    int traits;
    /* The meaning, built from atoms or other operators. It sees its operands' types, never their
     * contents. It returns the first result, or null if there is none, and passes any others to
     * tj_also. */
    tj_value *(*body)(tj_builder *b, const tj_node *node);
    /* Atoms have no body: they check their operands and call tj_add_result. */
    tj_atom atom;
    int region_count;
    void (*infer)(tj_builder *b, tj_node *node);
};
#define TJ_SCHEMA(...)                       \
    .attrs = (const tj_attr[]){__VA_ARGS__}, \
    .attr_count = TJ_COUNT(((const tj_attr[]){__VA_ARGS__}))

/* Graphs. */

typedef struct tj_use {
    tj_node *node;
    int operand;
    struct tj_use *previous, *next;
} tj_use;

/* The model's tensor that a value holds. */
typedef struct {
    const char *tensor;
    const tj_dims *order; /* if not null, transposing the value by this gives the tensor */
} tj_origin;

struct tj_value {
    tj_node *node;
    tj_exprs *exprs;
    int id; /* dense within its graph */
    tj_type type;
    tj_use *uses;
    int use_count;
    tj_blob *blob; /* the contents of a constant */
    tj_origin origin;
    bool channels_last; /* it descends from a TJ_CHANNELS_LAST operator, in the same axis order */
};

struct tj_node {
    const tj_op *op;
    tj_graph *graph; /* null once removed */
    tj_node *previous, *next;
    int input_count, output_count;
    tj_value **in;
    tj_use *uses;   /* one for each operand */
    tj_value *out;  /* an array */
    tj_attr *attrs; /* in the schema's order */
    tj_attrs notes; /* what passes, targets and users say about it; no part of its meaning */
    tj_graph **regions;
    const tj_graph *body;      /* the operator's body for these types, shared with equal nodes */
    const char *layer;         /* the model's layer that it came from */
    const tj_op *source;       /* the outermost operator that it was expanded from */
    int mark;                  /* scratch for one walk */
    int logged_at, generation; /* the pass driver's */
};

/* A condition on sizes that could not be proved, and is checked when the graph runs. */
typedef struct {
    tj_expr nonnegative;
    const char *message;
} tj_check;

typedef struct {
    const char *pass;
    int count; /* of the nodes it transformed */
} tj_pass_record;

typedef struct tj_flow_record {
    const char *flow;
    TJ_VEC(tj_pass_record) passes; /* those that applied, in the flow's order */
    int nodes_before, nodes_after; /* without inputs, constants and calls */
} tj_flow_record;

/* Hears of long passes' progress, and of what they could not do. */
typedef struct {
    void (*report)(const void *context, const char *stage, int done, int total);
    void (*warn)(const void *context, const char *message);
    const void *context;
    bool (*should_stop)(const void *context); /* may be null */
} tj_listener;

/* What the graphs of one compilation share. */
typedef struct {
    tj_arena *arena;
    tj_exprs exprs;
    tj_table bodies;
    tj_values constants;
    tj_attrs settings;                     /* the user's choices, for the target's passes */
    TJ_VEC(struct tj_flow_record) history; /* the flows applied, in order */
    struct tj_edit_log *log;               /* set while a flow runs */
    const struct tj_registry *registry;    /* of the flow that is running */
    const struct tj_pass *pass;            /* the one that is running */
    const tj_listener *listener;           /* may be null */
    const tj_tensor *samples; /* null, or typical data for each input, with samples on axis 0 */
} tj_module;

struct tj_graph {
    tj_module *module;
    tj_node *owner; /* of a region */
    tj_node *first, *last;
    tj_values inputs;
    tj_node *output;           /* its operands are the results; always last */
    const char **output_names; /* null for a region */
    TJ_VEC(tj_check) checks;
    tj_table checked;
    int value_count;
};

tj_module *tj_module_new(tj_arena *arena);
void tj_module_report(const tj_module *module, const char *stage, int done, int total);
void tj_module_warn(const tj_module *module, const char *format, ...) TJ_PRINTF(2);
tj_graph *tj_graph_new(tj_module *module);

/* The current node may be removed inside the loop only by a walk that keeps `next` itself. */
#define TJ_EACH_NODE(n, g) for (tj_node *n = (g)->first; n; n = n->next)
#define TJ_EACH_USE(u, v) for (const tj_use *u = (v)->uses; u; u = u->next)

/* Every node of a graph and of its regions, each owner before its regions' nodes. */
tj_nodes tj_all_nodes(const tj_graph *graph);
/* Puts each node after its operands, here and in regions. Fails on a cycle. */
tj_status tj_sort(tj_graph *graph);
/* Checks order, use lists, scopes and types. */
tj_status tj_verify(const tj_graph *graph);

static inline int tj_rank(const tj_value *value)
{
    return value->type.shape.count;
}

static inline const tj_dims *tj_shape(const tj_value *value)
{
    return &value->type.shape;
}

static inline bool tj_is(const tj_value *value, const tj_op *op)
{
    return value->node->op == op;
}

/* A negative axis counts from the end; an axis that the value lacks has size 1. */
tj_expr tj_dim(const tj_value *value, int axis);
tj_expr tj_count(const tj_value *value);
bool tj_type_equal(const tj_type *a, const tj_type *b);
const char *tj_type_text(tj_arena *arena, const tj_type *type);
/* A constant as a tensor that borrows its blob. */
tj_tensor tj_tensor_of(const tj_value *constant);
/* Whether the value is a constant with one element, and which. */
bool tj_is_scalar(const tj_value *value, double *number);
/* Whether it is a constant with no NaN or infinity. */
bool tj_is_finite(const tj_value *constant);
/* Those that have none are "input0", "output0" and so on. */
const char *tj_input_name(const tj_graph *graph, int number);
const char *tj_output_name(const tj_graph *graph, int number);
const tj_attr *tj_setting(const tj_module *module, const char *name);

const tj_attr *tj_attr_of(const tj_node *node, const char *name);
int64_t tj_attr_int(const tj_node *node, const char *name);
int tj_attr_axis(const tj_node *node, const char *name);
double tj_attr_float(const tj_node *node, const char *name);
const tj_dims *tj_attr_dims(const tj_node *node, const char *name);
/* An axes attribute with a bit for each axis. */
unsigned tj_attr_axes(const tj_node *node, const char *name);

/* Notes are not edits, so a pass that only annotates does not run again. */
void tj_annotate(tj_node *node, tj_attr note);
const tj_attr *tj_note(const tj_node *node, const char *name);

bool tj_mentions_symbols(const tj_node *node); /* in its attributes */
bool tj_has_effect(const tj_node *node);
/* No result is used and it has no effect. */
bool tj_is_dead(const tj_node *node);

#endif
