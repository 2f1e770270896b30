/* Sequential and Functional models, which may be the layers of others, and TimeDistributed. */
#include <stdlib.h>
#include <string.h>

#include "import/keras/layer.h"

enum { MAX_DEPTH = 32 };

/* A result of one call of a layer. */
typedef struct {
    const char *layer;
    int call, result;
} reference;
typedef TJ_VEC(reference) references;

typedef struct member member;

typedef struct {
    member *member;
    const json_t *arguments, *keywords;
    references needs;
    int met_count;
    enum { WAITING, STARTED, DONE } state;
    tj_keras_tensors results;
} call;

/* A layer of a network. */
struct member {
    const json_t *description;
    const char *name, *numbered;
    call *calls;
    int call_count;
    bool counts_from_one; /* its calls, in references */
};

struct tj_keras_network {
    tj_keras_layer *whole;
    member *members;
    int count;
    tj_table by_name;
};

bool tj_keras_is_network(const json_t *description)
{
    const char *kind = tj_keras_class(description);
    return !strcmp(kind, "Sequential") || !strcmp(kind, "Functional") || !strcmp(kind, "Model");
}

static bool is_sequential(const json_t *description)
{
    return !strcmp(tj_keras_class(description), "Sequential");
}

/* The config of an early Sequential model is the list of its layers. */
static const json_t *layers_of(const json_t *description)
{
    const json_t *config = json_object_get(description, "config");
    return json_is_array(config) ? config : json_object_get(config, "layers");
}

static const char *name_of(const json_t *layer)
{
    const char *name = tj_json_text(layer, "name");
    name = name ? name : tj_json_text(json_object_get(layer, "config"), "name");
    return name ? name : "";
}

void tj_keras_name_layers(tj_keras_model *model, const json_t *description, const char *prefix)
{
    for (size_t i = 0; i < json_array_size(layers_of(description)); i++) {
        const json_t *layer = json_array_get(layers_of(description), i);
        tj_keras_unique_name(model, layer, name_of(layer), prefix);
    }
}

static bool is_reference(const json_t *value)
{
    return json_is_string(json_array_get(value, 0)) && json_is_number(json_array_get(value, 1))
           && json_is_number(json_array_get(value, 2));
}

static int index_in(const json_t *list, size_t position)
{
    double number = json_number_value(json_array_get(list, position));
    return number >= 0 && number <= INT32_MAX ? (int)number : INT32_MAX;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Flattens lists and dictionaries as Keras does, the latter in the order of their keys. */
static void find_references(tj_arena *arena, const json_t *value, references *found)
{
    if (!strcmp(tj_keras_class(value), "__keras_tensor__"))
        value = json_object_get(json_object_get(value, "config"), "keras_history");
    if (is_reference(value)) {
        const char *layer = json_string_value(json_array_get(value, 0));
        if (strcmp(layer, "_CONSTANT_VALUE") != 0)
            TJ_PUSH(arena, *found, (reference){layer, index_in(value, 1), index_in(value, 2)});
        return;
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        find_references(arena, json_array_get(value, i), found);
    tj_strings keys = {0};
    for (void *at = json_object_iter((json_t *)value); at;
         at = json_object_iter_next((json_t *)value, at))
        TJ_PUSH(arena, keys, json_object_iter_key(at));
    if (keys.count)
        qsort(keys.at, (size_t)keys.count, sizeof *keys.at, compare_keys);
    for (int i = 0; i < keys.count; i++)
        find_references(arena, json_object_get(value, keys.at[i]), found);
}

static references ends_of(tj_builder *b, const json_t *description, const char *key)
{
    references ends = {0};
    find_references(b->arena, json_object_get(json_object_get(description, "config"), key), &ends);
    if (!ends.count)
        tj_reject(b, "the model has no %s; a subclassed model exists only as Python code", key);
    return ends;
}

tj_keras_list tj_keras_input_layers(tj_builder *b, const json_t *description)
{
    const json_t *layers = layers_of(description);
    tj_keras_list inputs = {0};
    if (is_sequential(description)) {
        TJ_PUSH(b->arena, inputs, json_array_get(layers, 0));
        if (!inputs.at[0])
            tj_reject(b, "the model has no layers");
        return inputs;
    }
    tj_table by_name = {0};
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *name = name_of(json_array_get(layers, i));
        *tj_table_slot(b->arena, &by_name, name, strlen(name)) = json_array_get(layers, i);
    }
    references ends = ends_of(b, description, "input_layers");
    for (int i = 0; i < ends.count; i++) {
        const char *name = ends.at[i].layer;
        TJ_PUSH(b->arena, inputs, tj_table_get(&by_name, name, strlen(name)));
        if (!inputs.at[i])
            tj_reject(b, "the model has no layer \"%s\"", name);
    }
    return inputs;
}

tj_strings tj_keras_output_names(tj_builder *b, const json_t *description)
{
    const json_t *layers = layers_of(description);
    tj_strings names = {0};
    if (is_sequential(description))
        TJ_PUSH(b->arena, names, name_of(json_array_get(layers, json_array_size(layers) - 1)));
    references ends = names.count ? (references){0} : ends_of(b, description, "output_layers");
    for (int i = 0; i < ends.count; i++)
        TJ_PUSH(b->arena, names, ends.at[i].layer);
    return names;
}

static void list_members(tj_builder *b, tj_keras_network *n)
{
    const json_t *layers = layers_of(n->whole->description);
    tj_table class_counts = {0};
    n->count = (int)json_array_size(layers);
    n->members = TJ_NEW(b->arena, member, n->count);
    for (int i = 0; i < n->count; i++) {
        member *m = &n->members[i];
        m->description = json_array_get(layers, (size_t)i);
        m->name = name_of(m->description);
        const char *kind = tj_keras_snake_case(b->arena, tj_keras_class(m->description));
        int **count = (int **)tj_table_slot(b->arena, &class_counts, kind, strlen(kind));
        *count = *count ? *count : TJ_NEW(b->arena, int, 1);
        m->numbered = **count ? tj_format(b->arena, "%s_%d", kind, **count) : kind;
        ++**count;
        void **slot = tj_table_slot(b->arena, &n->by_name, m->name, strlen(m->name));
        if (*slot && !is_sequential(n->whole->description))
            tj_reject(b, "two layers are called \"%s\"", m->name);
        /* A layer that occurs again in a Sequential model has the weights of its first place. */
        if (*slot)
            *m = *(member *)*slot;
        *slot = m;
    }
}

static tj_keras_layer layer_for(const tj_keras_network *n, const member *m)
{
    tj_keras_model *model = n->whole->model;
    return (tj_keras_layer){
        model, m->description, tj_keras_unique_name(model, m->description, m->name, n->whole->name),
        .store = tj_keras_layer_store(n->whole->store, m->name, m->numbered), .network = n};
}

static tj_keras_tensors run_sequence(tj_builder *b, const tj_keras_network *n)
{
    tj_keras_tensors tensors = n->whole->in;
    for (int i = 0; i < n->count && !b->status; i++) {
        if (!strcmp(tj_keras_class(n->members[i].description), "InputLayer"))
            continue;
        tj_keras_layer l = layer_for(n, &n->members[i]);
        l.in = tensors;
        tensors = tj_keras_call(&l);
    }
    return tensors;
}

static member *member_named(const tj_keras_network *n, const char *name)
{
    return tj_table_get(&n->by_name, name, strlen(name));
}

static call *call_of(tj_builder *b, const tj_keras_network *n, reference r)
{
    member *m = member_named(n, r.layer);
    int index = r.call - (m && m->counts_from_one);
    if (m && index >= 0 && index < m->call_count)
        return &m->calls[index];
    tj_reject(b, "the model has no layer \"%s\", or no call %d of it", r.layer, r.call);
    return NULL;
}

static tj_keras_tensors resolve(tj_builder *b, const tj_keras_network *n, references all)
{
    tj_keras_tensors tensors = {0};
    for (int i = 0; i < all.count && !b->status; i++) {
        const call *c = call_of(b, n, all.at[i]);
        if (c && all.at[i].result < c->results.count)
            TJ_PUSH(b->arena, tensors, c->results.at[all.at[i].result]);
        else
            tj_reject(b, "layer \"%s\" has no result %d", all.at[i].layer, all.at[i].result);
    }
    return tensors;
}

tj_keras_tensors tj_keras_tensors_in(tj_keras_layer *l, const json_t *argument)
{
    references found = {0};
    find_references(l->model->b->arena, l->network ? argument : NULL, &found);
    return resolve(l->model->b, l->network, found);
}

/* Keras 3 writes {"args", "kwargs"}. Keras 2 writes the first argument, with the keywords as a
 * fourth entry in each of its references. */
static call read_call(tj_arena *arena, member *m, const json_t *node)
{
    call c = {m, json_object_get(node, "args"), json_object_get(node, "kwargs")};
    if (!c.arguments) {
        c.arguments = node;
        while (node && !is_reference(node))
            node = json_is_array(node) ? json_array_get(node, 0)
                                       : json_object_iter_value(json_object_iter((json_t *)node));
        c.keywords = json_array_get(node, 3);
    }
    find_references(arena, c.arguments, &c.needs);
    find_references(arena, c.keywords, &c.needs);
    return c;
}

static void note_first_calls(const tj_keras_network *n, references all)
{
    for (int i = 0; i < all.count; i++)
        if (!all.at[i].call && member_named(n, all.at[i].layer))
            member_named(n, all.at[i].layer)->counts_from_one = false;
}

/* Keras 2 counts the making of a nested model as its first call, if it had an input by then. Every
 * call is used, so this shows in the references. */
static void read_calls(tj_builder *b, const tj_keras_network *n, references outputs)
{
    for (member *m = n->members; m < n->members + n->count; m++) {
        const json_t *nodes = json_object_get(m->description, "inbound_nodes");
        m->call_count = (int)json_array_size(nodes);
        m->calls = TJ_NEW(b->arena, call, m->call_count + 1);
        m->counts_from_one =
            n->whole->model->files.major == 2 && tj_keras_is_network(m->description);
        for (int i = 0; i < m->call_count; i++)
            m->calls[i] = read_call(b->arena, m, json_array_get(nodes, (size_t)i));
    }
    note_first_calls(n, outputs);
    for (const member *m = n->members; m < n->members + n->count; m++)
        for (int i = 0; i < m->call_count; i++)
            note_first_calls(n, m->calls[i].needs);
}

static void bind_inputs(tj_builder *b, const tj_keras_network *n)
{
    references inputs = ends_of(b, n->whole->description, "input_layers");
    if (inputs.count != n->whole->in.count)
        tj_reject(b, "it takes %d inputs, not %d", inputs.count, n->whole->in.count);
    for (int i = 0; i < inputs.count && !b->status; i++) {
        member *m = member_named(n, inputs.at[i].layer);
        if (!m) {
            tj_reject(b, "the model has no layer \"%s\"", inputs.at[i].layer);
            return;
        }
        m->call_count = 1;
        m->calls[0] = (call){m, .state = DONE, .results = {&n->whole->in.at[i], 1}};
    }
}

/* Makes a call after those that it needs, without recursion: chains of them can be long. */
static void make_call(tj_builder *b, const tj_keras_network *n, call *wanted)
{
    TJ_VEC(call *) stack = {0};
    TJ_PUSH(b->arena, stack, wanted);
    while (stack.count && !b->status) {
        call *c = stack.at[stack.count - 1];
        if (c->state == DONE) {
            stack.count--;
        } else if (c->met_count < c->needs.count) {
            c->state = STARTED;
            TJ_PUSH(b->arena, stack, call_of(b, n, c->needs.at[c->met_count++]));
            if (!b->status && stack.at[stack.count - 1]->state == STARTED)
                tj_reject(b, "layer \"%s\" depends on its own result", c->member->name);
        } else {
            tj_keras_layer l = layer_for(n, c->member);
            l.arguments = c->arguments;
            l.keywords = c->keywords;
            l.in = tj_keras_tensors_in(&l, c->arguments);
            c->results = tj_keras_call(&l);
            c->state = DONE;
        }
    }
}

static tj_keras_tensors run_graph(tj_builder *b, const tj_keras_network *n)
{
    references outputs = ends_of(b, n->whole->description, "output_layers");
    read_calls(b, n, outputs);
    bind_inputs(b, n);
    for (const member *m = n->members; m < n->members + n->count; m++)
        for (int i = 0; i < m->call_count; i++)
            make_call(b, n, &m->calls[i]);
    /* Keras 3 counts the calls of a nested Functional model from one, but only here. */
    for (int i = 0; i < outputs.count && n->whole->model->files.major == 3; i++) {
        const member *m = member_named(n, outputs.at[i].layer);
        outputs.at[i].call -= m && outputs.at[i].call && tj_keras_is_network(m->description)
                              && !is_sequential(m->description);
    }
    return resolve(b, n, outputs);
}

static tj_value *pass_on(tj_keras_layer *l, tj_keras_tensors results)
{
    if (l->model->b->status || !results.count)
        return tj_reject(l->model->b, "it has no results");
    l->mask = results.at[0].mask;
    l->more = (tj_keras_tensors){results.at + 1, results.count - 1};
    return results.at[0].value;
}

static tj_value *import_network(tj_builder *b, tj_keras_layer *l)
{
    tj_keras_network network = {.whole = l};
    tj_keras_allow(l->o,
                   TJ_KERAS_NAMES("layers", "input_layers", "output_layers", "build_input_shape"));
    tj_keras_tensors masks = tj_keras_keyword(l, "mask");
    for (int i = 0; i < masks.count && masks.count == l->in.count; i++)
        l->in.at[i].mask = masks.at[i].value;
    if (l->model->depth == MAX_DEPTH)
        return tj_reject(b, "models are nested more than %d deep", MAX_DEPTH);
    l->model->depth++;
    tj_keras_name_layers(l->model, l->description, l->name);
    list_members(b, &network);
    tj_keras_tensors results =
        (is_sequential(l->description) ? run_sequence : run_graph)(b, &network);
    l->model->depth--;
    return pass_on(l, results);
}

/* The steps become samples, except for the layers that treat them so anyway. */
static tj_value *import_time_distributed(tj_builder *b, tj_keras_layer *l)
{
    tj_keras_layer inner = tj_keras_wrapped(l, "layer", "layer");
    const char *kind = tj_keras_class(inner.description);
    bool merges = strcmp(kind, "Dense") != 0 && strcmp(kind, "QDense") != 0;
    if (tj_rank(l->x) < 3)
        return tj_reject(b, "its input needs the axes [batch, steps, features...]");
    tj_value *mask = tj_keras_mask(l, "mask", l->in.at[0]);
    tj_keras_tensor step = {merges ? tj_merge_axes(b, l->x, 0, 2) : l->x};
    if (mask && tj_rank(mask) > 2 && merges)
        step.mask = tj_merge_axes(b, mask, 0, 2);
    inner.in = (tj_keras_tensors){&step, 1};
    inner.keywords = NULL;
    tj_keras_tensors results = tj_keras_call(&inner);
    if (results.count != 1)
        return tj_reject(b, "the layer that it wraps must have one result");
    b->layer = l->name;
    l->mask = tj_keras_sequence_mask(l, mask);
    tj_value *y = results.at[0].value;
    return merges ? tj_split_axis(b, y, 0, tj_dim(l->x, 0), tj_dim(l->x, 1)) : y;
}

enum { NETWORK = TJ_KERAS_ANY_TYPE | TJ_KERAS_MANY_INPUTS | TJ_KERAS_SPARE_WEIGHTS };

const tj_keras_rule tj_keras_network_rules[] = {
    {"Functional", import_network, NETWORK},
    {"Model", import_network, NETWORK},
    {"Sequential", import_network, NETWORK},
    {"TimeDistributed", import_time_distributed, TJ_KERAS_ANY_TYPE | TJ_KERAS_SPARE_WEIGHTS},
    {0},
};
