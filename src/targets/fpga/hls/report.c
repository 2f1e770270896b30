/* The vendors' reports as JSON, under hls4ml's keys. What a report lacks is left out. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/json.h"
#include "targets/fpga/hls/folder.h"

/* The pieces of a text between separators, trimmed; empty ones are dropped. */
static tj_strings split(tj_arena *arena, const char *text, const char *separators)
{
    tj_strings pieces = {0};
    while (text && *text) {
        size_t whole = strcspn(text, separators), start = strspn(text, " \t\r"), end = whole;
        while (end > start && isspace((unsigned char)text[end - 1]))
            end--;
        if (end > start)
            TJ_PUSH(arena, pieces, (const char *)tj_copy(arena, text + start, end - start));
        text += whole + (text[whole] != 0);
    }
    return pieces;
}

static tj_strings lines_of(tj_arena *arena, const char *path)
{
    return split(arena, tj_hls_read_text(arena, path), "\n");
}

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text && !json_object_get(object, key))
        json_object_set_new(object, key, json_string(text));
}

static json_t *results(tj_arena *arena, const char *path)
{
    tj_strings lines = lines_of(arena, path);
    json_t *rows = json_array();
    for (int i = 0; i < lines.count; i++) {
        tj_strings words = split(arena, lines.at[i], " \t");
        json_t *row = json_array();
        for (int k = 0; k < words.count; k++)
            json_array_append_new(row, json_string(words.at[k]));
        json_array_append_new(rows, row);
    }
    return rows;
}

/* The contents of the first element with a tag. These reports have no attributes or entities. */
static const char *element(tj_arena *arena, const char *xml, const char *tag)
{
    const char *start = xml ? strstr(xml, tj_format(arena, "<%s>", tag)) : NULL;
    const char *end = start ? strstr(start, tj_format(arena, "</%s>", tag)) : NULL;
    start = end ? start + strlen(tag) + 2 : NULL;
    return end ? tj_copy(arena, start, (size_t)(end - start)) : NULL;
}

static json_t *synthesis(tj_arena *arena, const char *path)
{
    static const char *const figures[][3] = {
        {"TargetClockPeriod", "UserAssignments", "TargetClockPeriod"},
        {"EstimatedClockPeriod", "SummaryOfTimingAnalysis", "EstimatedClockPeriod"},
        {"BestLatency", "SummaryOfOverallLatency", "Best-caseLatency"},
        {"WorstLatency", "SummaryOfOverallLatency", "Worst-caseLatency"},
        {"IntervalMin", "SummaryOfOverallLatency", "Interval-min"},
        {"IntervalMax", "SummaryOfOverallLatency", "Interval-max"},
    };
    static const char *const resources[][2] = {{"BRAM_18K", "BRAM_18K"}, {"DSP", "DSP"},
                                               {"DSP", "DSP48E"},        {"FF", "FF"},
                                               {"LUT", "LUT"},           {"URAM", "URAM"}};
    const char *xml = tj_hls_read_text(arena, path), *area = element(arena, xml, "AreaEstimates");
    json_t *report = json_object();
    for (int i = 0; i < TJ_COUNT(figures); i++)
        set_text(report, figures[i][0],
                 element(arena, element(arena, xml, figures[i][1]), figures[i][2]));
    for (int i = 0; i < 2 * TJ_COUNT(resources); i++) {
        const char *const *names = resources[i % TJ_COUNT(resources)];
        const char *prefix = i < TJ_COUNT(resources) ? "" : "Available";
        const char *group = element(arena, area, tj_format(arena, "%sResources", prefix));
        set_text(report, tj_format(arena, "%s%s", prefix, names[0]),
                 element(arena, group, names[1]));
    }
    return report;
}

/* The first row of each name counts. `memories` is the row that hls4ml takes for BRAM_18K. */
static json_t *utilization(tj_arena *arena, const char *path, const char *memories)
{
    const char *const rows[][2] = {{"LUT", "CLB LUTs"},     {"LUT", "Slice LUTs"},
                                   {"FF", "CLB Registers"}, {"FF", "Slice Registers"},
                                   {"BRAM_18K", memories},  {"URAM", "URAM"},
                                   {"DSP48E", "DSPs"}};
    tj_strings lines = lines_of(arena, path);
    json_t *report = json_object();
    for (int i = 0; i < lines.count; i++) {
        tj_strings cells = split(arena, lines.at[i], "|*");
        for (int k = 0; k < TJ_COUNT(rows) && cells.count > 2; k++)
            if (!strcmp(cells.at[0], rows[k][1]))
                set_text(report, rows[k][0], cells.at[1]);
    }
    return report;
}

/* Lines like "transaction 0: 12 3" give a latency and an interval, which the last one lacks. */
static void add_transactions(tj_arena *arena, json_t *report, const char *path)
{
    tj_strings lines = lines_of(arena, path);
    for (int column = 2; column < 4; column++) {
        int64_t least = INT64_MAX, most = 0, total = 0, count = 0;
        for (int i = 0; i < lines.count; i++) {
            tj_strings words = split(arena, lines.at[i], " \t");
            if (words.count < 4 || strcmp(words.at[0], "transaction") != 0
                || !isdigit((unsigned char)*words.at[column]))
                continue;
            int64_t cycles = strtoll(words.at[column], NULL, 10);
            least = tj_min(least, cycles), most = tj_max(most, cycles), total += cycles, count++;
        }
        if (!count)
            continue;
        const char *name = column == 2 ? "Latency" : "Interval";
        json_object_set_new(report, tj_format(arena, "%sMin", name), json_integer(least));
        json_object_set_new(report, tj_format(arena, "%sMax", name), json_integer(most));
        json_object_set_new(report, tj_format(arena, "%sAvg", name),
                            json_real((double)total / (double)count));
    }
}

static json_t *cosimulation(tj_arena *arena, const char *folder, const char *name)
{
    static const char *const columns[] = {"RTL",         "Status",     "LatencyMin",
                                          "LatencyAvg",  "LatencyMax", "IntervalMin",
                                          "IntervalAvg", "IntervalMax"};
    tj_strings lines = lines_of(arena, tj_format(arena, "%s/report/%s_cosim.rpt", folder, name));
    json_t *report = json_object();
    for (int i = 0; i < lines.count && !json_object_size(report); i++) {
        tj_strings cells = split(arena, lines.at[i], "|");
        if (cells.count < TJ_COUNT(columns) || !strcmp(cells.at[1], "NA"))
            continue;
        bool is_vhdl = !strcmp(cells.at[0], "VHDL");
        if (!is_vhdl && strcmp(cells.at[0], "Verilog") != 0)
            continue;
        for (int k = 0; k < TJ_COUNT(columns); k++)
            set_text(report, columns[k], cells.at[k]);
        add_transactions(arena, report,
                         tj_format(arena, "%s/%s/%s.performance.result.transaction.xml", folder,
                                   is_vhdl ? "vhdl" : "verilog", name));
    }
    return report;
}

/* The row of the top module, whose cells are like "120(0.25%)". Not every part has URAM. */
static json_t *implementation(tj_arena *arena, const char *path)
{
    static const char *const columns[] = {"TotLUTs", "LogicLUTs", "LUTRAMs", "SRLs", "FFs",
                                          "RAMB36s", "RAMB18s",   "URAMs",   "DSPs"};
    tj_strings lines = lines_of(arena, path);
    json_t *report = json_object();
    for (int i = 0; i < lines.count; i++) {
        tj_strings cells = split(arena, lines.at[i], "|");
        int count = cells.count - 2;
        if (count < 8 || count > 9 || strcmp(cells.at[1], "(top)") != 0)
            continue;
        for (int k = 0; k < count; k++) {
            const char *key = columns[k == count - 1 ? 8 : k];
            char *rest;
            json_object_set_new(report, key, json_integer(strtoll(cells.at[k + 2], &rest, 10)));
            if (*rest == '(')
                json_object_set_new(report, tj_format(arena, "%s%%", key),
                                    json_real(strtod(rest + 1, NULL)));
        }
    }
    return report;
}

static json_t *timing(tj_arena *arena, const char *path)
{
    static const char *const columns[] = {"WNS", "TNS", 0, 0, "WHS", "THS", 0, 0, "WPWS", "TPWS"};
    tj_strings lines = lines_of(arena, path);
    json_t *report = json_object();
    int title = 0;
    while (title < lines.count && strncmp(lines.at[title], "WNS", 3) != 0)
        title++;
    tj_strings cells = split(arena, title + 2 < lines.count ? lines.at[title + 2] : "", " ");
    for (int k = 0; k < TJ_COUNT(columns) && k < cells.count; k++) {
        char *end;
        double slack = strtod(cells.at[k], &end);
        if (columns[k] && !*end)
            json_object_set_new(report, columns[k], json_real(slack));
    }
    return report;
}

static void add(json_t *report, const char *key, json_t *part)
{
    if (json_object_size(part) || json_array_size(part))
        json_object_set(report, key, part);
    json_decref(part);
}

/* The path of the entry whose name is the prefix and the highest number after it, if any. */
static const char *latest(tj_arena *arena, const char *prefix)
{
    const char *parent = tj_parent(arena, prefix), *start = strrchr(prefix, '/') + 1, *best = start;
    tj_strings names = {0};
    if (tj_list_folder(arena, parent, &names))
        return prefix;
    for (int i = 0; i < names.count; i++) {
        if (strncmp(names.at[i], start, strlen(start)) != 0)
            continue;
        const char *rest = names.at[i] + strlen(start);
        if (!rest[strspn(rest, "_0123456789")] && strverscmp(names.at[i], best) > 0)
            best = names.at[i];
    }
    return tj_path(arena, parent, best);
}

/* Catapult numbers its projects and its solutions, and overwrites neither. */
static void add_catapult(tj_arena *arena, json_t *report, const tj_hls_folder *project)
{
    const char *solution =
        latest(arena, tj_format(arena, "%s/%s.v", latest(arena, project->work), project->name));
    const char *folder = tj_path(arena, solution, "vivado_concat_v");
    add(report, "UtilizationReport",
        utilization(arena, tj_path(arena, folder, "utilization_synth.rpt"), "RAMB18"));
    add(report, "TimingReport", timing(arena, tj_path(arena, folder, "timing_summary_synth.rpt")));
}

tj_status tj_hls_report(tj_arena *arena, const char *folder, json_t **report)
{
    tj_hls_folder project;
    TJ_TRY(tj_hls_open_folder(arena, folder, &project));
    json_t *all = *report = tj_json_keep(arena, json_object());
    add(all, "CSimResults", results(arena, tj_path(arena, folder, "tb_data/csim_results.log")));
    add(all, "CosimResults",
        results(arena, tj_path(arena, folder, "tb_data/rtl_cosim_results.log")));
    if (project.backend == TJ_HLS_CATAPULT) {
        add_catapult(arena, all, &project);
        return TJ_OK;
    }
    const char *solution = tj_path(arena, project.work, "solution1");
    add(all, "CSynthesisReport",
        synthesis(arena, tj_format(arena, "%s/syn/report/%s_csynth.xml", solution, project.name)));
    add(all, "VivadoSynthReport",
        utilization(arena, tj_path(arena, folder, "vivado_synth.rpt"), "Block RAM Tile"));
    add(all, "CosimReport", cosimulation(arena, tj_path(arena, solution, "sim"), project.name));
    add(all, "ImplementationReport", implementation(arena, tj_path(arena, folder, "util.rpt")));
    return TJ_OK;
}
