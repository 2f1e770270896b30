/* Timing a model: whole runs first, and then observed runs for its kernels. */
#include <math.h>

#include "base/clock.h"
#include "driver/device.h"
#include "driver/error.h"
#include "driver/trial.h"

enum { FEWEST_RUNS = 5, MOST_RUNS = 1 << 20, MOST_OBSERVED_RUNS = 200 };

double tj_percentile(const tj_timings *timings, double percent)
{
    return timings->runs[tj_max(1, (int64_t)ceil(timings->run_count * percent / 100)) - 1];
}

static tj_status time_runs(const tj_trial *t, double seconds, int fewest, tj_timings *timings)
{
    int count = 0;
    for (double began = tj_now();
         count < MOST_RUNS && (count < fewest || tj_now() - began < seconds); count++) {
        double start = tj_now();
        trijet_error *error = trijet_run(t->model, t->inputs, t->outputs);
        timings->runs[count] = tj_now() - start;
        TJ_TRY(tj_status_of(t->arena, error));
    }
    timings->run_count = count;
    tj_sort_numbers(timings->runs, count);
    return TJ_OK;
}

typedef struct {
    double (*laps)[MOST_OBSERVED_RUNS]; /* by kernel and run */
    int kernel_count, run;
    double *launches; /* by kernel, in all runs */
    double last;
} stopwatch;

/* A kernel inside a loop is seen many times in one run. */
static void take_lap(void *context, int kernel, const void *result)
{
    (void)result;
    stopwatch *watch = context;
    double now = tj_now();
    if (kernel >= 0 && kernel < watch->kernel_count) {
        watch->laps[kernel][watch->run] += now - watch->last;
        watch->launches[kernel]++;
    }
    watch->last = now;
}

/* A GPU has its own clock, as the host's is too coarse for its kernels. */
static trijet_error *take_laps(const tj_trial *t, stopwatch *watch)
{
    if (!t->model->device)
        return tj_run_observed(t->model, t->inputs, t->outputs, take_lap, watch);
    double *seconds = TJ_NEW(t->arena, double, watch->kernel_count + 1);
    trijet_error *error = tj_time_on_device(t->model, t->inputs, t->outputs, seconds);
    for (int i = 0; i < watch->kernel_count; i++)
        watch->laps[i][watch->run] = seconds[i];
    return error;
}

static tj_status time_kernels(const tj_trial *t, double seconds, tj_timings *timings)
{
    int count = (int)json_array_size(json_object_get(t->model->folder.manifest, "kernels"));
    stopwatch watch = {tj_alloc(t->arena, (size_t)count * sizeof *watch.laps), count,
                       .launches = TJ_NEW(t->arena, double, count)};
    for (double began = tj_now();
         watch.run < MOST_OBSERVED_RUNS && (watch.run < 3 || tj_now() - began < seconds);
         watch.run++) {
        watch.last = tj_now();
        TJ_TRY(tj_status_of(t->arena, take_laps(t, &watch)));
    }
    timings->kernels = TJ_NEW(t->arena, double, count);
    for (int i = 0; i < count; i++) {
        tj_sort_numbers(watch.laps[i], watch.run);
        timings->kernels[i] = watch.laps[i][watch.run / 2];
        watch.launches[i] /= watch.run;
    }
    timings->launches = t->model->device ? NULL : watch.launches;
    return TJ_OK;
}

tj_status tj_trial_time(const tj_trial *trial, double seconds, tj_timings *timings)
{
    *timings = (tj_timings){.runs = TJ_NEW(trial->arena, double, MOST_RUNS)};
    TJ_TRY(time_runs(trial, 0.1 * seconds, 1, timings)); /* to warm up */
    TJ_TRY(time_runs(trial, 0.6 * seconds, FEWEST_RUNS, timings));
    return time_kernels(trial, 0.3 * seconds, timings);
}
