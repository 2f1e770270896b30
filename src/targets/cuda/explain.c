#include "targets/cuda/explain.h"

#include <string.h>

#include "base/json.h"
#include "targets/cuda/tiles/layout.h"

static json_t *layout_json(tj_arena *arena, tj_layout layout, const tj_value *tile, int threads)
{
    tj_exprs pool = {arena};
    int size = tj_tile_size(tile);
    tj_expr position = tj_position_in(layout, size, threads, tj_symbol(&pool, "thread"),
                                      tj_symbol(&pool, "register"));
    json_t *shape = json_array();
    for (int axis = 0; axis < tj_rank(tile); axis++)
        json_array_append_new(shape, json_integer(tj_dim(tile, axis)->number));
    return json_pack("{ss so si si ss}", "name", tj_layout_text(arena, layout), "shape", shape,
                     "threads", threads, "registers", tj_share_of(layout, size, threads).registers,
                     "position", tj_expr_text(position));
}

/* Its place in the list; null for a value that is not spread over threads. */
static json_t *number_of(tj_layout_list *list, const tj_value *tile)
{
    bool is_tile = !tile->type.is_buffer && tj_dims_static(tj_shape(tile));
    tj_layout layout = is_tile ? tj_layout_of(tile) : (tj_layout){0};
    if (layout.kind <= TJ_SPLAT)
        return NULL;
    int threads = tj_threads_of(tile->node->graph);
    const char *key = tj_format(list->arena, "%s %s %d", tj_layout_text(list->arena, layout),
                                tj_dims_text(list->arena, tj_shape(tile)), threads);
    json_t **number = (json_t **)tj_table_slot(list->arena, &list->numbers, key, strlen(key));
    if (!*number) {
        *number =
            tj_json_keep(list->arena, json_integer((json_int_t)json_array_size(list->layouts)));
        json_array_append_new(list->layouts, layout_json(list->arena, layout, tile, threads));
    }
    return *number;
}

static void add_once(json_t *numbers, json_t *number)
{
    for (size_t i = 0; i < json_array_size(numbers); i++)
        if (json_array_get(numbers, i) == number)
            return;
    json_array_append(numbers, number);
}

void tj_explain_layouts(tj_layout_list *list, const tj_graph *program, json_t *kernel)
{
    json_t *numbers = json_array(), *exchanges = json_array();
    tj_nodes nodes = tj_all_nodes(program);
    for (int i = 0; i < nodes.count; i++) {
        const tj_node *node = nodes.at[i];
        for (int k = 0; tj_stated_layouts(node) && k < node->output_count; k++) {
            json_t *number = number_of(list, &node->out[k]);
            if (number)
                add_once(numbers, number);
        }
        if (!tj_exchanges(node))
            continue;
        json_t *from = number_of(list, node->in[0]), *to = number_of(list, node->out);
        json_array_append_new(
            exchanges, json_pack("{ss sO? sO?}", "op", node->op->name, "from", from, "to", to));
    }
    json_object_update_new(kernel,
                           json_pack("{so so}", "layouts", numbers, "exchanges", exchanges));
}
