/* The C side of features.py.
 *
 *     features compile MODEL | load DIR | run DIR SAMPLES    prints the CPU seconds of those calls
 *     features measure COMMAND...                            prints its CPU seconds and peak KiB
 *
 * A child starts with its parent's peak memory, so Python cannot do the measuring itself. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "trijet/trijet.h"

static double cpu_seconds(int who)
{
    struct rusage used;
    getrusage(who, &used);
    return (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec)
           + (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1e-6;
}

static int measure(char **command)
{
    if (!fork()) {
        execvp(command[0], command);
        _exit(127);
    }
    int status;
    struct rusage used;
    wait(&status);
    getrusage(RUSAGE_CHILDREN, &used);
    printf("\nmeasured %f %ld\n", cpu_seconds(RUSAGE_CHILDREN), used.ru_maxrss);
    return status != 0;
}

static void require(trijet_error *error)
{
    if (!error)
        return;
    fprintf(stderr, "%s\n", trijet_error_message(error));
    exit(1);
}

static double run_once(trijet_model *model, int samples)
{
    const trijet_port *port = trijet_inputs(model, &(int){0});
    trijet_array x = {port->dtype, port->rank}, y;
    memcpy(x.dims, port->dims, sizeof x.dims);
    x.dims[0] = samples;
    float *values = x.data = malloc(trijet_array_bytes(&x));
    for (size_t i = 0; i < trijet_array_bytes(&x) / sizeof *values; i++)
        values[i] = (float)(i % 17) / 17;
    const double start = cpu_seconds(RUSAGE_SELF);
    require(trijet_run_allocating(model, &x, &y));
    const double seconds = cpu_seconds(RUSAGE_SELF) - start;
    free(x.data);
    free(y.data);
    return seconds;
}

int main(int count, char **arguments)
{
    if (count < 3)
        return 2;
    if (!strcmp(arguments[1], "measure"))
        return measure(arguments + 2);
    const double start = cpu_seconds(RUSAGE_SELF);
    trijet_model *model;
    if (!strcmp(arguments[1], "compile")) {
        trijet_compiler *compiler;
        require(trijet_compiler_new(&compiler));
        require(trijet_set_option(compiler, "threads", "1"));
        require(trijet_compile(compiler, arguments[2], &model));
        trijet_compiler_free(compiler);
    } else {
        require(trijet_load(arguments[2], &model));
    }
    printf("timed %f\n", count > 3
                             ? run_once(model, (int)strtol(arguments[3], NULL, 10))
                             : cpu_seconds(RUSAGE_SELF) + cpu_seconds(RUSAGE_CHILDREN) - start);
    trijet_free(model);
    return 0;
}
