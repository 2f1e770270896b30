/* From bytes to messages, or to the reason why these bytes are no model. */
#include "base/files.h"
#include "import/onnx/model.h"

enum {
    /* protobuf-c recurses without a limit, but allocates at each level: failing there stops it.
     * This holds graphs nested as deeply as the IR allows. */
    STACK_BUDGET = 384 * 1024,
    /* An allocation of this size is a blob, so that weights become constants without a copy. */
    LARGE = 4096,
    HUGE_TENSOR = 1 << 20,
};

typedef struct {
    tj_onnx_model *model;
    uintptr_t stack_start;
    const char *failure;
} decoder;

static void *allocate(void *context, size_t size)
{
    decoder *d = context;
    tj_arena *scratch = &d->model->scratch;
    if (d->stack_start - (uintptr_t)__builtin_frame_address(0) > STACK_BUDGET) {
        d->failure = "its graphs are nested too deeply";
        return NULL;
    }
    if (size < LARGE)
        return tj_alloc(scratch, size);
    const tj_onnx_source *source = d->model->source;
    tj_evict((tj_bytes){source->bytes, source->size, source->is_mapped && size >= HUGE_TENSOR});
    tj_blob *blob = tj_blob_new(size);
    if (!blob) {
        d->failure = "out of memory";
        return NULL;
    }
    tj_keep_blob(scratch, blob);
    *tj_table_slot(scratch, &d->model->blobs, &blob->data, sizeof blob->data) = blob;
    return blob->data;
}

static void keep_until_the_end(void *context, void *memory)
{
    (void)context, (void)memory;
}

static const char *diagnose(const tj_onnx_source *source)
{
    static const struct {
        const char *start, *cause;
    } signatures[] = {
        {"\x08", "the file is cut short or damaged"}, /* a model starts with its IR version */
        {"version https://git-lfs",
         "this is a Git LFS pointer, not the model; \"git lfs pull\" fetches it"},
        {"<", "this is an HTML or XML page, not an ONNX model"},
        {"{", "this is JSON text, not a binary ONNX model"},
        {"ir_version", "this is ONNX in text form; save it in binary form"},
        {"PK\x03\x04", "this is a zip archive, such as a PyTorch checkpoint; export it to ONNX"},
        {"\x80", "this is a Python pickle, such as a PyTorch checkpoint; export it to ONNX"},
        {"\x89HDF", "this is an HDF5 file, not an ONNX model"},
        {"\x1f\x8b", "the file is compressed with gzip; unpack it first"},
    };
    for (int i = 0; i < TJ_COUNT(signatures); i++) {
        size_t length = strlen(signatures[i].start);
        if (source->size >= length && !memcmp(source->bytes, signatures[i].start, length))
            return signatures[i].cause;
    }
    return source->size ? "this is not an ONNX model" : "the file is empty";
}

tj_status tj_onnx_decode(tj_onnx_model *model)
{
    const tj_onnx_source *source = model->source;
    if (source->size > INT32_MAX)
        return tj_fail(model->arena, "the file exceeds ONNX's limit of 2 GiB; save the model with "
                                     "external data");
    decoder d = {.model = model, .stack_start = (uintptr_t)__builtin_frame_address(0)};
    ProtobufCAllocator allocator = {allocate, keep_until_the_end, &d};
    model->proto = tj_onnx__model__unpack(&allocator, source->size, source->bytes);
    if (model->proto && model->proto->graph)
        return TJ_OK;
    return tj_fail(model->arena, "%s", d.failure ? d.failure : diagnose(source));
}

static void release(void *arena)
{
    tj_arena_release(arena);
}

tj_onnx_model *tj_onnx_new_model(tj_arena *arena, tj_onnx_source *source)
{
    tj_onnx_model *model = TJ_NEW(arena, tj_onnx_model, 1);
    *model = (tj_onnx_model){
        .arena = arena, .scratch = {.on_exhausted = arena->on_exhausted}, .source = source};
    tj_defer(arena, release, &model->scratch);
    return model;
}
