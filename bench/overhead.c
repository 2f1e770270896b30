/* overhead.py's C side: the time of trijet_run on zeros, with `size` for each open size. */
#include <stdlib.h>
#include <time.h>

#include "trijet/trijet.h"

enum { MOST_PORTS = 8, MOST_BYTES = 4096 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void check(trijet_error *error)
{
    if (error)
        abort();
}

double least_seconds(const char *folder, int size, int calls, int rounds)
{
    static _Alignas(64) char memory[2 * MOST_PORTS][MOST_BYTES];
    trijet_model *model;
    check(trijet_load(folder, &model));
    int count;
    const trijet_port *ports = trijet_inputs(model, &count);
    trijet_array inputs[MOST_PORTS], outputs[MOST_PORTS];
    for (int i = 0; i < count; i++) {
        inputs[i] = (trijet_array){ports[i].dtype, ports[i].rank, .data = memory[i]};
        for (int axis = 0; axis < ports[i].rank; axis++)
            inputs[i].dims[axis] = ports[i].dims[axis] < 0 ? size : ports[i].dims[axis];
    }
    check(trijet_output_shapes(model, inputs, outputs));
    for (int i = 0; i < MOST_PORTS; i++)
        outputs[i].data = memory[MOST_PORTS + i];
    double least = 1e9;
    for (int round = 0; round < rounds; round++) {
        double start = now();
        for (int call = 0; call < calls; call++)
            check(trijet_run(model, inputs, outputs));
        double seconds = now() - start;
        least = seconds < least ? seconds : least;
    }
    trijet_free(model);
    return least / calls;
}
