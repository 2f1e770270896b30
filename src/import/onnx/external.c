/* Weights in files beside the model. A model may not read any other file into its results. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "import/onnx/model.h"

static const char *entry(const TjOnnx__Tensor *proto, const char *key)
{
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (!strcmp(proto->external_data[i]->key, key))
            return proto->external_data[i]->value;
    return NULL;
}

static tj_status read_size(tj_arena *arena, const TjOnnx__Tensor *proto, const char *key,
                           int64_t *size)
{
    const char *text = entry(proto, key);
    if (!text)
        return TJ_OK;
    char *end;
    *size = strtoll(text, &end, 10);
    return end == text || *end || *size < 0
               ? tj_fail(arena, "its %s \"%s\" is not a size", key, text)
               : TJ_OK;
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* Both paths are real, and the folder ends in a slash. In a Hugging Face cache every file under
 * REPOSITORY/snapshots is a link into REPOSITORY/blobs, which so belongs to the model too. */
static bool belongs_to(tj_arena *arena, const char *path, const char *folder)
{
    for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++)
        if (starts_with(path, tj_format(arena, "%.*s/blobs/", (int)(at - folder), folder)))
            return true;
    return starts_with(path, folder);
}

static tj_status resolve(tj_onnx_model *model, const char *location, const char **path)
{
    tj_arena *arena = model->arena;
    if ((*path = tj_onnx_find(&model->files, location)))
        return TJ_OK;
    if (!model->source->folder)
        return tj_fail(arena, "a model in memory has no folder to find it in; give the model's "
                              "path, or load its external data first");
    if (*location == '/' || strstr(tj_format(arena, "/%s/", location), "/../"))
        return tj_fail(arena, "the path leads outside the model's folder");
    char *folder = tj_alloc(&model->scratch, PATH_MAX), *real = tj_alloc(&model->scratch, PATH_MAX);
    if (!realpath(model->source->folder, folder)
        || !realpath(tj_format(arena, "%s/%s", folder, location), real))
        return tj_fail(arena, "%s", strerror(errno));
    if (!belongs_to(arena, real, folder[1] ? tj_format(arena, "%s/", folder) : folder))
        return tj_fail(arena, "a link leads outside the model's folder, to %s", real);
    TJ_PUSH(arena, model->source->external_files, tj_format(arena, "%s", location));
    *path = *tj_onnx_slot(model, &model->files, location) = real;
    return TJ_OK;
}

static tj_status read_range(tj_arena *arena, int file, int64_t offset, size_t size,
                            tj_tensor *tensor)
{
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode))
        return tj_fail(arena, "it is not a regular file");
    if (offset > about.st_size - (int64_t)size)
        return tj_fail(arena,
                       "the file is too short: it has %lld bytes, and the tensor takes %zu "
                       "from offset %lld",
                       (long long)about.st_size, size, (long long)offset);
    TJ_TRY(tj_tensor_allocate(arena, tensor));
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(file, (char *)tensor->blob->data + done, size - done, offset + (off_t)done);
        if (count <= 0)
            return tj_fail(arena, "%s", count ? strerror(errno) : "the file ends early");
        done += (size_t)count;
    }
    return TJ_OK;
}

static tj_status read_from(tj_onnx_model *model, const TjOnnx__Tensor *proto, const char *location,
                           size_t size, tj_tensor *tensor)
{
    int64_t offset = 0, length = (int64_t)size;
    TJ_TRY(read_size(model->arena, proto, "offset", &offset));
    TJ_TRY(read_size(model->arena, proto, "length", &length));
    if (length != (int64_t)size)
        return tj_fail(model->arena, "its length is %lld bytes, but the shape needs %zu",
                       (long long)length, size);
    const char *path;
    TJ_TRY(resolve(model, location, &path));
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hang it */
    if (file < 0)
        return tj_fail(model->arena, "%s", strerror(errno));
    tj_status status = read_range(model->arena, file, offset, size, tensor);
    close(file);
    return status;
}

tj_status tj_onnx_read_external(tj_onnx_model *model, const TjOnnx__Tensor *proto, size_t size,
                                tj_tensor *tensor)
{
    const char *location = entry(proto, "location");
    if (!location)
        return tj_fail(model->arena, "the location of its external data is missing");
    return tj_wrap(read_from(model, proto, location, size, tensor), "external data \"%s\"",
                   location);
}
