/* A program that uses a model's folder on device arrays, as an application would. The model is
 * test_cuda_runtime.py's: a row of 16 floats for each i64 index, of which 0 to 9 are right. Its
 * results on host arrays are the reference. It prints the first thing that is wrong. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/rt-driver.h"

/* As in model.h, which exists only once the test has compiled the model. */
typedef struct model_opaque model_t;
typedef struct model_opaque_workspace model_workspace_t;
int model_load(const char *path, model_t **model);
void model_free(model_t *model);
int model_workspace_new(const model_t *model, model_workspace_t **workspace);
void model_workspace_free(model_workspace_t *workspace);
int model_run(model_workspace_t *workspace, const int64_t *sizes, const void *const *inputs,
              void *const *outputs);
int model_run_device(model_workspace_t *workspace, const int64_t *sizes, const void *const *inputs,
                     void *const *outputs, void *stream);
int model_wait(model_workspace_t *workspace);
const char *model_message(int code);

#define EXPECT(condition)                                  \
    do {                                                   \
        if (!(condition)) {                                \
            printf("line %d: %s\n", __LINE__, #condition); \
            exit(1);                                       \
        }                                                  \
    } while (0)
#define DO(call) EXPECT((call) == 0)

enum {
    WIDTH = 16,
    MOST_ROWS = 300,
    ROW_BYTES = WIDTH * sizeof(float),
    SLOT = 2 * MOST_ROWS * ROW_BYTES
};

typedef struct {
    rt_driver cu;
    model_workspace_t *workspace;
    rt_stream streams[2];
    rt_address indices, results;
    int64_t host_indices[MOST_ROWS];
    float wanted[MOST_ROWS][WIDTH];
} rig;

static int start(rig *r, int64_t rows, rt_address results, rt_stream stream)
{
    const void *in[] = {(void *)(uintptr_t)r->indices}; // NOLINT(performance-no-int-to-ptr)
    void *out[] = {(void *)(uintptr_t)results};         // NOLINT(performance-no-int-to-ptr)
    return model_run_device(r->workspace, &rows, in, out, stream);
}

static void expect_right(rig *r, int64_t rows, rt_address results, rt_stream stream)
{
    static float got[MOST_ROWS][WIDTH];
    DO(r->cu.download(got, results, (size_t)rows * ROW_BYTES, stream));
    DO(r->cu.fill(results, ~0U, (size_t)rows * WIDTH, stream));
    DO(r->cu.stream_finish(stream));
    DO(memcmp((const void *)got, (const void *)r->wanted, (size_t)rows * ROW_BYTES));
}

/* More addresses than the workspace keeps graphs for, half of them not aligned. */
static void many_addresses(rig *r)
{
    for (rt_address offset = 0; offset < 40 * 8; offset += 8) {
        DO(start(r, 3, r->results + offset, r->streams[0]));
        expect_right(r, 3, r->results + offset, r->streams[0]);
    }
}

/* The second run outgrows the workspace while the first is still waiting in another stream. */
static void two_streams(rig *r)
{
    DO(start(r, 5, r->results, r->streams[0]));
    DO(start(r, 70, r->results + SLOT, r->streams[1]));
    expect_right(r, 70, r->results + SLOT, r->streams[1]);
    expect_right(r, 5, r->results, r->streams[0]);
}

/* The caller's own graph stays good after the workspace has grown. */
static void captured(rig *r)
{
    rt_graph graph;
    rt_graph_exec exec;
    DO(r->cu.capture_begin(r->streams[0], 0));
    DO(start(r, 7, r->results, r->streams[0]));
    DO(r->cu.capture_end(r->streams[0], &graph));
    DO(r->cu.exec_new(&exec, graph, 0));
    DO(start(r, MOST_ROWS, r->results + SLOT, r->streams[0]));
    DO(r->cu.exec_launch(exec, r->streams[0]));
    expect_right(r, 7, r->results, r->streams[0]);
    expect_right(r, MOST_ROWS, r->results + SLOT, r->streams[0]);
    DO(r->cu.exec_free(exec));
    DO(r->cu.graph_free(graph));
}

static void wrong_index(rig *r)
{
    DO(r->cu.fill(r->indices + 8, 10, 1, NULL));
    DO(start(r, 2, r->results, NULL));
    EXPECT(strstr(model_message(model_wait(r->workspace)), "an index is out of range"));
    DO(start(r, 1, r->results, NULL));
    DO(model_wait(r->workspace));
    expect_right(r, 1, r->results, NULL);
}

int main(void)
{
    static rig r;
    model_t *model;
    model_workspace_t *reference;
    rt_context context;
    DO(model_load("model.weights", &model));
    DO(model_workspace_new(model, &reference));
    DO(model_workspace_new(model, &r.workspace));
    for (int i = 0; i < MOST_ROWS; i++)
        r.host_indices[i] = i * 7 % 10;
    DO(model_run(reference, (int64_t[]){MOST_ROWS}, (const void *[]){r.host_indices},
                 (void *[]){r.wanted}));
    DO(rt_open_driver(&r.cu));
    EXPECT(r.cu.current_device(&(int){0})
           == RT_CU_INVALID_CONTEXT); /* the model left none behind */
    DO(r.cu.context_retain(&context, 0));
    DO(r.cu.context_push(context));
    for (int i = 0; i < 2; i++)
        DO(r.cu.stream_new(&r.streams[i], RT_CU_NON_BLOCKING));
    DO(r.cu.device_allocate(&r.indices, sizeof r.host_indices));
    DO(r.cu.device_allocate(&r.results, 2 * (size_t)SLOT));
    DO(r.cu.upload(r.indices, r.host_indices, sizeof r.host_indices, r.streams[0]));
    DO(r.cu.stream_finish(r.streams[0]));
    many_addresses(&r);
    two_streams(&r);
    captured(&r);
    wrong_index(&r);
    model_workspace_free(reference);
    model_workspace_free(r.workspace);
    model_free(model);
    DO(r.cu.device_release(r.indices));
    DO(r.cu.device_release(r.results));
    int (*mock_calls)(const char *);
    *(void **)&mock_calls = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "mock_calls");
    if (mock_calls)
        printf("%d allocations, %d graphs, %d updates, %d dependent launches\n",
               mock_calls("allocations"), mock_calls("cuGraphInstantiateWithFlags"),
               mock_calls("cuGraphExecUpdate_v2"), mock_calls("dependent launches"));
    return 0;
}
