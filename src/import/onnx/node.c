/* Importing one node: its operands, its attributes, and the checks that every operator shares. */
#include "import/onnx/node.h"

enum { MOST_FIXED_OPERANDS = 12 };

static const TjOnnx__Attribute *find_attribute(tj_onnx_node *n, const char *name);

/* Inside a function, an attribute may stand for one of the call's, or for its default. */
static const TjOnnx__Attribute *dereference(const tj_onnx_node *n, const TjOnnx__Attribute *given)
{
    tj_onnx_node *call = n->scope->call;
    if (!*given->reference || !call)
        return given;
    const TjOnnx__Attribute *found = find_attribute(call, given->reference);
    const TjOnnx__Function *function = call->callee.function;
    for (size_t i = 0; !found && i < function->n_defaults; i++)
        if (!strcmp(function->defaults[i]->name, given->reference))
            found = function->defaults[i];
    return found;
}

static const TjOnnx__Attribute *find_attribute(tj_onnx_node *n, const char *name)
{
    for (size_t i = 0; i < n->proto->n_attributes; i++) {
        if (!strcmp(n->proto->attributes[i]->name, name)) {
            n->asked[i] = true;
            return dereference(n, n->proto->attributes[i]);
        }
    }
    return NULL;
}

const TjOnnx__Attribute *tj_onnx_attribute(tj_onnx_node *n, const char *name,
                                           tj_onnx_attribute_type type)
{
    const TjOnnx__Attribute *found = find_attribute(n, name);
    if (!found || !type || (int)type == found->type)
        return found;
    tj_reject(n->scope->b, "the attribute \"%s\" has the wrong type", name);
    return NULL;
}

int64_t tj_onnx_int(tj_onnx_node *n, const char *name, int64_t fallback)
{
    const TjOnnx__Attribute *found = tj_onnx_attribute(n, name, TJ_ONNX_INT);
    return found ? found->i : fallback;
}

int64_t tj_onnx_required_int(tj_onnx_node *n, const char *name)
{
    if (!find_attribute(n, name))
        tj_reject(n->scope->b, "the attribute \"%s\" is missing", name);
    return tj_onnx_int(n, name, 1);
}

double tj_onnx_float(tj_onnx_node *n, const char *name, double fallback)
{
    const TjOnnx__Attribute *found = tj_onnx_attribute(n, name, TJ_ONNX_FLOAT);
    return found ? found->f : fallback;
}

const char *tj_onnx_text(tj_onnx_node *n, const char *name, const char *fallback)
{
    const TjOnnx__Attribute *found = tj_onnx_attribute(n, name, TJ_ONNX_STRING);
    return found ? found->s : fallback;
}

tj_value *tj_onnx_tensor_attribute(tj_onnx_node *n, const char *name)
{
    const TjOnnx__Attribute *given = find_attribute(n, name);
    if (!given || given->t)
        return given ? tj_onnx_constant(n->scope->b, n->scope->model, given->t) : NULL;
    TjOnnx__Tensor list = TJ_ONNX__TENSOR__INIT;
    list.data_type = (int32_t)tj_onnx_type_named(given->type == TJ_ONNX_FLOATS ? "float" : "int64");
    list.float_data = given->floats;
    list.n_float_data = given->n_floats;
    list.int64_data = given->ints;
    list.n_int64_data = given->n_ints;
    list.dims = &(int64_t){(int64_t)(given->n_floats + given->n_ints)};
    list.n_dims = 1;
    return tj_onnx_constant(n->scope->b, n->scope->model, &list);
}

tj_value *tj_onnx_required(tj_onnx_node *n, const char *name)
{
    tj_value *given = tj_onnx_tensor_attribute(n, name);
    return given ? given : tj_reject(n->scope->b, "the attribute \"%s\" is missing", name);
}

int tj_onnx_choice(tj_onnx_node *n, const char *name, const char *const *choices)
{
    const char *text = tj_onnx_text(n, name, "");
    for (int i = 0; choices[i]; i++)
        if (!*text || !strcmp(text, choices[i]))
            return i;
    tj_reject(n->scope->b, "%s \"%s\" is not supported", name, text);
    return 0;
}

void tj_onnx_allow(tj_onnx_node *n, const char *const *names)
{
    for (; *names; names++)
        find_attribute(n, *names);
}

int tj_onnx_axis(tj_builder *b, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    tj_reject(b, "axis %lld is out of range for rank %d", (long long)axis, rank);
    return 0;
}

int tj_onnx_own_axis(tj_onnx_node *n, int64_t fallback)
{
    return tj_onnx_axis(n->scope->b, tj_onnx_int(n, "axis", fallback), tj_rank(n->in[0]));
}

bool tj_onnx_wants(const tj_onnx_node *n, int output)
{
    return output < n->output_count && *n->proto->outputs[output];
}

tj_value *tj_onnx_with_bias(tj_builder *b, tj_value *x, tj_value *bias)
{
    return bias ? tj_add(b, x, bias) : x;
}

tj_value *tj_onnx_import_as(tj_onnx_node *n, const char *op_type, tj_value *const *in, int count)
{
    tj_builder *b = n->scope->b;
    tj_onnx_node other = *n;
    other.callee.rule = tj_onnx_find(&n->scope->model->rules, op_type);
    other.in = TJ_NEW(&n->scope->model->scratch, tj_value *, count + MOST_FIXED_OPERANDS);
    other.input_count = count;
    memcpy(other.in, in, (size_t)count * sizeof(tj_value *));
    tj_value *result = b->status ? NULL : other.callee.rule->import(b, &other);
    return result ? result : tj_reject(b, "it has no result");
}

static void read_inputs(tj_builder *b, tj_onnx_node *n)
{
    for (int i = 0; i < (int)n->proto->n_inputs; i++) {
        n->in[i] = *n->proto->inputs[i] ? tj_onnx_lookup(n->scope, n->proto->inputs[i]) : NULL;
        n->input_count = n->in[i] ? i + 1 : n->input_count;
    }
    const tj_onnx_rule *rule = n->callee.rule;
    int most = rule                 ? rule->most_inputs
               : n->callee.function ? (int)n->callee.function->n_inputs
                                    : TJ_ANY_COUNT;
    int required = rule ? rule->required_inputs : 0;
    if (most == TJ_ANY_COUNT)
        required = (int)tj_max(required, n->input_count);
    if (n->input_count > most)
        tj_reject(b, "it has %d inputs, but takes at most %d", n->input_count, most);
    for (int i = 0; i < required; i++)
        if (!n->in[i])
            tj_reject(b, "its input %d is missing", i);
    for (int i = 0; i < n->input_count && !n->callee.function && !(rule && rule->takes_sequences);
         i++)
        if (n->in[i] && !n->in[i]->node)
            tj_reject(b, "its input %d must be a tensor", i);
}

static void run_importer(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_importer *import = n->callee.rule       ? n->callee.rule->import
                               : n->callee.function ? tj_onnx_call_function
                                                    : tj_onnx_call_custom;
    n->out[0] = import(b, n);
    if (n->opset < 6)
        find_attribute(n, "consumed_inputs");
    for (size_t i = 0; i < n->proto->n_attributes && !n->callee.function; i++)
        if (!n->asked[i])
            tj_reject(b, "the attribute \"%s\" is not supported", n->proto->attributes[i]->name);
    for (int i = 0; i < n->output_count; i++)
        if (n->out[i] && n->out[i]->node)
            tj_onnx_check_size(b, n->out[i]);
    if (b->exprs->overflowed)
        tj_reject(b,
                  "a size overflows 64 bits, or its formula is too long unless open sizes are "
                  "pinned, or a rank exceeds the limit of %d",
                  TJ_MAX_RANK);
}

void tj_onnx_import_node(tj_onnx_scope *scope, const TjOnnx__Node *proto, tj_value **results)
{
    tj_builder *b = scope->b;
    tj_arena *scratch = &scope->model->scratch;
    tj_onnx_node n = {
        .scope = scope,
        .proto = proto,
        .callee = tj_onnx_callee_of(scope->model, proto),
        .opset = scope->opset,
        .in = TJ_NEW(scratch, tj_value *, proto->n_inputs + MOST_FIXED_OPERANDS),
        .out = TJ_NEW(scratch, tj_value *, proto->n_outputs + MOST_FIXED_OPERANDS),
        .output_count = (int)proto->n_outputs,
        .asked = TJ_NEW(scratch, bool, proto->n_attributes),
    };
    const char *outer = b->layer, *name = tj_onnx_node_name(proto);
    b->layer = scope->call ? tj_format(b->arena, "%s/%s", outer, name)
                           : tj_copy(b->arena, name, strlen(name));
    if (!n.callee.rule && !n.callee.function && !n.callee.custom)
        tj_reject(b, "the operator is not supported");
    if (++scope->model->imported_nodes > TJ_ONNX_MAX_NODES)
        tj_reject(b, "with its loops, the model exceeds the limit of %d nodes", TJ_ONNX_MAX_NODES);
    read_inputs(b, &n);
    if (!b->status)
        run_importer(b, &n);
    memcpy(results, n.out, proto->n_outputs * sizeof(tj_value *));
    b->status = tj_wrap(b->status, "node \"%s\" (%s)", name, proto->op_type);
    b->layer = outer;
}
