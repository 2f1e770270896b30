/* trijet_report: one page that holds its style, its script and its data. */
#include <stdlib.h>
#include <string.h>

#include "base/template.h"
#include "codegen/manifest.h"
#include "driver/error.h"
#include "driver/report/report.h"

enum { MOST_SECONDS = 3600 };

/* In the order in which they need each other. */
static const char *const scripts[] = {"elements", "model",   "graph",  "roofline", "kernels",
                                      "passes",   "layouts", "design", "page"};
/* Keys of the manifest that name files. A page is made to be passed on. */
static const char *const untold[] = {"files", "hashes", "config", "external_data"};

void tj_add_remark(const tj_report_draft *r, tj_status reason, const char *missing)
{
    tj_text text = {.arena = r->arena};
    const char *rest = reason->message, *folder = tj_path(r->arena, r->folder->path, "");
    tj_print(&text, "%s: ", missing);
    for (const char *path; (path = strstr(rest, folder)); rest = path + strlen(folder))
        tj_append(&text, rest, (size_t)(path - rest));
    tj_print(&text, "%s", rest);
    json_array_append_new(json_object_get(r->data, "remarks"), tj_name_json(r->arena, text.chars));
}

/* Without a '<', no text can end the element that holds it, or open a comment. */
static const char *inert_json(tj_arena *arena, const json_t *data)
{
    const char *json =
        tj_json_dump(arena, data, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(7));
    tj_text text = {.arena = arena};
    for (const char *mark; (mark = strchr(json, '<')); json = mark + 1) {
        tj_append(&text, json, (size_t)(mark - json));
        tj_print(&text, "\\u003c");
    }
    tj_append(&text, json, strlen(json));
    return tj_string(&text);
}

static const char *page_of(tj_arena *arena, const json_t *data)
{
    tj_text script = {.arena = arena};
    for (int i = 0; i < TJ_COUNT(scripts); i++)
        tj_print(&script, "%s\n", tj_embedded(tj_format(arena, "report/%s.js", scripts[i])));
    const tj_hole holes[] = {{"style", tj_embedded("report/page.css")},
                             {"data", inert_json(arena, data)},
                             {"script", script.chars}};
    return tj_render(arena, "report/page.html", holes, TJ_COUNT(holes));
}

static void free_model(void *model)
{
    trijet_free(model);
}

/* A folder whose code is for another machine still has its manifest. */
static tj_status open_folder(tj_report_draft *r, const char *path)
{
    tj_status trouble = tj_status_of(r->arena, trijet_load(path, &r->model));
    if (!trouble) {
        tj_defer(r->arena, free_model, r->model);
        r->folder = &r->model->folder;
        return TJ_OK;
    }
    tj_folder *folder = TJ_NEW(r->arena, tj_folder, 1);
    r->folder = folder;
    TJ_TRY(tj_folder_read(r->arena, path, folder));
    const char *gpu = tj_json_text(folder->manifest, "gpu"),
               *machine = gpu ? gpu : tj_json_text(folder->manifest, "cpu");
    tj_add_remark(r, trouble,
                  tj_format(r->arena, "Nothing was measured, as this build for %s cannot run here",
                            machine ? machine : "another machine"));
    return TJ_OK;
}

static tj_status measure(const tj_report_draft *r, double seconds)
{
    if (r->model->emulator.entry)
        return r->inputs ? tj_add_ranges(r) : TJ_OK;
    return seconds > 0 ? tj_add_timing(r, seconds) : TJ_OK;
}

typedef struct {
    const trijet_report_request *request;
    char **html;
} call;

static tj_status write_page(tj_arena *arena, void *argument)
{
    const trijet_report_request *request = ((call *)argument)->request;
    char **html = ((call *)argument)->html;
    if (!request->model == !request->folder)
        return tj_fail(arena, "a report needs either a model or a folder");
    if (!(request->seconds >= 0 && request->seconds <= MOST_SECONDS))
        return tj_fail(arena, "seconds must be from 0 to %d", MOST_SECONDS);
    tj_report_draft r = {
        arena, request->model ? &request->model->folder : NULL, request->model, request->inputs,
        tj_json_keep(
            arena, json_pack("{so s[]}", "title", tj_name_json(arena, request->title), "remarks"))};
    TJ_TRY(request->folder ? open_folder(&r, request->folder) : TJ_OK);
    TJ_TRY(r.model ? measure(&r, request->seconds) : TJ_OK);
    tj_add_holders(&r);
    /* A copy, since threads share a model. */
    json_t *manifest = json_loads(r.folder->manifest_text, 0, NULL);
    for (int i = 0; i < TJ_COUNT(untold); i++)
        json_object_del(manifest, untold[i]);
    if (json_object_set_new(r.data, "manifest", manifest)
        || !(*html = strdup(page_of(arena, r.data))))
        return tj_fail(arena, "out of memory");
    return TJ_OK;
}

trijet_error *trijet_report(const trijet_report_request *request, char **html)
{
    *html = NULL;
    return tj_enter(NULL, write_page, &(call){request, html});
}
