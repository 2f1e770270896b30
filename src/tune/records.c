#include "tune/records.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/json.h"
#include "trijet/text.h"

enum { FORMAT = 1 };

const char *tj_kernel_key(const tj_node *kernel, const char *machine)
{
    const tj_graph *region = kernel->regions[0];
    tj_arena *arena = region->module->arena;
    tj_text text = {.arena = arena};
    int position = 0;
    TJ_EACH_NODE(node, region) {
        node->mark = position++;
        tj_print(&text, "\n%s %s", node->op->name,
                 node->out ? tj_type_text(arena, &node->out->type) : machine);
        for (int i = 0; i < node->input_count; i++)
            tj_print(&text, " %d", node->in[i]->node->mark);
        /* Defaults are left out, so that keys stay when an operator gains an attribute. */
        for (int i = 0; i < node->op->attr_count; i++) {
            const tj_attr *spec = &node->op->attrs[i];
            const char *value = tj_attr_text(arena, &node->attrs[i]);
            if (spec->required || strcmp(value, tj_attr_text(arena, spec)) != 0)
                tj_print(&text, " %s=%s", spec->name, value);
        }
    }
    return tj_format(arena, "%016" PRIx64, tj_hash(text.chars, text.length, 0));
}

static bool is_candidate(const json_t *candidate)
{
    return json_is_string(json_object_get(candidate, "generator"))
           && json_is_string(json_object_get(candidate, "config"));
}

static bool is_entry(const json_t *entry)
{
    const json_t *candidates = json_object_get(entry, "candidates"),
                 *choice = json_object_get(entry, "choice");
    for (size_t i = 0; i < json_array_size(candidates); i++)
        if (!is_candidate(json_array_get(candidates, i)))
            return false;
    return json_is_array(candidates) && (!choice || is_candidate(choice));
}

tj_status tj_records_read(tj_arena *arena, const char *path, json_t *kernels, const char **device)
{
    tj_bytes bytes;
    json_error_t error;
    TJ_TRY(tj_read_file(arena, path, &bytes));
    size_t mark = bytes.size >= 3 && !memcmp(bytes.data, "\xef\xbb\xbf", 3) ? 3 : 0;
    json_t *document = tj_json_keep(
        arena, json_loadb((const char *)bytes.data + mark, bytes.size - mark, 0, &error));
    if (!document)
        return tj_fail(arena, "%s: line %d: %s", path, error.line, error.text);
    json_t *entries = json_object_get(document, "kernels"), *entry;
    json_int_t format = json_integer_value(json_object_get(document, "tuning_format"));
    if (format > FORMAT)
        return tj_fail(arena, "%s has tuning format %d, which needs a later trijet", path,
                       (int)format);
    if (format != FORMAT || !json_is_object(entries))
        return tj_fail(arena, "%s is not a tuning file", path);
    const char *key;
    json_object_foreach(entries, key, entry) {
        if (!is_entry(entry))
            return tj_fail(arena, "%s: the entry %s is damaged", path, tj_quoted(arena, key));
    }
    if (device)
        *device = tj_json_text(document, "device");
    json_object_update(kernels, entries);
    return TJ_OK;
}

tj_status tj_records_write(tj_arena *arena, const char *path, json_t *kernels)
{
    json_t *all = tj_json_keep(arena, json_object());
    if (access(path, F_OK) == 0)
        tj_records_read(arena, path, all, NULL); /* a user's file was checked at the start */
    json_object_update(all, kernels);
    json_t *document =
        tj_json_keep(arena, json_pack("{si ss sO}", "tuning_format", FORMAT, "device",
                                      tj_device_name(arena), "kernels", all));
    char *text = json_dumps(document, JSON_INDENT(1) | JSON_REAL_PRECISION(4));
    if (!text)
        return tj_fail(arena, "out of memory");
    tj_defer(arena, free, text);
    return tj_replace_file(arena, path, (tj_bytes[]){tj_bytes_of(text), tj_bytes_of("\n")}, 2);
}

const char *tj_device_name(tj_arena *arena)
{
    static const char *const fields[] = {"model name", "cpu family", "model\t", "CPU part"};
    FILE *file = fopen("/proc/cpuinfo", "re");
    tj_strings parts = {0};
    for (char line[4096]; file && fgets(line, sizeof line, file) && *line != '\n';) {
        const char *colon = strchr(line, ':');
        for (int i = 0; colon && i < TJ_COUNT(fields); i++)
            if (!strncmp(line, fields[i], strlen(fields[i])))
                TJ_PUSH(arena, parts,
                        tj_format(arena, "%.*s", (int)strcspn(colon + 2, "\n"), colon + 2));
    }
    if (file)
        fclose(file);
    return parts.count ? tj_join(arena, &parts, ", ") : "unknown";
}
