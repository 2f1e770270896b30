/* Between YAML and Jansson's values. Plain words mean what they do to PyYAML, which reads and
 * writes hls4ml's files. */
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "import/config/config.h"

/* An alias counts for all that it stands for, so a few lines cannot grow into gigabytes. */
enum { DEEPEST = 32, MOST_BYTES = 1 << 26, BYTES_PER_VALUE = 32 };
#define STANDARD_TAG "tag:yaml.org,2002:"

typedef struct {
    json_t *json;
    int64_t bytes;
    int height;
} item;

typedef struct {
    tj_arena *arena;
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    tj_table anchors;
    int64_t bytes;
} reader;

static bool is_among(const char *word, const char *const *words)
{
    while (*words && strcasecmp(word, *words) != 0)
        words++;
    return *words;
}
#define IS_AMONG(word, ...) is_among(word, (const char *const[]){__VA_ARGS__, NULL})

static json_t *plain_number(tj_arena *arena, const char *word)
{
    if (word[strspn(word, "+-.0123456789eE_")] || *word == '_')
        return NULL;
    tj_text digits = {.arena = arena};
    for (; *word; word++)
        tj_append(&digits, word, *word != '_');
    char *end;
    errno = 0;
    json_int_t integer = strtoll(tj_string(&digits), &end, 10);
    if (!*end && !errno)
        return json_integer(integer);
    double real = strtod(tj_string(&digits), &end);
    return *end || !isfinite(real) ? NULL : json_real(real);
}

/* What a word without quotes stands for; null if it is text. */
static json_t *plain_value(tj_arena *arena, const char *word)
{
    if (IS_AMONG(word, "", "~", "null"))
        return json_null();
    if (IS_AMONG(word, "true", "yes", "on"))
        return json_true();
    if (IS_AMONG(word, "false", "no", "off"))
        return json_false();
    if (IS_AMONG(word, ".inf", "+.inf", "infinity"))
        return tj_json_keep(arena, json_real(DBL_MAX));
    return tj_json_keep(arena, plain_number(arena, word));
}

static tj_status fail_here(const reader *r, const char *problem)
{
    return tj_fail(r->arena, "line %zu: %s", r->event.start_mark.line + 1, problem);
}

static tj_status advance(reader *r)
{
    yaml_event_delete(&r->event);
    if (yaml_parser_parse(&r->parser, &r->event))
        return TJ_OK;
    const yaml_parser_t *p = &r->parser;
    if (p->error == YAML_READER_ERROR)
        return tj_fail(r->arena, "it is not UTF-8 text: %s at byte %zu", p->problem,
                       p->problem_offset);
    return tj_fail(r->arena, "line %zu: %s%s%s", p->problem_mark.line + 1,
                   p->problem ? p->problem : "out of memory", p->context ? " " : "",
                   p->context ? p->context : "");
}

static int depth_change(const yaml_event_t *e)
{
    return (e->type == YAML_SEQUENCE_START_EVENT || e->type == YAML_MAPPING_START_EVENT)
           - (e->type == YAML_SEQUENCE_END_EVENT || e->type == YAML_MAPPING_END_EVENT);
}

/* hls4ml dumps a whole PyTorch or ONNX model into its file. Such an object is passed over. */
static tj_status skip_object(reader *r, item *result)
{
    for (int depth = depth_change(&r->event); depth; depth += depth_change(&r->event)) {
        if (depth > 8 * DEEPEST)
            return fail_here(r, "it is nested too deeply");
        TJ_TRY(advance(r));
    }
    result->json = tj_json_keep(r->arena, json_pack("{sb}", "a Python object", 1));
    return TJ_OK;
}

static tj_status read_scalar(reader *r, const char *tag, item *result)
{
    const char *text = (const char *)r->event.data.scalar.value;
    if (strlen(text) != r->event.data.scalar.length)
        return fail_here(r, "a string holds a zero byte");
    bool is_text = tag ? *tag == '!' || !strcmp(tag, YAML_STR_TAG)
                       : r->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    json_t *value = is_text ? NULL : plain_value(r->arena, text);
    result->json = value ? value : tj_json_keep(r->arena, json_string(text));
    r->bytes += (int64_t)r->event.data.scalar.length;
    return result->json ? TJ_OK : fail_here(r, "a string is not valid Unicode");
}

static tj_status read_item(reader *r, int depth, item *result);

static tj_status read_child(reader *r, int depth, item *parent, json_t **child)
{
    item read = {0};
    TJ_TRY(read_item(r, depth + 1, &read));
    parent->height = (int)tj_max(parent->height, read.height + 1);
    *child = read.json;
    return TJ_OK;
}

static tj_status read_sequence(reader *r, int depth, item *result)
{
    result->json = tj_json_keep(r->arena, json_array());
    for (json_t *child;;) {
        TJ_TRY(advance(r));
        if (r->event.type == YAML_SEQUENCE_END_EVENT)
            return TJ_OK;
        TJ_TRY(read_child(r, depth, result, &child));
        json_array_append(result->json, child);
    }
}

/* The key "<<" brings in the keys that a mapping does not give itself. */
static tj_status merge(const reader *r, json_t *mapping)
{
    json_t *others = json_object_get(mapping, "<<");
    for (size_t i = 0; i < (json_is_array(others) ? json_array_size(others) : !!others); i++)
        if (json_object_update_missing(mapping,
                                       json_is_array(others) ? json_array_get(others, i) : others))
            return fail_here(r, "<< takes mappings");
    json_object_del(mapping, "<<");
    return TJ_OK;
}

static tj_status read_mapping(reader *r, int depth, item *result)
{
    result->json = tj_json_keep(r->arena, json_object());
    for (json_t *child;;) {
        TJ_TRY(advance(r));
        if (r->event.type == YAML_MAPPING_END_EVENT)
            return merge(r, result->json);
        if (r->event.type != YAML_SCALAR_EVENT)
            return fail_here(r, "a key must be a name");
        const char *key = tj_format(r->arena, "%s", r->event.data.scalar.value);
        r->bytes += (int64_t)strlen(key);
        if (json_object_get(result->json, key))
            return fail_here(r, tj_format(r->arena, "\"%s\" is given twice", key));
        TJ_TRY(advance(r));
        TJ_TRY(read_child(r, depth, result, &child));
        json_object_set(result->json, key, child);
    }
}

static tj_status read_alias(reader *r, item *result)
{
    const char *name = (const char *)r->event.data.alias.anchor;
    const item *anchored = tj_table_get(&r->anchors, name, strlen(name));
    if (!anchored)
        return fail_here(r, tj_format(r->arena, "*%s names no value that came before it", name));
    *result = *anchored;
    r->bytes += anchored->bytes;
    return TJ_OK;
}

static tj_status read_contents(reader *r, int depth, item *result)
{
    const yaml_event_t *e = &r->event;
    if (e->type == YAML_ALIAS_EVENT)
        return read_alias(r, result);
    /* All three kinds of event start with an anchor and a tag. */
    const char *tag = (const char *)e->data.scalar.tag;
    if (tag && strstr(tag, STANDARD_TAG "python/") == tag
        && strcmp(tag, STANDARD_TAG "python/tuple") != 0)
        return skip_object(r, result);
    if (e->type == YAML_SCALAR_EVENT)
        return read_scalar(r, tag, result);
    return (e->type == YAML_SEQUENCE_START_EVENT ? read_sequence : read_mapping)(r, depth, result);
}

static tj_status read_item(reader *r, int depth, item *result)
{
    const yaml_char_t *anchor =
        r->event.type == YAML_ALIAS_EVENT ? NULL : r->event.data.scalar.anchor;
    const char *name = anchor ? tj_format(r->arena, "%s", anchor) : NULL;
    int64_t before = r->bytes;
    r->bytes += BYTES_PER_VALUE;
    TJ_TRY(depth > DEEPEST ? TJ_OK : read_contents(r, depth, result));
    if (depth + result->height > DEEPEST)
        return fail_here(r, tj_format(r->arena, "it is nested over %d levels deep", DEEPEST));
    if (r->bytes > MOST_BYTES)
        return fail_here(r, tj_format(r->arena, "with its aliases written out it is over %d MiB",
                                      MOST_BYTES >> 20));
    result->bytes = r->bytes - before;
    if (name)
        *tj_table_slot(r->arena, &r->anchors, name, strlen(name)) =
            tj_copy(r->arena, result, sizeof *result);
    return TJ_OK;
}

static void close_reader(void *argument)
{
    reader *r = argument;
    yaml_event_delete(&r->event);
    yaml_parser_delete(&r->parser);
}

tj_status tj_yaml_parse(tj_arena *arena, tj_bytes text, json_t **value)
{
    reader *r = TJ_NEW(arena, reader, 1);
    item document = {json_null()};
    r->arena = arena;
    if (!yaml_parser_initialize(&r->parser))
        return tj_fail(arena, "out of memory");
    tj_defer(arena, close_reader, r);
    yaml_parser_set_input_string(&r->parser, text.data, text.size);
    while (r->event.type != YAML_STREAM_END_EVENT) {
        bool starts = r->event.type == YAML_DOCUMENT_START_EVENT;
        TJ_TRY(advance(r));
        if (starts && !json_is_null(document.json))
            return fail_here(r, "a second document starts here");
        TJ_TRY(starts ? read_item(r, 0, &document) : TJ_OK);
    }
    /* Aliases share their values, and callers may edit one of them. */
    *value = tj_json_keep(arena, json_deep_copy(document.json));
    return TJ_OK;
}

static int add_text(tj_arena *arena, yaml_document_t *document, const char *text)
{
    /* PyYAML takes more words for numbers and dates than we do, and all start with a digit. */
    bool needs_quotes = plain_value(arena, text) || (*text >= '0' && *text <= '9');
    return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
                                    needs_quotes ? YAML_SINGLE_QUOTED_SCALAR_STYLE
                                                 : YAML_ANY_SCALAR_STYLE);
}

static int add_value(tj_arena *arena, yaml_document_t *document, const json_t *value)
{
    const char *key;
    json_t *child;
    size_t i;
    if (json_is_string(value))
        return add_text(arena, document, json_string_value(value));
    if (json_is_array(value)) {
        int list = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);
        json_array_foreach(value, i, child)
            yaml_document_append_sequence_item(document, list, add_value(arena, document, child));
        return list;
    }
    if (json_is_object(value)) {
        int mapping = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
        json_object_foreach((json_t *)value, key, child) {
            int name = add_text(arena, document, key);
            yaml_document_append_mapping_pair(document, mapping, name,
                                              add_value(arena, document, child));
        }
        return mapping;
    }
    const char *word = json_real_value(value) == DBL_MAX
                           ? ".inf"
                           : tj_json_dump(arena, value, JSON_REAL_PRECISION(15));
    return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)word, -1,
                                    YAML_PLAIN_SCALAR_STYLE);
}

static int append_output(void *text, unsigned char *bytes, size_t size)
{
    tj_append(text, bytes, size);
    return 1;
}

const char *tj_yaml_text(tj_arena *arena, const json_t *value)
{
    tj_text text = {.arena = arena};
    yaml_document_t document;
    yaml_emitter_t emitter;
    yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1);
    add_value(arena, &document, value);
    yaml_emitter_initialize(&emitter);
    yaml_emitter_set_output(&emitter, append_output, &text);
    yaml_emitter_set_width(&emitter, -1);
    yaml_emitter_dump(&emitter, &document); /* which frees it */
    yaml_emitter_delete(&emitter);
    return tj_string(&text);
}
