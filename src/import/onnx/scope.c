/* Names, and the order in which nodes are imported. */
#include "import/onnx/model.h"
#include "ir/links.h"

typedef enum { WAITING, STARTED, DONE } progress;

typedef struct {
    const TjOnnx__Node *node;
    progress progress;
    tj_strings reads;
    int ready_reads;
} task;

/* An initializer is decoded when it is first read, so one that nothing reads may be of any type. */
typedef struct {
    tj_onnx_scope *scope;
    tj_value *value;
    const TjOnnx__Tensor *initializer;
    const TjOnnx__SparseTensor *sparse;
    task *producer;
} binding;

static void declare(tj_onnx_scope *scope, const char *name, binding meaning)
{
    void **slot = tj_onnx_slot(scope->model, &scope->names, name);
    if (*slot)
        tj_reject(scope->b, "the tensor \"%s\" is defined twice", name);
    meaning.scope = scope;
    *slot = tj_copy(&scope->model->scratch, &meaning, sizeof meaning);
}

void tj_onnx_define(tj_onnx_scope *scope, const char *name, tj_value *value)
{
    declare(scope, name, (binding){.value = value});
}

/* An initializer that is also an input is that input's default. */
static bool is_overridden(const tj_onnx_scope *scope, const char *name)
{
    const binding *known = tj_onnx_find(&scope->names, name);
    return known && known->value;
}

void tj_onnx_define_initializers(tj_onnx_scope *scope, const TjOnnx__Graph *graph)
{
    for (size_t i = 0; i < graph->n_sparse_initializers; i++) {
        const TjOnnx__SparseTensor *sparse = graph->sparse_initializers[i];
        declare(scope, sparse->values ? sparse->values->name : "", (binding){.sparse = sparse});
    }
    for (size_t i = 0; i < graph->n_initializers; i++)
        if (!is_overridden(scope, graph->initializers[i]->name))
            declare(scope, graph->initializers[i]->name,
                    (binding){.initializer = graph->initializers[i]});
}

static binding *find(const tj_onnx_scope *scope, const char *name)
{
    binding *found = NULL;
    for (; scope && !found; scope = scope->parent)
        found = tj_onnx_find(&scope->names, name);
    return found && (!found->producer || found->producer->progress == DONE) ? found : NULL;
}

bool tj_onnx_is_defined(const tj_onnx_scope *scope, const char *name)
{
    return find(scope, name);
}

/* A value keeps its first name. The names inside a function repeat with each call. */
static void name_value(const tj_onnx_scope *scope, tj_value *value, const char *name)
{
    if (value && !value->origin.tensor && !scope->call)
        value->origin.tensor = tj_copy(scope->b->arena, name, strlen(name));
}

tj_value *tj_onnx_lookup(tj_onnx_scope *scope, const char *name)
{
    binding *found = find(scope, name);
    if (!found)
        return tj_reject(scope->b, "its input \"%s\" is not defined", name);
    if (!found->value && found->sparse)
        found->value = tj_onnx_sparse_constant(scope->b, scope->model, found->sparse);
    if (!found->value && found->initializer) {
        found->value = tj_onnx_constant(scope->b, scope->model, found->initializer);
        name_value(found->scope, found->value, name);
    }
    if (!found->value && found->producer && !found->scope->call)
        return tj_reject(scope->b, "the output \"%s\" of %s is not supported", name,
                         found->producer->node->op_type);
    return found->value;
}

tj_value *tj_onnx_result(tj_onnx_scope *scope, const char *name)
{
    tj_value *value = find(scope, name) ? tj_onnx_lookup(scope, name) : NULL;
    return value ? value : tj_reject(scope->b, "the output \"%s\" is never computed", name);
}

void tj_onnx_list_reads(tj_onnx_model *model, const TjOnnx__Node *node, tj_strings *names)
{
    for (size_t i = 0; i < node->n_inputs; i++)
        TJ_PUSH(&model->scratch, *names, node->inputs[i]);
    for (size_t i = 0; i < node->n_attributes; i++) {
        const TjOnnx__Graph *graph = node->attributes[i]->g;
        for (size_t k = 0; graph && k < graph->n_nodes; k++)
            tj_onnx_list_reads(model, graph->nodes[k], names);
        for (size_t k = 0; graph && k < graph->n_outputs; k++)
            TJ_PUSH(&model->scratch, *names, graph->outputs[k]->name);
    }
}

/* These keep only a transposed copy of their weights. External ones that nothing has asked for yet
 * can then be freed at once, and read again if need be. */
static binding *weights_read_first(const tj_onnx_scope *scope, const TjOnnx__Node *node)
{
    const bool is_transpose = !strcmp(node->op_type, "Transpose");
    if (node->n_inputs <= !is_transpose
        || (!is_transpose && strcmp(node->op_type, "Gemm") != 0
            && strcmp(node->op_type, "Conv") != 0))
        return NULL;
    binding *weights = find(scope, node->inputs[!is_transpose]);
    return weights && !weights->value && weights->initializer
                   && weights->initializer->n_external_data
               ? weights
               : NULL;
}

static void forget_if_folded(binding *weights, const tj_value *result)
{
    const tj_value *value = weights->value;
    tj_node *user = value && value->use_count == 1 ? value->uses->node : NULL;
    if (user && user->op == &tj_op_transpose && user->out != result && tj_is_dead(user)) {
        tj_erase(user);
        weights->value = NULL;
    }
}

static void finish(tj_onnx_scope *scope, task *t)
{
    tj_value **results = TJ_NEW(&scope->model->scratch, tj_value *, t->node->n_outputs);
    binding *weights = weights_read_first(scope, t->node);
    tj_onnx_import_node(scope, t->node, results);
    if (weights && t->node->n_outputs == 1 && !scope->b->status)
        forget_if_folded(weights, results[0]);
    for (size_t i = 0; i < t->node->n_outputs; i++) {
        binding *output = tj_onnx_find(&scope->names, t->node->outputs[i]);
        if (output && output->producer == t) {
            output->value = results[i];
            name_value(scope, results[i], t->node->outputs[i]);
        }
    }
    t->progress = DONE;
}

/* The next node that must come before this one, or null. A subgraph may reuse the name of its own
 * node's result, so only a node's own inputs can close a cycle. */
static task *next_blocker(tj_onnx_scope *scope, task *t)
{
    while (t->ready_reads < t->reads.count) {
        const char *name = t->reads.at[t->ready_reads++];
        const binding *read = tj_onnx_find(&scope->names, name);
        progress state = read && read->producer ? read->producer->progress : DONE;
        if (state == WAITING)
            return read->producer;
        if (state == STARTED && t->ready_reads <= (int)t->node->n_inputs)
            tj_reject(scope->b, "the graph has a cycle through the tensor \"%s\"", name);
    }
    return NULL;
}

void tj_onnx_import_nodes(tj_onnx_scope *scope, TjOnnx__Node *const *nodes, size_t count)
{
    tj_arena *scratch = &scope->model->scratch;
    task *tasks = TJ_NEW(scratch, task, count), **stack = TJ_NEW(scratch, task *, count);
    for (size_t i = 0; i < count; i++) {
        tasks[i].node = nodes[i];
        tj_onnx_list_reads(scope->model, nodes[i], &tasks[i].reads);
        for (size_t k = 0; k < nodes[i]->n_outputs; k++)
            if (*nodes[i]->outputs[k])
                declare(scope, nodes[i]->outputs[k], (binding){.producer = &tasks[i]});
    }
    for (size_t i = 0; i < count; i++) {
        size_t depth = tasks[i].progress == WAITING;
        for (stack[0] = &tasks[i]; depth && !scope->b->status;) {
            stack[depth - 1]->progress = STARTED;
            task *blocker = next_blocker(scope, stack[depth - 1]);
            if (blocker)
                stack[depth++] = blocker;
            else if (!scope->b->status)
                finish(scope, stack[--depth]);
        }
    }
}
