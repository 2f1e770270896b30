#include "import/keras/options.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "import/keras/files.h"

enum { MAX_STEP = 1 << 24 };

tj_keras_options *tj_keras_options_of(tj_builder *b, const json_t *config)
{
    return tj_copy(b->arena, &(tj_keras_options){b, config}, sizeof(tj_keras_options));
}

const char *tj_keras_class(const json_t *object)
{
    const char *name = tj_json_text(object, "class_name");
    return !name ? "" : strrchr(name, '>') ? strrchr(name, '>') + 1 : name;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names;
}

const json_t *tj_keras_unwrap(const json_t *value)
{
    if (is_among(tj_keras_class(value),
                 TJ_KERAS_NAMES("__tuple__", "__numpy__", "__tensor__", "TensorShape"))) {
        const json_t *items = json_object_get(value, "items");
        value = items ? items : json_object_get(json_object_get(value, "config"), "value");
    }
    return json_is_null(value) ? NULL : value;
}

const char *tj_keras_snake_case(tj_arena *arena, const char *name)
{
    tj_text text = {.arena = arena};
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        bool starts_word = text.length && isupper(*c) && (islower(c[-1]) || islower(c[1]));
        tj_print(&text, "%s%c", starts_word ? "_" : "", tolower(*c));
    }
    return tj_string(&text);
}

const json_t *tj_keras_option(tj_keras_options *o, const char *name)
{
    const json_t *keyword = json_object_get(o->keywords, name);
    const json_t *value = keyword ? keyword : json_object_get(o->config, name);
    if (value)
        tj_add_unique(o->b->arena, &o->asked, name);
    return tj_keras_unwrap(value);
}

static bool read_number(const json_t *value, double *number)
{
    *number = json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
    *number = fabs(*number) >= TJ_KERAS_INFINITY ? copysign(INFINITY, *number) : *number;
    return json_is_number(value) || json_is_boolean(value);
}

double tj_keras_float(tj_keras_options *o, const char *name, double fallback)
{
    const json_t *value = tj_keras_option(o, name);
    double number;
    /* Keras 2.0 to 2.2 write NumPy's numbers in this form. */
    if (read_number(json_is_object(value) ? json_object_get(value, "value") : value, &number))
        return number;
    if (value)
        tj_reject(o->b, "\"%s\" must be a number", name);
    return fallback;
}

static bool is_int(double number)
{
    return number == floor(number) && fabs(number) <= INT32_MAX;
}

int tj_keras_int(tj_keras_options *o, const char *name, int fallback)
{
    double number = tj_keras_float(o, name, fallback);
    if (is_int(number))
        return (int)number;
    tj_reject(o->b, "\"%s\" must be a 32-bit integer, not %g", name, number);
    return fallback;
}

bool tj_keras_flag(tj_keras_options *o, const char *name, bool fallback)
{
    return tj_keras_float(o, name, fallback) != 0;
}

const char *tj_keras_text(tj_keras_options *o, const char *name, const char *fallback)
{
    const json_t *value = tj_keras_option(o, name);
    if (value && !json_is_string(value))
        tj_reject(o->b, "\"%s\" must be a string", name);
    return json_is_string(value) ? json_string_value(value) : fallback;
}

int tj_keras_choice(tj_keras_options *o, const char *name, const char *const *choices)
{
    const char *text = tj_keras_text(o, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (!strcasecmp(text, choices[i]))
            return i;
    tj_reject(o->b, "%s \"%s\" is not supported", name, text);
    return 0;
}

static bool gather_ints(tj_builder *b, const json_t *value, tj_dims *list)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!gather_ints(b, tj_keras_unwrap(json_array_get(value, i)), list))
            return false;
    if (!json_is_number(value) || !is_int(json_number_value(value)) || list->count == TJ_MAX_RANK)
        return json_is_array(value);
    tj_dims_push(list, tj_number(b->exprs, (int64_t)json_number_value(value)));
    return true;
}

tj_dims tj_keras_ints(tj_keras_options *o, const char *name)
{
    const json_t *value = tj_keras_option(o, name);
    tj_dims list = {0};
    if (value && !gather_ints(o->b, value, &list))
        tj_reject(o->b, "\"%s\" must hold at most %d integers", name, TJ_MAX_RANK);
    return list;
}

tj_dims tj_keras_sizes(tj_keras_options *o, const char *name, int count, int fallback)
{
    tj_dims list = tj_keras_ints(o, name);
    if (list.count <= 1)
        list = tj_repeated(o->b, list.count ? list.at[0]->number : fallback, count);
    bool is_valid = list.count == count;
    for (int i = 0; i < list.count; i++)
        is_valid &= list.at[i]->number >= 1 && list.at[i]->number <= MAX_STEP;
    if (is_valid)
        return list;
    tj_reject(o->b, "\"%s\" must hold %d numbers from 1 to %d, not %s", name, count, MAX_STEP,
              tj_dims_text(o->b->arena, &list));
    return tj_repeated(o->b, 1, count);
}

int tj_keras_axis(tj_builder *b, int64_t axis, int rank)
{
    if (axis < -rank || axis >= rank)
        tj_reject(b, "a tensor of rank %d has no axis %lld", rank, (long long)axis);
    return b->status ? 0 : (int)((axis + rank) % rank);
}

unsigned tj_keras_axes(tj_keras_options *o, const char *name, int rank, unsigned fallback)
{
    tj_dims list = tj_keras_ints(o, name);
    unsigned axes = tj_keras_option(o, name) ? 0 : fallback;
    for (int i = 0; i < list.count; i++)
        axes |= 1U << tj_keras_axis(o->b, list.at[i]->number, rank);
    return axes;
}

typedef TJ_VEC(double) numbers;

static bool gather_numbers(tj_arena *arena, const json_t *value, const tj_dims *shape, int axis,
                           numbers *all)
{
    double number;
    if (axis == shape->count && read_number(value, &number)) {
        TJ_PUSH(arena, *all, number);
        return true;
    }
    bool fits = axis < shape->count && tj_equals(shape->at[axis], (int64_t)json_array_size(value));
    for (size_t i = 0; fits && i < json_array_size(value); i++)
        fits = gather_numbers(arena, json_array_get(value, i), shape, axis + 1, all);
    return fits;
}

tj_value *tj_keras_constant(tj_builder *b, const json_t *value, tj_elem elem)
{
    tj_dims shape = {0};
    numbers all = {0};
    value = tj_keras_unwrap(value);
    for (const json_t *row = value; json_is_array(row); row = json_array_get(row, 0))
        tj_dims_push(&shape, tj_number(b->exprs, (int64_t)json_array_size(row)));
    if (!gather_numbers(b->arena, value, &shape, 0, &all))
        return tj_reject(b, "a constant must be a number or an array of numbers");
    return tj_constant_from(b, elem, shape, all.at);
}

void tj_keras_allow(tj_keras_options *o, const char *const *names)
{
    for (; *names; names++)
        tj_keras_option(o, *names);
}

static void refuse(tj_keras_options *o, const char *name)
{
    tj_reject(o->b, "the option \"%s\" is not supported", name);
}

void tj_keras_forbid(tj_keras_options *o, const char *const *names)
{
    for (; *names; names++) {
        const json_t *value = tj_keras_option(o, *names);
        double number;
        if (value && (!read_number(value, &number) || number != 0))
            refuse(o, *names);
    }
}

static bool is_for_training(const char *name)
{
    return tj_has_suffix(name, "_initializer") || tj_has_suffix(name, "_regularizer")
           || tj_has_suffix(name, "_constraint")
           || is_among(name, TJ_KERAS_NAMES("name", "trainable", "seed"));
}

/* An option that is null is one that is not in use. */
static void refuse_unread(tj_keras_options *o, const json_t *options)
{
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)options, name, value) {
        bool is_read = json_is_null(value) || is_for_training(name);
        for (int i = 0; i < o->asked.count; i++)
            is_read |= !strcmp(o->asked.at[i], name);
        if (!is_read)
            refuse(o, name);
    }
}

void tj_keras_refuse_unread(tj_keras_options *o)
{
    refuse_unread(o, o->config);
    refuse_unread(o, o->keywords);
}
