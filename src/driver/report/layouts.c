/* Turns each GPU layout's formula into a picture: who holds the elements in a corner of its tile.
 */
#include "driver/report/report.h"
#include "ir/formula.h"

enum { MOST_ROWS = 24, MOST_COLUMNS = 32, MOST_PLACES = 1 << 20 };

static int64_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* {"rows", "columns", "width", "cells"}. A tile with one long axis is wrapped into rows of `width`.
 * A cell is thread * registers + register of the first thread that holds it, or -1. */
static json_t *holders_of(tj_module *module, const json_t *layout)
{
    const json_t *shape = json_object_get(layout, "shape");
    const char *text = tj_json_text(layout, "position");
    int64_t threads = number_at(layout, "threads"), registers = number_at(layout, "registers");
    int64_t size = 1, width = 1;
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        int64_t extent = json_integer_value(json_array_get(shape, axis));
        size = tj_min(size * tj_min(extent, MOST_PLACES), MOST_PLACES);
        width = extent > 1 ? extent : width;
    }
    tj_expr position;
    if (!text || size < 1 || (double)threads * (double)registers > MOST_PLACES
        || tj_parse_formula(module, text, &position) || tj_last_symbol(position) > 1)
        return json_null();
    width = width < size ? width : tj_min(size, MOST_COLUMNS);
    int64_t rows = tj_min(tj_ceil_div(size, width), MOST_ROWS),
            columns = tj_min(width, MOST_COLUMNS);
    int64_t *cells = TJ_NEW(module->arena, int64_t, rows * columns);
    for (int64_t place = threads * registers - 1; place >= 0; place--) {
        int64_t at = tj_evaluate(position, (const int64_t[]){place / registers, place % registers});
        if (at >= 0 && at < size && at / width < rows && at % width < columns)
            cells[at / width * columns + at % width] = place + 1;
    }
    json_t *list = json_array();
    for (int64_t i = 0; i < rows * columns; i++)
        json_array_append_new(list, json_integer(cells[i] - 1));
    return json_pack("{sI sI sI so}", "rows", (json_int_t)rows, "columns", (json_int_t)columns,
                     "width", (json_int_t)width, "cells", list);
}

void tj_add_holders(const tj_report_draft *r)
{
    const json_t *layouts = json_object_get(r->folder->manifest, "layouts");
    tj_module *module = tj_module_new(r->arena);
    tj_symbol(&module->exprs, "thread");
    tj_symbol(&module->exprs, "register");
    json_t *list = json_array();
    json_object_set_new(r->data, "holders", list);
    for (size_t i = 0; i < json_array_size(layouts); i++)
        json_array_append_new(list, holders_of(module, json_array_get(layouts, i)));
}
