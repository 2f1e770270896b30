#include "tune/search.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "tune/records.h"

enum { MOST_CANDIDATES = 24, FINAL_RACES = 3 };
static const double MARGIN = 0.98, RACE_SECONDS = 0.3, FINAL_SECONDS = 1.5;

bool tj_is_record_of(const json_t *record, tj_choice choice)
{
    return !strcmp(tj_json_text(record, "generator"), choice.generator->name)
           && !strcmp(tj_json_text(record, "config"), choice.config);
}

static json_t *record_of(const tj_kernel_kind *k, tj_choice choice)
{
    const json_t *records = json_object_get(k->entry, "candidates");
    for (size_t i = 0; i < json_array_size(records); i++)
        if (tj_is_record_of(json_array_get(records, i), choice))
            return json_array_get(records, i);
    return NULL;
}

static json_t *choice_json(tj_choice choice)
{
    return json_pack("{ss ss}", "generator", choice.generator->name, "config", choice.config);
}

static void record(tj_kernel_kind *k, tj_choice choice, const char *field, json_t *value)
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
static void shortlist(tj_search *s, tj_kernel_kind *k)
{
    double *cost = TJ_NEW(s->arena, double, k->all.count);
    for (int i = 0; i < k->all.count; i++)
        cost[i] = k->all.at[i].cycles + 1;
    tj_choices picks = {0};
    for (int pick = 0, count = 0; count < MOST_CANDIDATES && isfinite(cost[pick]); count++) {
        tj_choice choice = k->all.at[pick];
        if (count && !record_of(k, choice))
            TJ_PUSH(s->arena, picks, k->all.at[pick]);
        cost[pick] = INFINITY;
        for (int i = 0; i < k->all.count; i++) {
            cost[i] *= 1 + 0.25 * pow(likeness(k->all.at[i], choice), 2);
            pick = cost[i] < cost[pick] ? i : pick;
        }
    }
    while (picks.count)
        TJ_PUSH(s->arena, k->untried, picks.at[--picks.count]);
}

static tj_status save(tj_search *s)
{
    tj_status trouble = s->cache ? tj_records_write(s->arena, s->cache, s->used) : TJ_OK;
    if (trouble) {
        tj_module_warn(s->graph->module, "tuning without its cache: %s", trouble->message);
        s->cache = NULL;
    }
    return s->file ? tj_records_write(s->arena, s->file, s->used) : TJ_OK;
}

static void drop(tj_search *s, tj_kernel_kind *k, const char *reason)
{
    tj_module_warn(s->graph->module, "dropped the candidate %s [%s]: %s", k->racing.generator->name,
                   k->racing.config, reason);
    record(k, k->racing, "dropped",
           json_string(tj_format(s->arena, "%.*s", (int)strcspn(reason, "\n"), reason)));
    k->racing.generator = NULL;
}

/* A failure belongs to the last candidate that ran before it; a failed build to them all. */
static void blame(tj_search *s)
{
    const tj_outcome *outcome = s->track.outcome;
    tj_kernel_kind *suspect = NULL;
    for (int i = 0, latest = -1; i < s->kinds.count; i++) {
        tj_kernel_kind *k = s->kinds.at[i];
        for (int n = 0;
             k->racing.generator && outcome->stage == TJ_RACE_ON_VARIANT && n < k->sites.count; n++)
            if (k->sites.at[n] <= outcome->site && k->sites.at[n] > latest)
                latest = k->sites.at[n], suspect = k;
    }
    for (int i = 0; i < s->kinds.count; i++)
        if (s->kinds.at[i]->racing.generator && (!suspect || s->kinds.at[i] == suspect))
            drop(s, s->kinds.at[i], outcome->trouble);
}

static double seconds_of(const tj_kernel_kind *k, tj_choice choice)
{
    const json_t *seconds = json_object_get(record_of(k, choice), "seconds");
    return json_is_number(seconds) && !json_object_get(record_of(k, choice), "dropped")
               ? json_number_value(seconds)
               : INFINITY;
}

static bool is_untimed(const tj_kernel_kind *k)
{
    return k->is_open && isinf(seconds_of(k, k->all.at[0]));
}

/* Races what each kind has in `racing`, again without any that fails. Tells whether a race
 * finished; none is run if it would time nothing new. */
static tj_status race(tj_search *s, double seconds, bool *finished)
{
    for (*finished = false; !*finished;) {
        tj_choice *choices = TJ_NEW(s->arena, tj_choice, s->track.sites.count);
        bool any = false, has_candidate = false;
        for (int i = 0; i < s->kinds.count; i++) {
            const tj_kernel_kind *k = s->kinds.at[i];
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

static tj_lap lap_of(const tj_search *s, const tj_kernel_kind *k)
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
static void record_laps(tj_search *s)
{
    for (int i = 0; i < s->kinds.count; i++) {
        tj_kernel_kind *k = s->kinds.at[i];
        if (!k->is_open)
            continue;
        tj_choice usual = k->all.at[0];
        if (is_untimed(k))
            record(k, usual, "seconds", json_real(lap_of(s, k).seconds));
        if (seconds_of(k, usual) == 0)
            k->untried.count = 0; /* it is in a branch that was not taken */
        else if (k->racing.generator)
            record(k, k->racing, "seconds", json_real(seconds_of(k, usual) * lap_of(s, k).ratio));
    }
}

static tj_status explore(tj_search *s)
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
            tj_kernel_kind *k = s->kinds.at[i];
            k->racing = k->untried.count ? k->untried.at[--k->untried.count] : (tj_choice){0};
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

static tj_choice best_challenger(const tj_kernel_kind *k)
{
    tj_choice best = {0};
    double seconds = MARGIN * seconds_of(k, k->all.at[0]);
    for (int i = 1; i < k->all.count; i++) {
        if (seconds_of(k, k->all.at[i]) < seconds) {
            best = k->all.at[i];
            seconds = seconds_of(k, best);
        }
    }
    return best;
}

static void decide(const tj_search *s, tj_kernel_kind *k, tj_choice choice)
{
    json_object_set_new(k->entry, "choice", choice_json(choice));
    if (k->untried.count)
        json_object_set_new(k->entry, "cut_short_by", json_integer(s->budget));
    else
        json_object_del(k->entry, "cut_short_by");
}

/* A winner may have been lucky, or fast at its neighbours' cost. */
static tj_status confirm(tj_search *s)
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
            tj_kernel_kind *k = s->kinds.at[i];
            is_stable &=
                !k->is_open
                || best_challenger(k).config == (k->racing.generator ? k->racing.config : NULL);
        }
    }
    for (int i = 0; i < s->kinds.count; i++) {
        tj_kernel_kind *k = s->kinds.at[i];
        if (!k->racing.generator || lap_of(s, k).ratio >= MARGIN || lap_of(s, k).worse_ratio >= 1)
            k->racing = (tj_choice){0};
    }
    s->track = (tj_track){s->tuner, s->graph, s->track.sites, .is_whole = true};
    TJ_TRY(race(s, FINAL_SECONDS, &finished));
    bool is_faster = finished && s->track.outcome->laps[s->track.sites.count].worse_ratio < 1;
    for (int i = 0; i < s->kinds.count; i++) {
        tj_kernel_kind *k = s->kinds.at[i];
        if (k->is_open)
            decide(s, k, is_faster && k->racing.generator ? k->racing : k->all.at[0]);
    }
    return save(s);
}

tj_status tj_measure_kinds(tj_search *s)
{
    TJ_TRY(explore(s));
    return confirm(s);
}
