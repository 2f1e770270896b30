/* The files of one array of weights. The header includes the text file, so both say the same. */
#include <string.h>

#include "targets/fpga/hls/design.h"

enum { LINE_WIDTH = 96 };

static const char *short_role(const char *role)
{
    static const char *const names[][2] = {
        {"weight", "w"},     {"bias", "b"},
        {"scale", "s"},      {"recurrent_weight", "wr"},
        {"embeddings", "e"}, {"recurrent_bias", "br"},
    };
    for (int i = 0; i < TJ_COUNT(names); i++)
        if (!strcmp(role, names[i][0]))
            return names[i][1];
    return role;
}

/* With a type, as literals of it; without, as plain numbers. */
static const char *listing(tj_arena *arena, const tj_hls_weights *weights, const char *type)
{
    tj_text text = {.arena = arena};
    size_t line_start = 0;
    for (int64_t i = 0; i < weights->count; i++) {
        const char *number = type ? tj_hls_literal(arena, type, weights->elem, weights->raw[i])
                                  : tj_hls_decimal(arena, weights->elem, weights->raw[i]);
        bool breaks = text.length - line_start + strlen(number) > LINE_WIDTH;
        tj_print(&text, "%s", !i ? "" : breaks ? ",\n" : ", ");
        line_start = breaks ? text.length : line_start;
        tj_print(&text, "%s", number);
    }
    tj_print(&text, "\n");
    return tj_string(&text);
}

tj_hls_signal tj_hls_write_weights(tj_hls_design *design, tj_hls_weights weights)
{
    tj_arena *arena = design->arena;
    const char *stem = tj_format(arena, "%s%d", weights.role, weights.layer_index);
    tj_hls_signal array = {.count = weights.count};
    array.type = tj_hls_typedef(design, stem, tj_hls_type(design, weights.elem));
    array.name = tj_hls_name(
        design, tj_format(arena, "%s%d", short_role(weights.role), weights.layer_index));
    bool includes_text = design->options.writes_text;
    for (int64_t i = 0; i < weights.count; i++)
        includes_text &= tj_hls_fits_double(weights.raw[i]);
    if (design->options.writes_text)
        tj_hls_add_file(design, tj_format(arena, "firmware/weights/%s.txt", array.name),
                        listing(arena, &weights, NULL));
    const char *contents = includes_text ? tj_format(arena, "#include \"%s.txt\"\n", array.name)
                                         : listing(arena, &weights, array.type);
    tj_hls_add_file(design, tj_format(arena, "firmware/weights/%s.h", array.name),
                    tj_format(arena, "NNET_WEIGHTS(%s, %s, %" PRId64 ") = {\n%s};\n", array.type,
                              array.name, array.count, contents));
    if (weights.is_port)
        TJ_PUSH(arena, design->weight_ports, array);
    tj_print(weights.is_port ? &design->port_weights : &design->parameters,
             "#include \"%sweights/%s.h\"\n", weights.is_port ? "firmware/" : "", array.name);
    return array;
}
