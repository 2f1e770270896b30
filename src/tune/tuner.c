/* Finds the kinds of kernel, reads what is known of them, searches if it is asked to, and applies
 * the choices. */
#include "tune/tuner.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "base/template.h"
#include "ir/binding.h"
#include "tune/records.h"
#include "tune/search.h"

enum { DEFAULT_BUDGET = 120 };

static tj_choices offers_for(const tj_tuner *tuner, const tj_node *kernel)
{
    tj_choices all = tj_choices_for(tuner->generators, kernel);
    if (all.count)
        tj_add_choices(tuner->challengers, kernel, &all);
    return all;
}

/* A search that ran out of time goes on when it is given more. */
static bool is_decided(const tj_search *s, const json_t *entry)
{
    const json_t *budget = json_object_get(entry, "cut_short_by");
    return json_object_get(entry, "choice") && (!budget || json_integer_value(budget) >= s->budget);
}

static void find_kinds(tj_search *s)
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
        tj_kernel_kind **k = (tj_kernel_kind **)tj_table_slot(s->arena, &by_key, key, strlen(key));
        if (!*k) {
            *k = TJ_NEW(s->arena, tj_kernel_kind, 1);
            json_t *known = json_object_get(s->known, key);
            **k = (tj_kernel_kind){known ? known
                                         : tj_json_keep(s->arena, json_pack("{s[]}", "candidates")),
                                   offers_for(s->tuner, kernel)};
            (*k)->is_open = (*k)->all.count && !is_decided(s, (*k)->entry);
            if ((*k)->all.count)
                json_object_set(s->used, key, (*k)->entry);
            TJ_PUSH(s->arena, s->kinds, *k);
        }
        TJ_PUSH(s->arena, (*k)->sites, i);
    }
}

/* Only what a generator offers is ever applied, whatever a file says. */
static tj_choice chosen(const tj_kernel_kind *k)
{
    const json_t *choice = json_object_get(k->entry, "choice");
    for (int i = 0; choice && i < k->all.count; i++)
        if (tj_is_record_of(choice, k->all.at[i]))
            return k->all.at[i];
    return (tj_choice){0};
}

static tj_status apply_choices(tj_search *s, bool *has_split)
{
    for (int i = 0; i < s->kinds.count; i++) {
        const tj_kernel_kind *k = s->kinds.at[i];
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
            tj_choice applied = choice.generator ? choice : k->all.at[0];
            if (tried && (choice.generator || !tj_note(kernel, "candidates")))
                tj_annotate(kernel, TJ_TEXT("candidates", tried));
            TJ_TRY(applied.generator->apply(applied.generator, &b, kernel, applied.config));
            *has_split |= !kernel->graph;
        }
    }
    return TJ_OK;
}

/* Another processor's results say nothing of this one, so a search does not start from them. */
static tj_status resume_from_file(tj_search *s)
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

static tj_status read_records(tj_search *s, bool measures)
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

static int count_missing(const tj_search *s)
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
    tj_search s = {tuner,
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
        TJ_TRY(measures ? tj_measure_kinds(&s) : TJ_OK);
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
