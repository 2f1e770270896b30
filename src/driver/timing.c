/* Timing a model: whole runs first, and then observed runs for its kernels. */
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "driver/error.h"
#include "driver/trial.h"

enum { FEWEST_RUNS = 5, MOST_RUNS = 1 << 20, MOST_OBSERVED_RUNS = 200 };

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static double seconds_since(int64_t start)
{
    return (double)(nanoseconds() - start) * 1e-9;
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double tj_percentile(const tj_timings *timings, double percent)
{
    return timings->runs[tj_max(1, (int64_t)ceil(timings->run_count * percent / 100)) - 1];
}

static tj_status time_runs(const tj_trial *t, double seconds, int fewest, tj_timings *timings)
{
    int count = 0;
    for (int64_t began = nanoseconds();
         count < MOST_RUNS && (count < fewest || seconds_since(began) < seconds); count++) {
        int64_t start = nanoseconds();
        trijet_error *error = trijet_run(t->model, t->inputs, t->outputs);
        timings->runs[count] = seconds_since(start);
        TJ_TRY(tj_status_of(t->arena, error));
    }
    timings->run_count = count;
    qsort(timings->runs, (size_t)count, sizeof(double), ascending);
    return TJ_OK;
}

typedef struct {
    double (*laps)[MOST_OBSERVED_RUNS]; /* by kernel and run */
    int kernel_count, run;
    int64_t last;
} stopwatch;

/* A kernel inside a loop is seen many times in one run. */
static void take_lap(void *context, int kernel, const void *result)
{
    (void)result;
    stopwatch *watch = context;
    int64_t now = nanoseconds();
    if (kernel >= 0 && kernel < watch->kernel_count)
        watch->laps[kernel][watch->run] += (double)(now - watch->last) * 1e-9;
    watch->last = now;
}

static tj_status time_kernels(const tj_trial *t, double seconds, tj_timings *timings)
{
    int count = (int)json_array_size(json_object_get(t->model->folder.manifest, "kernels"));
    stopwatch watch = {tj_alloc(t->arena, (size_t)count * sizeof *watch.laps), count};
    for (int64_t began = nanoseconds();
         watch.run < MOST_OBSERVED_RUNS && (watch.run < 3 || seconds_since(began) < seconds);
         watch.run++) {
        watch.last = nanoseconds();
        TJ_TRY(tj_status_of(t->arena,
                            tj_run_observed(t->model, t->inputs, t->outputs, take_lap, &watch)));
    }
    timings->kernels = TJ_NEW(t->arena, double, count);
    for (int i = 0; i < count; i++) {
        qsort(watch.laps[i], (size_t)watch.run, sizeof(double), ascending);
        timings->kernels[i] = watch.laps[i][watch.run / 2];
    }
    return TJ_OK;
}

tj_status tj_trial_time(const tj_trial *trial, double seconds, tj_timings *timings)
{
    *timings = (tj_timings){.runs = TJ_NEW(trial->arena, double, MOST_RUNS)};
    TJ_TRY(time_runs(trial, 0.1 * seconds, 1, timings)); /* to warm up */
    TJ_TRY(time_runs(trial, 0.6 * seconds, FEWEST_RUNS, timings));
    return time_kernels(trial, 0.3 * seconds, timings);
}
