/* libFuzzer's entries for the reader that TRIJET_READER names. A refusal is a right answer. What a
 * reader accepts must be a valid graph, and goes on to the text of its C code. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver/design.h"
#include "driver/error.h"
#include "driver/pipeline.h"
#include "import/keras/keras.h"
#include "mutations.h"
#include "targets/cuda/tiles/tiles.h"
#include "trijet/text.h"

typedef struct {
    const char *name;
    tj_status (*read)(trijet_compiler *compiler, tj_arena *arena, tj_bytes bytes);
    void (*mutate)(tj_text *out, tj_bytes bytes, unsigned *random);
} reader;

/* libFuzzer's entries take no context. */
static const reader *chosen;
static trijet_compiler *shared_compiler;

extern long tj_nodes_until_failure;
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t limit);

static void must_succeed(tj_status status)
{
    if (status) {
        fprintf(stderr, "ERROR: %s\n", status->message);
        abort();
    }
}

static tj_status generate(const trijet_compiler *compiler, tj_graph *graph)
{
    must_succeed(tj_verify(graph));
    TJ_TRY(tj_refuse_tile_ops(graph));
    TJ_TRY(tj_apply_flow(compiler->registry, graph, compiler->target->flow, TJ_REAPPLY_SINGLE));
    return compiler->target->write(graph, &(tj_product_files){0});
}

/* An importer goes on after an error, with placeholders. So a second import fails at some node. */
static tj_status read_onnx(trijet_compiler *compiler, tj_arena *arena, tj_bytes bytes)
{
    tj_graph *graph, *failed;
    tj_source source = {NULL, bytes};
    tj_nodes_until_failure = 0;
    TJ_TRY(tj_import(compiler, arena, &source, &graph, NULL));
    uint64_t nodes = (uint64_t)-tj_nodes_until_failure;
    tj_nodes_until_failure = 1 + (long)(tj_hash(bytes.data, bytes.size, 0) % nodes);
    (void)tj_import(compiler, arena, &source, &failed, NULL);
    tj_nodes_until_failure = 0;
    return generate(compiler, graph);
}

static tj_status read_text(trijet_compiler *compiler, tj_arena *arena, tj_bytes bytes)
{
    tj_graph *graph, *again;
    TJ_TRY(tj_import(compiler, arena, &(tj_source){"model.tj", bytes}, &graph, NULL));
    must_succeed(tj_parse_graph(tj_module_new(arena), &compiler->registry->ops,
                                tj_graph_text(graph), &again));
    return generate(compiler, graph);
}

/* A Keras case is a whole file; or JSON, a zero byte and the file of weights. */
static tj_keras_source keras_parts(tj_bytes bytes)
{
    const char *zero = tj_looks_like_keras(bytes) ? NULL : memchr(bytes.data, 0, bytes.size);
    size_t size = zero ? (size_t)(zero - (const char *)bytes.data) : bytes.size;
    return (tj_keras_source){{bytes.data, size},
                             zero ? (tj_bytes){zero + 1, bytes.size - size - 1} : (tj_bytes){0}};
}

static tj_status read_keras(trijet_compiler *compiler, tj_arena *arena, tj_bytes bytes)
{
    (void)compiler;
    tj_keras_source source = keras_parts(bytes);
    tj_graph *graph;
    TJ_TRY(tj_import_keras(tj_module_new(arena), &source, &graph));
    must_succeed(tj_verify(graph));
    return TJ_OK;
}

static void mutate_keras(tj_text *out, tj_bytes bytes, unsigned *random)
{
    tj_bytes model = keras_parts(bytes).model;
    mutate_text(out, model, random);
    tj_append(out, (const char *)bytes.data + model.size, bytes.size - model.size);
}

static void free_compiler(void *compiler)
{
    trijet_compiler_free(compiler);
}

/* Most of a configuration is checked as it is applied to layers. */
static tj_status read_configuration(trijet_compiler *compiler, tj_arena *arena, tj_bytes bytes)
{
    static const char model[] =
        "%x = input \"x\" : f32[1,2]  %0 = dense %x, [[1, 2], [3, 4]], [0.5, 0] @\"fc1\""
        "%1 = relu %0 @\"relu1\"  %2 = softmax %1 {axis = 1} @\"softmax\"  output %2";
    tj_graph *graph;
    must_succeed(tj_status_of(arena, trijet_compiler_new(&compiler)));
    tj_defer(arena, free_compiler, compiler);
    must_succeed(tj_status_of(arena, trijet_set_option(compiler, "target", "hls")));
    TJ_TRY(tj_status_of(
        arena, trijet_set_option(compiler, "config-text", tj_copy(arena, bytes.data, bytes.size))));
    must_succeed(
        tj_import(compiler, arena, &(tj_source){"model.tj", tj_bytes_of(model)}, &graph, NULL));
    return tj_design(compiler, graph);
}

/* Both .npy and .npz, which is read by its path. */
static tj_status read_npy(trijet_compiler *compiler, tj_arena *arena, tj_bytes bytes)
{
    (void)compiler;
    static int file;
    file = file ? file : memfd_create("arrays", 0);
    if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data, bytes.size, 0) != (ssize_t)bytes.size)
        must_succeed(tj_fail(arena, "the case cannot be written"));
    tj_named_tensors arrays;
    TJ_TRY(tj_numpy_read(arena, tj_format(arena, "/proc/self/fd/%d", file), &arrays));
    for (int i = 0; i < arrays.count; i++) {
        const tj_tensor *tensor = &arrays.at[i].tensor;
        if ((size_t)(tj_tensor_count(tensor) * tj_elem_size(tensor->elem)) != tensor->blob->size)
            must_succeed(tj_fail(arena, "the array's bytes do not fit its shape"));
    }
    return TJ_OK;
}

/* Most edits of a zip's words would only move its directory. */
static void mutate_npy(tj_text *out, tj_bytes bytes, unsigned *random)
{
    if (bytes.size < 2 || memcmp(bytes.data, "PK", 2) != 0) {
        mutate_text(out, bytes, random);
        return;
    }
    tj_append(out, bytes.data, bytes.size);
    static const uint8_t edges[] = {0, 1, 8, 0x7F, 0x80, 0xFF};
    size_t at = (size_t)rand_r(random) % bytes.size, width = (size_t)1 << rand_r(random) % 4;
    memset(out->chars + at, edges[rand_r(random) % TJ_COUNT(edges)],
           at + width > bytes.size ? 1 : width);
}

static const reader readers[] = {
    {"onnx", read_onnx, mutate_protobuf}, {"keras", read_keras, mutate_keras},
    {"text", read_text, mutate_text},     {"config", read_configuration, mutate_text},
    {"npy", read_npy, mutate_npy},
};

int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    (void)count, (void)arguments;
    const char *name = getenv("TRIJET_READER");
    for (int i = 0; name && i < TJ_COUNT(readers); i++)
        chosen = strcmp(readers[i].name, name) ? chosen : &readers[i];
    if (!chosen || trijet_compiler_new(&shared_compiler)) {
        fputs("TRIJET_READER must be onnx, keras, text, config or npy\n", stderr);
        exit(2);
    }
    return 0;
}

static tj_status read_case(tj_arena *arena, void *bytes)
{
    return chosen->read(shared_compiler, arena, *(tj_bytes *)bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trijet_error_free(tj_enter(NULL, read_case, &(tj_bytes){data, size}));
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned random)
{
    if (!size || rand_r(&random) % 8 == 0)
        return LLVMFuzzerMutate(data, size, limit);
    tj_arena arena = {0};
    tj_text edited = {.arena = &arena};
    chosen->mutate(&edited, (tj_bytes){data, size}, &random);
    if (edited.length && edited.length <= limit)
        memcpy(data, edited.chars, size = edited.length);
    tj_arena_release(&arena);
    return size;
}
