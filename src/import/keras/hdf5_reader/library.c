#include "import/keras/hdf5_reader/library.h"

#include <hdf5.h>
#include <string.h>

struct tj_h5 {
    tj_arena *arena;
    tj_bytes bytes;
    hid_t file, links;
    bool met_external_link;
    TJ_VEC(hid_t) handles; /* those that are open, the file's own first */
    int lasting_count;
};

static hid_t keep(tj_h5 *h, hid_t handle)
{
    if (handle >= 0)
        TJ_PUSH(h->arena, h->handles, handle);
    return handle;
}

static void close_handles(tj_h5 *h, int kept)
{
    while (h->handles.count > kept)
        H5Idec_ref(h->handles.at[--h->handles.count]);
}

/* With these, the library reads the bytes where they are. */

static void *lend_image(size_t size, H5FD_file_image_op_t reason, void *image)
{
    (void)size, (void)reason;
    return image;
}

static void *copy_nothing(void *to, const void *from, size_t size, H5FD_file_image_op_t reason,
                          void *image)
{
    (void)from, (void)size, (void)reason, (void)image;
    return to;
}

static herr_t keep_image(void *bytes, H5FD_file_image_op_t reason, void *image)
{
    (void)bytes, (void)reason, (void)image;
    return 0;
}

static void *share_context(void *image)
{
    return image;
}

static herr_t keep_context(void *image)
{
    (void)image;
    return 0;
}

static herr_t refuse_link(const char *parent_file, const char *parent_group, const char *file,
                          const char *object, unsigned *flags, hid_t access, void *h)
{
    (void)parent_file, (void)parent_group, (void)file, (void)object, (void)flags, (void)access;
    ((tj_h5 *)h)->met_external_link = true;
    return -1;
}

tj_status tj_h5_open(tj_arena *arena, tj_bytes bytes, tj_h5 **file)
{
    tj_h5 *h = *file = TJ_NEW(arena, tj_h5, 1);
    *h = (tj_h5){.arena = arena, .bytes = bytes};
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    H5FD_file_image_callbacks_t in_place = {lend_image,        copy_nothing,  NULL,
                                            keep_image,        share_context, keep_context,
                                            (void *)bytes.data};
    hid_t access = keep(h, H5Pcreate(H5P_FILE_ACCESS));
    h->links = keep(h, H5Pcreate(H5P_LINK_ACCESS));
    const char *name = "/dev/null/image"; /* the library wants a name that no file has */
    if (H5Pset_elink_cb(h->links, refuse_link, h) < 0 || H5Pset_fapl_core(access, 1, 0) < 0
        || H5Pset_file_image_callbacks(access, &in_place) < 0
        || H5Pset_file_image(access, (void *)bytes.data, bytes.size) < 0
        || (h->file = keep(h, H5Fopen(name, H5F_ACC_RDONLY, access))) < 0)
        return tj_fail(arena, "the HDF5 file is damaged or cut short");
    h->lasting_count = h->handles.count;
    return TJ_OK;
}

/* It stays open until the next one is opened. */
static tj_status open_object(tj_h5 *h, const char *path, hid_t *object)
{
    close_handles(h, h->lasting_count);
    h->met_external_link = false;
    if ((*object = keep(h, H5Oopen(h->file, *path ? path : "/", h->links))) >= 0)
        return TJ_OK;
    return tj_fail(h->arena, "\"%s\" %s", path,
                   h->met_external_link ? "is a link to another file, which is never followed"
                                        : "is missing from the HDF5 file, or damaged");
}

bool tj_h5_has(tj_h5 *file, const char *path)
{
    return !open_object(file, path, &(hid_t){0}) || file->met_external_link;
}

static bool read_strings(tj_h5 *h, hid_t attribute, tj_strings *strings)
{
    hid_t type = keep(h, H5Aget_type(attribute));
    hssize_t count = H5Sget_simple_extent_npoints(keep(h, H5Aget_space(attribute)));
    size_t size = H5Tget_size(type);
    if (count == 0) /* an empty list is stored as floats */
        return true;
    if (count < 0 || H5Tget_class(type) != H5T_STRING || !size
        || (size_t)count > h->bytes.size / size)
        return false;
    char *all = tj_alloc(h->arena, (size_t)count * size);
    if (H5Aread(attribute, type, all) < 0)
        return false;
    bool is_indirect = H5Tis_variable_str(type) > 0;
    for (hssize_t i = 0; i < count; i++) {
        char *text = is_indirect ? ((char **)all)[i] : all + (size_t)i * size;
        size_t length = !text ? 0 : is_indirect ? strlen(text) : strnlen(text, size);
        TJ_PUSH(h->arena, *strings, tj_copy(h->arena, text, length));
        if (is_indirect)
            H5free_memory(text);
    }
    return true;
}

tj_status tj_h5_strings(tj_h5 *file, const char *path, const char *attribute, tj_strings *strings)
{
    hid_t object;
    TJ_TRY(open_object(file, path, &object));
    if (H5Aexists(object, attribute) == 0
        || read_strings(file, keep(file, H5Aopen(object, attribute, H5P_DEFAULT)), strings))
        return TJ_OK;
    return tj_fail(file->arena, "the HDF5 attribute \"%s\" is damaged, or is not text", attribute);
}

static tj_status check_storage(tj_h5 *h, hid_t dataset)
{
    hid_t creation = keep(h, H5Dget_create_plist(dataset));
    if (creation < 0)
        return tj_fail(h->arena, "it is not an array");
    if (H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) != 0)
        return tj_fail(h->arena, "it is stored in another file, which is never opened");
    if (H5Pget_nfilters(creation) != 0)
        return tj_fail(h->arena, "it is compressed or filtered, which Keras never does; "
                                 "`h5repack -f NONE` undoes that");
    return TJ_OK;
}

static tj_status read_shape(tj_h5 *h, hid_t dataset, tj_tensor *tensor)
{
    hid_t type = keep(h, H5Dget_type(dataset)), space = keep(h, H5Dget_space(dataset));
    H5T_class_t kind = H5Tget_class(type);
    hsize_t dims[TJ_MAX_RANK];
    double bytes = (double)H5Tget_size(type);
    if ((kind != H5T_FLOAT && kind != H5T_INTEGER) || bytes > sizeof(double))
        return tj_fail(h->arena, "it holds neither integers nor floats of 16, 32 or 64 bits");
    tensor->rank = H5Sget_simple_extent_ndims(space);
    if (tensor->rank < 0 || tensor->rank > TJ_MAX_RANK
        || H5Sget_simple_extent_dims(space, dims, NULL) < 0
        || H5Sget_simple_extent_npoints(space) <= 0)
        return tj_fail(h->arena, "it is empty, or has more than %d axes", TJ_MAX_RANK);
    for (int i = 0; i < tensor->rank; i++) {
        tensor->dims[i] = (int64_t)dims[i];
        bytes *= (double)dims[i];
    }
    if (bytes > (double)h->bytes.size)
        return tj_fail(h->arena, "it claims %.0f bytes, in a file of %zu", bytes, h->bytes.size);
    return TJ_OK;
}

tj_status tj_h5_tensor(tj_h5 *file, const char *path, tj_tensor *tensor)
{
    hid_t dataset;
    TJ_TRY(open_object(file, path, &dataset));
    TJ_TRY_IN(check_storage(file, dataset), "\"%s\"", path);
    TJ_TRY_IN(read_shape(file, dataset, tensor), "\"%s\"", path);
    TJ_TRY(tj_tensor_allocate(file->arena, tensor));
    hid_t type = tensor->elem.kind == TJ_F64 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT;
    if (H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor->blob->data) >= 0)
        return TJ_OK;
    tj_blob_drop(tensor->blob);
    return tj_fail(file->arena, "\"%s\" is damaged", path);
}
