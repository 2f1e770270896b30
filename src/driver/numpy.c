#include "driver/numpy.h"

#include <string.h>
#include <zip.h>

static void close_archive(void *archive)
{
    if (*(zip_t **)archive)
        zip_discard(*(zip_t **)archive);
}

/* Setting **archive to null keeps the arena from closing it. */
static tj_status open_archive(tj_arena *arena, const char *path, int flags, zip_t ***archive)
{
    int code = 0;
    *archive = TJ_NEW(arena, zip_t *, 1);
    tj_defer(arena, close_archive, *archive);
    if ((**archive = zip_open(path, flags, &code)))
        return TJ_OK;
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    tj_status status = tj_fail(arena, "%s", zip_error_strerror(&error));
    zip_error_fini(&error);
    return status;
}

static tj_status read_member(tj_arena *arena, zip_t *archive, const zip_stat_t *about,
                             tj_tensor *tensor)
{
    zip_file_t *member = zip_fopen_index(archive, about->index, 0);
    if (!member)
        return tj_fail(arena, "%s", zip_strerror(archive));
    /* Asking for one byte more reaches the end, where the checksum is tested. */
    tj_blob *blob = about->size <= TJ_MAX_TENSOR_BYTES ? tj_blob_new(about->size + 1) : NULL;
    tj_status status;
    if (!blob)
        status = tj_fail(arena, "it is too large for memory");
    else if (zip_fread(member, blob->data, blob->size) != (zip_int64_t)about->size
             || zip_fread(member, blob->data, 1) != 0)
        status = tj_fail(arena, "it is damaged");
    else
        status = tj_npy_parse(arena, (tj_bytes){blob->data, about->size}, tensor);
    tj_blob_drop(blob);
    zip_fclose(member);
    return status;
}

static tj_status read_npz(tj_arena *arena, const char *path, tj_named_tensors *arrays)
{
    zip_t **archive;
    TJ_TRY(open_archive(arena, path, ZIP_RDONLY, &archive));
    for (zip_int64_t i = 0; i < zip_get_num_entries(*archive, 0); i++) {
        zip_stat_t about;
        if (zip_stat_index(*archive, (zip_uint64_t)i, 0, &about) != 0)
            return tj_fail(arena, "%s", zip_strerror(*archive));
        size_t length = strlen(about.name) - (tj_has_suffix(about.name, ".npy") ? 4 : 0);
        tj_named_tensor array = {tj_copy(arena, about.name, length)};
        TJ_TRY_IN(read_member(arena, *archive, &about, &array.tensor), "array \"%s\"", array.name);
        TJ_PUSH(arena, *arrays, array);
    }
    return TJ_OK;
}

tj_status tj_numpy_read(tj_arena *arena, const char *path, tj_named_tensors *arrays)
{
    tj_bytes file;
    *arrays = (tj_named_tensors){0};
    TJ_TRY(tj_read_file(arena, path, &file));
    if (file.size >= 2 && !memcmp(file.data, "PK", 2))
        return tj_wrap(read_npz(arena, path, arrays), "reading %s", path);
    TJ_PUSH(arena, *arrays, (tj_named_tensor){0});
    return tj_wrap(tj_npy_parse(arena, file, &arrays->at->tensor), "reading %s", path);
}

static bool add_member(tj_arena *arena, zip_t *archive, const tj_named_tensor *array)
{
    tj_bytes header = tj_npy_header(arena, &array->tensor);
    const tj_blob *blob = array->tensor.blob;
    zip_buffer_fragment_t parts[] = {{(void *)header.data, header.size}, {blob->data, blob->size}};
    zip_source_t *source = zip_source_buffer_fragment(archive, parts, blob->size ? 2 : 1, 0);
    zip_int64_t index = zip_file_add(archive, tj_format(arena, "%s.npy", array->name), source,
                                     ZIP_FL_ENC_UTF_8 | ZIP_FL_OVERWRITE);
    if (index < 0)
        zip_source_free(source);
    return index >= 0 && !zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0);
}

static tj_status make_npz(tj_arena *arena, const tj_named_tensors *arrays, tj_bytes *file)
{
    const char *folder;
    zip_t **archive;
    TJ_TRY(tj_temporary_folder(arena, NULL, &folder));
    const char *path = tj_path(arena, folder, "arrays.npz");
    TJ_TRY(open_archive(arena, path, ZIP_CREATE, &archive));
    bool added = true;
    for (int i = 0; i < arrays->count && added; i++)
        added = add_member(arena, *archive, &arrays->at[i]);
    if (!added || zip_close(*archive) != 0)
        return tj_fail(arena, "%s", zip_strerror(*archive));
    *archive = NULL;
    return tj_read_file(arena, path, file);
}

tj_status tj_numpy_write(tj_arena *arena, const char *path, const tj_named_tensors *arrays)
{
    if (!tj_has_suffix(path, ".npy")) {
        tj_bytes file;
        TJ_TRY_IN(make_npz(arena, arrays, &file), "writing %s", path);
        return tj_replace_file(arena, path, &file, 1);
    }
    if (arrays->count != 1)
        return tj_fail(arena, "%s can hold one array, and there are %d: name a .npz file", path,
                       arrays->count);
    const tj_tensor *tensor = &arrays->at->tensor;
    tj_bytes parts[] = {tj_npy_header(arena, tensor), {tensor->blob->data, tensor->blob->size}};
    return tj_replace_file(arena, path, parts, 2);
}
