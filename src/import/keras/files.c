#include "import/keras/files.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

enum { BEST_DEFLATE_RATIO = 1032 };

typedef struct {
    tj_arena *arena, *scratch;
    tj_bytes description, weights;
    const char *version;
} contents;

static bool starts_with(const char *at, const char *end, const char *word)
{
    return (size_t)(end - at) >= strlen(word) && !memcmp(at, word, strlen(word));
}

static bool is_zip(tj_bytes bytes)
{
    return bytes.size >= 4 && !memcmp(bytes.data, "PK\3\4", 4);
}

bool tj_looks_like_keras(tj_bytes bytes)
{
    return is_zip(bytes) || tj_is_hdf5(bytes);
}

/* Python writes Infinity and NaN, which JSON lacks. NaN becomes a string, which no number is. */
static tj_text as_strict_json(tj_arena *arena, tj_bytes bytes)
{
    const char *at = bytes.data, *end = at + bytes.size;
    at += starts_with(at, end, "\xEF\xBB\xBF") ? 3 : 0;
    const char *copied = at;
    tj_text text = {.arena = arena};
    for (bool in_string = false; at < end; at++) {
        bool is_nan = *at == 'N' && starts_with(at, end, "NaN");
        if (*at == '"') {
            in_string = !in_string;
        } else if (in_string) {
            at += *at == '\\' && at + 1 < end;
        } else if (is_nan || (*at == 'I' && starts_with(at, end, "Infinity"))) {
            tj_append(&text, copied, (size_t)(at - copied));
            tj_print(&text, is_nan ? "\"%g\"" : "%g",
                     is_nan ? __builtin_nan("") : TJ_KERAS_INFINITY);
            copied = at + strlen(is_nan ? "NaN" : "Infinity");
        }
    }
    tj_append(&text, copied, (size_t)(end - copied));
    return text;
}

static tj_status parse_json(const contents *c, tj_bytes bytes, json_t **json)
{
    json_error_t error;
    tj_text text = as_strict_json(c->scratch, bytes);
    *json = json_loadb(tj_string(&text), text.length, JSON_DECODE_INT_AS_REAL, &error);
    if (!tj_json_keep(c->scratch, *json))
        return tj_fail(c->arena, "it is not JSON in UTF-8: line %d: %s", error.line, error.text);
    return TJ_OK;
}

static tj_status read_member(const contents *c, zip_t *archive, size_t archive_size,
                             const char *name, tj_bytes *bytes)
{
    zip_stat_t about;
    if (zip_stat(archive, name, 0, &about) != 0)
        return tj_fail(c->arena, "the archive has no %s", name);
    if (about.size / BEST_DEFLATE_RATIO > archive_size)
        return tj_fail(c->arena, "%s claims more bytes than the archive can hold", name);
    /* Asking for one byte more reaches the end, where the checksum is tested. */
    tj_blob *blob = tj_blob_new(about.size + 1);
    if (!blob)
        return tj_fail(c->arena, "out of memory for %s", name);
    tj_keep_blob(c->scratch, blob);
    zip_file_t *member = zip_fopen(archive, name, 0);
    if (!member)
        return tj_fail(c->arena, "%s: %s", name, zip_strerror(archive));
    bool is_whole = zip_fread(member, blob->data, blob->size) == (zip_int64_t)about.size
                    && zip_fread(member, blob->data, 1) == 0;
    zip_fclose(member);
    *bytes = (tj_bytes){blob->data, about.size};
    return is_whole ? TJ_OK : tj_fail(c->arena, "%s is damaged", name);
}

static void close_archive(void *archive)
{
    zip_discard(archive);
}

static tj_status read_archive(contents *c, tj_bytes bytes)
{
    zip_source_t *source = zip_source_buffer_create(bytes.data, bytes.size, 0, NULL);
    zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, NULL) : NULL;
    if (!archive) {
        zip_source_free(source);
        return tj_fail(c->arena, "the archive is damaged or cut short");
    }
    tj_defer(c->scratch, close_archive, archive);
    tj_bytes metadata = {0};
    json_t *about;
    TJ_TRY_IN(read_member(c, archive, bytes.size, "config.json", &c->description),
              "it is not a Keras model");
    TJ_TRY(read_member(c, archive, bytes.size, "metadata.json", &metadata));
    TJ_TRY_IN(parse_json(c, metadata, &about), "metadata.json");
    c->version = tj_json_text(about, "keras_version");
    return c->weights.data ? TJ_OK
                           : read_member(c, archive, bytes.size, "model.weights.h5", &c->weights);
}

static tj_status read_hdf5(contents *c, tj_bytes bytes, tj_hdf5 **file)
{
    tj_strings description = {0}, version = {0};
    TJ_TRY(tj_hdf5_open(c->arena, c->scratch, bytes, file));
    TJ_TRY(tj_hdf5_strings(*file, "", "model_config", &description));
    TJ_TRY(tj_hdf5_strings(*file, "", "keras_version", &version));
    if (!description.count)
        return tj_fail(c->arena, "it has no model_config, so it holds weights at most; give the "
                                 "model's JSON file, with this one as its weights");
    c->description = tj_bytes_of(description.at[0]);
    c->version = version.count ? version.at[0] : NULL;
    return TJ_OK;
}

static bool mentions(const contents *c, const char *word)
{
    return memmem(c->description.data, c->description.size, word, strlen(word));
}

static tj_status read_version(const contents *c, tj_keras_files *files)
{
    const char *version =
        c->version ? c->version : tj_json_text(files->description, "keras_version");
    char *end = "";
    int unstated = mentions(c, "\"batch_input_shape\"") ? 2 : 3;
    files->major = version ? (int)strtol(version, &end, 10) : unstated;
    files->minor = *end == '.' ? (int)strtol(end + 1, NULL, 10) : INT_MAX;
    if (files->major != 2 && files->major != 3)
        return tj_fail(c->arena, "Keras %s is not supported; Keras 2 and 3 are", version);
    return TJ_OK;
}

tj_status tj_keras_open(tj_arena *arena, tj_arena *scratch, const tj_keras_source *source,
                        tj_keras_files *files)
{
    contents c = {arena, scratch, source->model, source->weights};
    if (!source->model.size)
        return tj_fail(arena, "it is empty");
    if (is_zip(source->model))
        TJ_TRY(read_archive(&c, source->model));
    else if (tj_is_hdf5(source->model))
        TJ_TRY(read_hdf5(&c, source->model, &files->weights));
    TJ_TRY_IN(parse_json(&c, c.description, &files->description),
              tj_looks_like_keras(source->model) ? "the description of the model"
                                                 : "it is neither a zip archive nor HDF5");
    if (!tj_json_text(files->description, "class_name"))
        return tj_fail(arena, "it is not a Keras model: its JSON has no class_name");
    TJ_TRY(read_version(&c, files));
    files->is_hgq_proxy = mentions(&c, "FixedPointQuantizer\"");
    if (c.weights.data)
        return tj_wrap(tj_hdf5_open(arena, scratch, c.weights, &files->weights), "its weights");
    return files->weights ? TJ_OK : tj_fail(arena, "a model in JSON needs a file of weights");
}
