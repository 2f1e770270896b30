#include "tune/race.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "codegen/cc.h"
#include "codegen/library.h"
#include "cpu/rt-entry.h"
#include "ir/compare.h"

enum { LEAST_TURNS = 9, MOST_TURNS = 101, DEFAULT = 0, VARIANT = 1 };
static const double WARM_UP = 2e-3, TURN = 4e-3; /* seconds, at the least */

typedef struct {
    const rt_entry *entry;
    const rt_device_entry *device; /* of a GPU, else null */
    rt_workspace *workspace;
    int *site_of;                   /* by kernel */
    bool *gives_result;             /* it is the last kernel of its site */
    int kernel_count, launch_count; /* at most so many, if kernels are merged */
    tj_tensor *results;             /* by site, the last that each gave; then the model's outputs */
    void **outputs;
    double *seconds, clock;
    tj_outcome *outcome;
} runner;

/* A race, as its child process sees it. */
typedef struct {
    const tj_track *track;
    tj_arena *arena;
    const tj_choice *choices;
    double seconds;
    const int64_t *symbols; /* by number */
    int64_t *sizes;         /* the same, in the manifest's order */
    const void **inputs;
    runner runners[2];
} race;

static const char *folder_of(const race *r, int which)
{
    return tj_path(r->arena, r->track->folder, which == DEFAULT ? "default" : "variant");
}

static tj_status build(race *r, int which, tj_product_files *product)
{
    const tj_track *track = r->track;
    for (int i = 0; i < track->sites.count; i++) {
        tj_node *site = track->sites.at[i];
        tj_builder b = tj_builder_at(site);
        tj_annotate(site, TJ_INT("site", i));
        if (r->choices && r->choices[i].generator)
            TJ_TRY(r->choices[i].generator->apply(r->choices[i].generator, &b, site,
                                                  r->choices[i].config));
    }
    TJ_TRY(tj_apply_defaults(track->tuner->generators, track->graph));
    if (!track->is_whole)
        tj_put_attr(r->arena, &track->graph->module->settings, TJ_INT("apart", 1));
    TJ_TRY(track->tuner->write(track->graph, product));
    TJ_TRY(tj_make_folder(r->arena, folder_of(r, which), 0700));
    return tj_cc_build(r->arena, product, folder_of(r, which), NULL);
}

static tj_status allocate(race *r, const tj_value *like, tj_tensor *tensor)
{
    *tensor = (tj_tensor){.elem = like->type.elem,
                          .rank = 1,
                          .dims = {tj_max(tj_evaluate(tj_count(like), r->symbols), 0)}};
    TJ_TRY(tj_tensor_allocate(r->arena, tensor));
    memset(tensor->blob->data, 0, tensor->blob->size);
    return TJ_OK;
}

static tj_status make_inputs(race *r, const json_t *manifest)
{
    const tj_graph *graph = r->track->graph;
    const json_t *names = json_object_get(manifest, "symbols");
    r->sizes = TJ_NEW(r->arena, int64_t, json_array_size(names));
    for (size_t i = 0; i < json_array_size(names); i++)
        r->sizes[i] =
            r->symbols[tj_symbol(&graph->module->exprs, json_string_value(json_array_get(names, i)))
                           ->number];
    r->inputs = TJ_NEW(r->arena, const void *, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        tj_tensor tensor;
        TJ_TRY(allocate(r, graph->inputs.at[i], &tensor));
        tj_fill_randomly(&tensor, (uint64_t)i);
        r->inputs[i] = tensor.blob->data;
    }
    return TJ_OK;
}

static tj_status load(race *r, int which, const json_t *manifest)
{
    const tj_track *track = r->track;
    const tj_node *output = track->graph->output;
    runner *run = &r->runners[which];
    tj_library library = {
        .path = tj_path(r->arena, folder_of(r, which), tj_json_text(manifest, "library"))};
    TJ_TRY(tj_read_file(r->arena, library.path, &library.contents));
    TJ_TRY(
        tj_library_load(r->arena, &library, tj_json_text(manifest, "entry"), (void **)&run->entry));
    if (tj_json_text(manifest, "device_entry"))
        TJ_TRY(tj_library_symbol(r->arena, run->entry, tj_json_text(manifest, "device_entry"),
                                 (void **)&run->device));
    run->launch_count = (int)json_array_size(json_object_get(manifest, "kernels"));
    rt_model *model;
    int code =
        run->entry->load(tj_path(r->arena, folder_of(r, which), tj_json_text(manifest, "weights")),
                         &trijet_pool_1, &model);
    if (code || (code = run->entry->workspace_new(model, &run->workspace)))
        return tj_fail(r->arena, "%s", run->entry->message(code));
    tj_nodes kernels = which == DEFAULT ? track->sites : tj_kernels_of(track->graph);
    run->outcome = track->outcome;
    run->kernel_count = kernels.count;
    run->site_of = TJ_NEW(r->arena, int, kernels.count);
    for (int i = 0; i < kernels.count; i++)
        run->site_of[i] = (int)tj_note(kernels.at[i], "site")->i;
    run->results = TJ_NEW(r->arena, tj_tensor, track->sites.count + output->input_count);
    run->outputs = TJ_NEW(r->arena, void *, output->input_count);
    run->gives_result = TJ_NEW(r->arena, bool, kernels.count);
    for (int i = 0; i < kernels.count; i++)
        run->gives_result[i] = i + 1 == kernels.count || run->site_of[i + 1] != run->site_of[i];
    for (int i = 0; i < track->sites.count + output->input_count; i++) {
        int number = i - track->sites.count;
        TJ_TRY(allocate(r, number < 0 ? track->sites.at[i]->out : output->in[number],
                        &run->results[i]));
        if (number >= 0)
            run->outputs[number] = run->results[i].blob->data;
    }
    return TJ_OK;
}

static void keep_result(void *context, int kernel, const void *result)
{
    const runner *run = context;
    const tj_blob *copy = run->results[run->site_of[kernel]].blob;
    if (run->gives_result[kernel])
        memcpy(copy->data, result, copy->size);
    run->outcome->site = run->site_of[kernel + (kernel + 1 < run->kernel_count)];
}

static void read_clock(void *context, int kernel, const void *result)
{
    (void)result;
    runner *run = context;
    double now = tj_now();
    run->seconds[run->site_of[kernel]] += now - run->clock;
    run->clock = now;
}

/* Runs at least once, and for at least so long. Returns how often. */
static int run_for(race *r, runner *run, rt_observer observer, double seconds, int *code)
{
    run->entry->observe(run->workspace, r->track->is_whole ? NULL : observer, run);
    int count = 0;
    for (double start = run->clock = tj_now(); !count || (run->clock = tj_now()) - start < seconds;
         count++)
        *code = run->entry->run(run->workspace, r->sizes, r->inputs, run->outputs);
    return count;
}

static tj_status compare(race *r)
{
    tj_outcome *outcome = r->track->outcome;
    for (int which = DEFAULT, code = 0; which <= VARIANT; which++) {
        double start = tj_now();
        outcome->stage = which == DEFAULT ? TJ_RACE_ON_DEFAULT : TJ_RACE_ON_VARIANT;
        outcome->site = r->track->is_whole ? -1 : 0;
        run_for(r, &r->runners[which], keep_result, 0, &code);
        if (code)
            return tj_fail(r->arena, "%s", r->runners[which].entry->message(code));
        alarm(which == DEFAULT ? 2 + (unsigned)(50 * (tj_now() - start)) : 0);
    }
    for (int i = 0; i < r->track->sites.count + r->track->graph->output->input_count; i++) {
        tj_difference difference = tj_compare(&r->runners[DEFAULT].results[i],
                                              r->runners[VARIANT].results[i].blob->data, NULL);
        difference = tj_at_precision(difference, tj_setting(r->track->graph->module, "precision"));
        outcome->site = i < r->track->sites.count ? i : -1;
        if (!(difference.error <= difference.limit))
            return tj_fail(r->arena, "it disagrees with the default by %.2g", difference.error);
    }
    return TJ_OK;
}

/* By the card's own clock.  */
static double *take_turn_on_device(race *r, runner *run, int sites)
{
    double *own = TJ_NEW(r->arena, double, run->launch_count + 1);
    run->entry->observe(run->workspace, NULL, NULL);
    if (run->device->time(run->workspace, r->sizes, r->inputs, run->outputs, own))
        abort(); /* which the parent reports */
    for (int i = 0; i < run->launch_count && !r->track->is_whole; i++)
        run->seconds[run->site_of[i]] += own[i];
    run->seconds[sites] = own[run->launch_count];
    return run->seconds;
}

/* Seconds for each site in one run, and then for the whole. */
static double *take_turn(race *r, runner *run, int sites)
{
    int code;
    run->seconds = TJ_NEW(r->arena, double, sites + 1);
    if (run->device)
        return take_turn_on_device(r, run, sites);
    run_for(r, run, NULL, WARM_UP, &code);
    double start = tj_now();
    int count = run_for(r, run, read_clock, TURN, &code);
    run->seconds[sites] = tj_now() - start;
    for (int i = 0; i <= sites; i++)
        run->seconds[i] /= count;
    return run->seconds;
}

static void time_in_turns(race *r)
{
    int sites = r->track->sites.count, turns = 0;
    double *seconds[MOST_TURNS][2], own[MOST_TURNS], ratios[MOST_TURNS];
    for (double start = tj_now();
         turns < LEAST_TURNS || (turns < MOST_TURNS && tj_now() - start < r->seconds); turns++) {
        double begun = tj_now();
        seconds[turns][DEFAULT] = take_turn(r, &r->runners[DEFAULT], sites);
        alarm(2 + (unsigned)(50 * (tj_now() - begun)));
        seconds[turns][VARIANT] = take_turn(r, &r->runners[VARIANT], sites);
    }
    for (int i = 0; i <= sites; i++) {
        for (int turn = 0; turn < turns; turn++) {
            own[turn] = seconds[turn][DEFAULT][i];
            ratios[turn] = own[turn] > 0 ? seconds[turn][VARIANT][i] / own[turn] : 1;
        }
        tj_sort_numbers(own, turns);
        tj_sort_numbers(ratios, turns);
        r->track->outcome->laps[i] =
            (tj_lap){own[turns / 2], ratios[turns / 2], ratios[turns * 3 / 4]};
    }
}

static tj_status run_race(void *argument)
{
    race *r = argument;
    tj_product_files product;
    TJ_TRY(build(r, r->choices ? VARIANT : DEFAULT, &product));
    if (r->choices) {
        r->track->outcome->stage = TJ_RACE_ON_DEFAULT;
        TJ_TRY(make_inputs(r, product.manifest));
        TJ_TRY(load(r, DEFAULT, product.manifest));
        TJ_TRY(load(r, VARIANT, product.manifest));
        TJ_TRY(compare(r));
        time_in_turns(r);
    }
    r->track->outcome->stage = TJ_RACE_FINISHED;
    return TJ_OK;
}

/* The child has the host program's signal handlers, and must not run them. */
static _Noreturn void be_child(race *r)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    r->track->graph->module->log = NULL;
    tj_status status = tj_guard(r->arena, run_race, r);
    if (status)
        snprintf(r->track->outcome->trouble, sizeof r->track->outcome->trouble, "%s",
                 status->message);
    _exit(0);
}

static tj_status interrupted(tj_arena *arena)
{
    return tj_fail(arena, "tuning was interrupted; what was measured is kept");
}

tj_status tj_race(tj_track *track, const tj_choice *choices, double seconds)
{
    race r = {track, track->graph->module->arena, choices, seconds,
              track->graph->module->exprs.typical};
    tj_outcome *outcome = memset(track->outcome, 0, sizeof *outcome);
    const tj_listener *listener = track->graph->module->listener;
    if (listener && listener->should_stop && listener->should_stop(listener->context))
        return interrupted(r.arena);
    pid_t child = fork();
    if (child < 0)
        return tj_system_failure(r.arena, "starting", "a process to measure in");
    if (child == 0)
        be_child(&r);
    int ending = 0;
    while (waitpid(child, &ending, 0) < 0 && errno == EINTR)
        continue;
    tj_remove_tree(folder_of(&r, VARIANT));
    int number = WIFSIGNALED(ending) ? WTERMSIG(ending) : 0;
    if (number == SIGINT || number == SIGTERM || number == SIGKILL || number == SIGHUP)
        return interrupted(r.arena);
    if (outcome->stage != TJ_RACE_FINISHED && !*outcome->trouble)
        snprintf(outcome->trouble, sizeof outcome->trouble,
                 number == SIGALRM ? "it hangs" : "it crashes (%s)",
                 number ? strsignal(number) : "exit");
    return TJ_OK;
}

static size_t outcome_size(const tj_track *track)
{
    return sizeof(tj_outcome) + ((size_t)track->sites.count + 1) * sizeof(tj_lap);
}

static void unmap_outcome(void *track)
{
    munmap(((tj_track *)track)->outcome, outcome_size(track));
}

tj_status tj_track_open(tj_track *track)
{
    tj_arena *arena = track->graph->module->arena;
    /* The cache sweeps up what a killed compiler leaves in it. */
    const tj_attr *cache = tj_setting(track->graph->module, "tuning_cache");
    TJ_TRY(tj_temporary_folder(arena, cache ? cache->text : NULL, &track->folder));
    track->outcome =
        mmap(NULL, outcome_size(track), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (track->outcome == MAP_FAILED)
        return tj_fail(arena, "out of memory");
    tj_defer(arena, unmap_outcome, tj_copy(arena, track, sizeof *track));
    TJ_TRY(tj_race(track, NULL, 0));
    return *track->outcome->trouble ? tj_fail(arena, "%s", track->outcome->trouble) : TJ_OK;
}
