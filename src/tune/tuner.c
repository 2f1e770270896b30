/* Equal kernels are tuned together, as one kind. Every race tries the next candidate of each kind.
 * The best ones then race again, and must win once more, alone and as a whole model. */
#include "tune/tuner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "base/template.h"
#include "ir/binding.h"
#include "tune/race.h"
#include "tune/records.h"

enum { MOST_CANDIDATES = 24, DEFAULT_BUDGET = 120, FINAL_RACES = 3 };
static const double MARGIN = 0.98, RACE_SECONDS = 0.3, FINAL_SECONDS = 1.5;

typedef struct {
    tj_choice choice;
    double cycles;
} candidate;
typedef TJ_VEC(candidate) candidates;

typedef struct {
    json_t *entry;      /* of the records */
    candidates all;     /* that generators offer; the default is first */
    candidates untried; /* the next one last */
    tj_choice racing;
    bool is_open; /* its choice is still to be made */
    TJ_VEC(int) sites;
} kind;

typedef struct {
    const tj_tuner *tuner;
    tj_graph *graph;
    tj_arena *arena;
    json_t *known, *used; /* entries by key: all that were read, and this model's */
    const char *file, *cache;
    int64_t budget; /* in seconds */
    double deadline;
    TJ_VEC(kind *) kinds;
    tj_track track;
} session;

static void add_offers(session *s, const tj_generator *const *generators, const tj_node *kernel,
                       candidates *all)
{
    for (; generators && *generators; generators++) {
        tj_configs configs = tj_ranked_configs(*generators, kernel);
        for (int i = 0; i < configs.count; i++)
            TJ_PUSH(s->arena, *all,
                    (candidate){{*generators, configs.at[i].text}, configs.at[i].cycles});
    }
}

static candidates offers_for(session *s, const tj_node *kernel)
{
    candidates all = {0};
    add_offers(s, s->tuner->generators, kernel, &all);
    int best = 0;
    for (int i = 1; i < all.count; i++)
        best = all.at[i].cycles < all.at[best].cycles ? i : best;
    if (all.count) {
        candidate first = all.at[0];
        all.at[0] = all.at[best];
        all.at[best] = first;
        add_offers(s, s->tuner->challengers, kernel, &all);
    }
    return all;
}

static bool is_record_of(const json_t *record, tj_choice choice)
{
    return !strcmp(tj_json_text(record, "generator"), choice.generator->name)
           && !strcmp(tj_json_text(record, "config"), choice.config);
}

static json_t *record_of(const kind *k, tj_choice choice)
{
    const json_t *records = json_object_get(k->entry, "candidates");
    for (size_t i = 0; i < json_array_size(records); i++)
        if (is_record_of(json_array_get(records, i), choice))
            return json_array_get(records, i);
    return NULL;
}

static json_t *choice_json(tj_choice choice)
{
    return json_pack("{ss ss}", "generator", choice.generator->name, "config", choice.config);
}

static void record(kind *k, tj_choice choice, const char *field, json_t *value)
{
    if (!record_of(k, choice))
        json_array_append_new(json_object_get(k->entry, "candidates"), choice_json(choice));
    json_object_set_new(record_of(k, choice), field, value);
}

/* The share of one config's words that the other has too. */
static double likeness(tj_choice a, tj_choice b)
{
    int words = 0, shared = 0;
    for (const char *word = a.config; a.generator == b.generator && *word; words++) {
        size_t length = strcspn(word, " ");
        const char *found = memmem(b.config, strlen(b.config), word, length);
        shared += found && (found[length] == ' ' || !found[length]);
        word += length + (word[length] == ' ');
    }
    return a.generator == b.generator ? (1.0 + shared) / (1.0 + words) : 0;
}

/* The cheapest by the cost model, but each pick makes its like seem dearer, for variety. */
static void shortlist(session *s, kind *k)
{
    double *cost = TJ_NEW(s->arena, double, k->all.count);
    for (int i = 0; i < k->all.count; i++)
        cost[i] = k->all.at[i].cycles + 1;
    candidates picks = {0};
    for (int pick = 0, count = 0; count < MOST_CANDIDATES && isfinite(cost[pick]); count++) {
        tj_choice choice = k->all.at[pick].choice;
        if (count && !record_of(k, choice))
            TJ_PUSH(s->arena, picks, k->all.at[pick]);
        cost[pick] = INFINITY;
        for (int i = 0; i < k->all.count; i++) {
            cost[i] *= 1 + 0.25 * pow(likeness(k->all.at[i].choice, choice), 2);
            pick = cost[i] < cost[pick] ? i : pick;
        }
    }
    while (picks.count)
        TJ_PUSH(s->arena, k->untried, picks.at[--picks.count]);
}

/* A search that ran out of time goes on when it is given more. */
static bool is_decided(const session *s, const json_t *entry)
{
    const json_t *budget = json_object_get(entry, "cut_short_by");
    return json_object_get(entry, "choice") && (!budget || json_integer_value(budget) >= s->budget);
}

static void find_kinds(session *s)
{
    tj_table by_key = {0};
    s->kinds.count = 0;
    s->track = (tj_track){s->tuner, s->graph, tj_kernels_of(s->graph)};
    for (int i = 0; i < s->track.sites.count; i++) {
        const tj_node *kernel = s->track.sites.at[i];
        if (tj_note(kernel, "generator"))
            continue;
        const char *key = tj_kernel_key(kernel, s->tuner->machine);
        key = tj_note(kernel, "split_by") ? tj_format(s->arena, "%s-part", key) : key;
        kind **k = (kind **)tj_table_slot(s->arena, &by_key, key, strlen(key));
        if (!*k) {
            *k = TJ_NEW(s->arena, kind, 1);
            json_t *known = json_object_get(s->known, key);
            **k = (kind){known ? known : tj_json_keep(s->arena, json_pack("{s[]}", "candidates")),
                         offers_for(s, kernel)};
            (*k)->is_open = (*k)->all.count && !is_decided(s, (*k)->entry);
            if ((*k)->all.count)
                json_object_set(s->used, key, (*k)->entry);
            TJ_PUSH(s->arena, s->kinds, *k);
        }
        TJ_PUSH(s->arena, (*k)->sites, i);
    }
}

static tj_status save(session *s)
{
    tj_status trouble = s->cache ? tj_records_write(s->arena, s->cache, s->used) : TJ_OK;
    if (trouble) {
        tj_module_warn(s->graph->module, "tuning without its cache: %s", trouble->message);
        s->cache = NULL;
    }
    return s->file ? tj_records_write(s->arena, s->file, s->used) : TJ_OK;
}

static void drop(session *s, kind *k, const char *reason)
{
    tj_module_warn(s->graph->module, "dropped the candidate %s [%s]: %s", k->racing.generator->name,
                   k->racing.config, reason);
    record(k, k->racing, "dropped",
           json_string(tj_format(s->arena, "%.*s", (int)strcspn(reason, "\n"), reason)));
    k->racing.generator = NULL;
}

/* A failure belongs to the last candidate that ran before it; a failed build to them all. */
static void blame(session *s)
{
    const tj_outcome *outcome = s->track.outcome;
    kind *suspect = NULL;
    for (int i = 0, latest = -1; i < s->kinds.count; i++) {
        kind *k = s->kinds.at[i];
        for (int n = 0;
             k->racing.generator && outcome->stage == TJ_RACE_ON_VARIANT && n < k->sites.count; n++)
            if (k->sites.at[n] <= outcome->site && k->sites.at[n] > latest)
                latest = k->sites.at[n], suspect = k;
    }
    for (int i = 0; i < s->kinds.count; i++)
        if (s->kinds.at[i]->racing.generator && (!suspect || s->kinds.at[i] == suspect))
            drop(s, s->kinds.at[i], outcome->trouble);
}

static double seconds_of(const kind *k, tj_choice choice)
{
    const json_t *seconds = json_object_get(record_of(k, choice), "seconds");
    return json_is_number(seconds) && !json_object_get(record_of(k, choice), "dropped")
               ? json_number_value(seconds)
               : INFINITY;
}

static bool is_untimed(const kind *k)
{
    return k->is_open && isinf(seconds_of(k, k->all.at[0].choice));
}

/* Races what each kind has in `racing`, again without any that fails. Tells whether a race
 * finished; none is run if it would time nothing new. */
static tj_status race(session *s, double seconds, bool *finished)
{
    for (*finished = false; !*finished;) {
        tj_choice *choices = TJ_NEW(s->arena, tj_choice, s->track.sites.count);
        bool any = false, has_candidate = false;
        for (int i = 0; i < s->kinds.count; i++) {
            const kind *k = s->kinds.at[i];
            has_candidate |= k->racing.generator != NULL;
            any |= has_candidate || is_untimed(k);
            for (int n = 0; n < k->sites.count; n++)
                choices[k->sites.at[n]] = k->racing;
        }
        if (!any)
            return TJ_OK;
        TJ_TRY(s->track.folder ? TJ_OK : tj_track_open(&s->track));
        TJ_TRY(tj_race(&s->track, choices, seconds));
        *finished = s->track.outcome->stage == TJ_RACE_FINISHED;
        if (s->track.outcome->stage == TJ_RACE_ON_DEFAULT || (!*finished && !has_candidate))
            return tj_fail(s->arena, "the model cannot be measured here, on seeded inputs: %s",
                           s->track.outcome->trouble);
        if (!*finished)
            blame(s);
    }
    return TJ_OK;
}

static tj_lap lap_of(const session *s, const kind *k)
{
    tj_lap sum = {0};
    for (int n = 0; n < k->sites.count; n++) {
        tj_lap lap = s->track.outcome->laps[k->sites.at[n]];
        sum = (tj_lap){sum.seconds + lap.seconds, sum.ratio + lap.ratio * lap.seconds,
                       sum.worse_ratio + lap.worse_ratio * lap.seconds};
    }
    return sum.seconds > 0 ? (tj_lap){sum.seconds / k->sites.count, sum.ratio / sum.seconds,
                                      sum.worse_ratio / sum.seconds}
                           : (tj_lap){0, 1, 1};
}

/* Times are kept relative to the default's first, so that a machine's drift cancels. */
static void record_laps(session *s)
{
    for (int i = 0; i < s->kinds.count; i++) {
        kind *k = s->kinds.at[i];
        if (!k->is_open)
            continue;
        tj_choice usual = k->all.at[0].choice;
        if (is_untimed(k))
            record(k, usual, "seconds", json_real(lap_of(s, k).seconds));
        if (seconds_of(k, usual) == 0)
            k->untried.count = 0; /* it is in a branch that was not taken */
        else if (k->racing.generator)
            record(k, k->racing, "seconds", json_real(seconds_of(k, usual) * lap_of(s, k).ratio));
    }
}

static tj_status explore(session *s)
{
    int most = 0;
    for (int i = 0; i < s->kinds.count; i++) {
        if (s->kinds.at[i]->is_open)
            shortlist(s, s->kinds.at[i]);
        most = (int)tj_max(most, s->kinds.at[i]->untried.count);
    }
    double length = 0;
    for (int round = 0; round < most && tj_now() + (3 + FINAL_RACES) * length < s->deadline;
         round++) {
        tj_module_report(s->graph->module, "tuning", round, most);
        for (int i = 0; i < s->kinds.count; i++) {
            kind *k = s->kinds.at[i];
            k->racing =
                k->untried.count ? k->untried.at[--k->untried.count].choice : (tj_choice){0};
        }
        /* The default model is built once, so that is no part of a race's length. */
        TJ_TRY(s->track.folder ? TJ_OK : tj_track_open(&s->track));
        double start = tj_now();
        bool finished;
        TJ_TRY(race(s, RACE_SECONDS, &finished));
        length = tj_now() - start;
        if (finished)
            record_laps(s);
        TJ_TRY(save(s));
    }
    tj_module_report(s->graph->module, "tuning", most, most);
    return TJ_OK;
}

static tj_choice best_challenger(const kind *k)
{
    tj_choice best = {0};
    double seconds = MARGIN * seconds_of(k, k->all.at[0].choice);
    for (int i = 1; i < k->all.count; i++) {
        if (seconds_of(k, k->all.at[i].choice) < seconds) {
            best = k->all.at[i].choice;
            seconds = seconds_of(k, best);
        }
    }
    return best;
}

static void decide(const session *s, kind *k, tj_choice choice)
{
    json_object_set_new(k->entry, "choice", choice_json(choice));
    if (k->untried.count)
        json_object_set_new(k->entry, "cut_short_by", json_integer(s->budget));
    else
        json_object_del(k->entry, "cut_short_by");
}

/* A winner may have been lucky, or fast at its neighbours' cost. */
static tj_status confirm(session *s)
{
    bool finished, is_stable = false;
    for (int round = 0; round < FINAL_RACES && !is_stable; round++) {
        for (int i = 0; i < s->kinds.count; i++)
            s->kinds.at[i]->racing =
                s->kinds.at[i]->is_open ? best_challenger(s->kinds.at[i]) : (tj_choice){0};
        TJ_TRY(race(s, FINAL_SECONDS, &finished));
        if (finished)
            record_laps(s);
        is_stable = true;
        for (int i = 0; i < s->kinds.count; i++) {
            kind *k = s->kinds.at[i];
            is_stable &=
                !k->is_open
                || best_challenger(k).config == (k->racing.generator ? k->racing.config : NULL);
        }
    }
    for (int i = 0; i < s->kinds.count; i++) {
        kind *k = s->kinds.at[i];
        if (!k->racing.generator || lap_of(s, k).ratio >= MARGIN || lap_of(s, k).worse_ratio >= 1)
            k->racing = (tj_choice){0};
    }
    s->track = (tj_track){s->tuner, s->graph, s->track.sites, .is_whole = true};
    TJ_TRY(race(s, FINAL_SECONDS, &finished));
    bool is_faster = finished && s->track.outcome->laps[s->track.sites.count].worse_ratio < 1;
    for (int i = 0; i < s->kinds.count; i++) {
        kind *k = s->kinds.at[i];
        if (k->is_open)
            decide(s, k, is_faster && k->racing.generator ? k->racing : k->all.at[0].choice);
    }
    return save(s);
}

/* Only what a generator offers is ever applied, whatever a file says. */
static tj_choice chosen(const kind *k)
{
    const json_t *choice = json_object_get(k->entry, "choice");
    for (int i = 0; choice && i < k->all.count; i++)
        if (is_record_of(choice, k->all.at[i].choice))
            return k->all.at[i].choice;
    return (tj_choice){0};
}

static tj_status apply_choices(session *s, bool *has_split)
{
    for (int i = 0; i < s->kinds.count; i++) {
        const kind *k = s->kinds.at[i];
        tj_choice choice = chosen(k);
        if (!choice.generator && json_object_get(k->entry, "choice"))
            tj_module_warn(
                s->graph->module, "this version does not offer the tuned config %s",
                tj_quoted(s->arena, tj_json_text(json_object_get(k->entry, "choice"), "config")));
        char *tried = json_dumps(json_object_get(k->entry, "candidates"), JSON_REAL_PRECISION(4));
        tj_defer(s->arena, free, tried);
        for (int n = 0; n < k->sites.count && k->all.count; n++) {
            tj_node *kernel = s->track.sites.at[k->sites.at[n]];
            tj_builder b = tj_builder_at(kernel);
            tj_choice applied = choice.generator ? choice : k->all.at[0].choice;
            if (tried && (choice.generator || !tj_note(kernel, "candidates")))
                tj_annotate(kernel, TJ_TEXT("candidates", tried));
            TJ_TRY(applied.generator->apply(applied.generator, &b, kernel, applied.config));
            *has_split |= !kernel->graph;
        }
    }
    return TJ_OK;
}

/* Another processor's results say nothing of this one, so a search does not start from them. */
static tj_status resume_from_file(session *s)
{
    json_t *entries = tj_json_keep(s->arena, json_object());
    const char *device;
    TJ_TRY(tj_records_read(s->arena, s->file, entries, &device));
    if (device && !strcmp(device, tj_device_name(s->arena)))
        json_object_update(s->known, entries);
    else
        tj_module_warn(s->graph->module, "%s was tuned on another processor; measuring again",
                       s->file);
    return TJ_OK;
}

static tj_status read_records(session *s, bool measures)
{
    if (!measures)
        return tj_records_read(s->arena, s->file, s->known, NULL);
    const tj_attr *folder = tj_setting(s->graph->module, "tuning_cache");
    if (folder) {
        const char *device = tj_format(s->arena, "%s %s", tj_build_id, tj_device_name(s->arena));
        s->cache = tj_format(s->arena, "%s/%s.tuning", folder->text,
                             tj_digest(s->arena, tj_bytes_of(device)));
        tj_records_read(s->arena, s->cache, s->known, NULL); /* a damaged one is made anew */
    }
    return s->file && access(s->file, F_OK) == 0 ? resume_from_file(s) : TJ_OK;
}

static int count_missing(const session *s)
{
    int missing = 0;
    for (int i = 0; i < s->kinds.count; i++)
        missing +=
            s->kinds.at[i]->all.count > 1 && !json_object_get(s->kinds.at[i]->entry, "choice");
    return missing;
}

static bool finds_sizes(const tj_graph *graph)
{
    tj_nodes nodes = tj_all_nodes(graph);
    for (int i = 0; i < nodes.count; i++)
        if (tj_bound_symbol(nodes.at[i]))
            return true;
    return false;
}

tj_status tj_tune(const tj_tuner *tuner, tj_graph *graph)
{
    tj_module *module = graph->module;
    const tj_attr *file = tj_setting(module, "tuning"),
                  *budget = tj_setting(module, "tune_seconds");
    bool measures = tj_setting(module, "tune") && tj_setting(module, "tune")->i;
    if (!measures && !file)
        return TJ_OK;
    if (finds_sizes(graph)) { /* random inputs would not give typical ones */
        tj_module_warn(module, "a model with sizes that depend on data is not tuned");
        return TJ_OK;
    }
    session s = {tuner,
                 graph,
                 module->arena,
                 tj_json_keep(module->arena, json_object()),
                 tj_json_keep(module->arena, json_object()),
                 file ? file->text : NULL};
    s.budget = budget ? budget->i : DEFAULT_BUDGET;
    s.deadline = tj_now() + (double)s.budget;
    int missing = 0;
    TJ_TRY(read_records(&s, measures));
    for (bool has_split = true; has_split;) {
        has_split = false;
        find_kinds(&s);
        if (measures) {
            TJ_TRY(explore(&s));
            TJ_TRY(confirm(&s));
        }
        missing += count_missing(&s);
        TJ_TRY(apply_choices(&s, &has_split));
        TJ_TRY(tj_sort(graph));
    }
    if (missing)
        tj_module_warn(module,
                       "%s has no result for %d kernels, which keep their defaults; was it made "
                       "for this model, --cpu and --threads, and did its search finish?",
                       s.file, missing);
    return TJ_OK;
}
