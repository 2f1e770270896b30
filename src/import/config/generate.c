/* What hls4ml's config_from_* functions write. */
#include <string.h>

#include "import/config/config.h"

static json_t *layer_entry(const json_t *layer, tj_configuration_style style)
{
    json_t *entry = json_pack("{sb so}", "Trace", 0, "Precision",
                              json_deep_copy(json_object_get(layer, "types")));
    if (style.all_attributes)
        json_object_update(entry, json_object_get(layer, "attributes"));
    /* Scripts go on to set these for the whole model, which a layer's own would override. */
    json_object_del(entry, "Strategy");
    json_object_del(entry, "Compression");
    if (json_object_get(entry, "ReuseFactor"))
        json_object_set_new(entry, "ReuseFactor", json_integer(style.reuse));
    return entry;
}

/* The layers of one class may have different quantizers, and each keeps its own. */
static void forget_quantizers(json_t *entry)
{
    const char *role;
    json_t *type;
    json_object_foreach(json_object_get(entry, "Precision"), role, type)
        json_string_set(type, "auto");
}

tj_status tj_configuration_generate(tj_arena *arena, const json_t *layers,
                                    tj_configuration_style style, json_t **hls_config)
{
    bool by_name = !strcasecmp(style.granularity, "name");
    bool by_type = !strcasecmp(style.granularity, "type");
    if (!by_name && !by_type && strcasecmp(style.granularity, "model") != 0)
        return tj_fail(arena, "the granularity must be model, type or name, not \"%s\"",
                       style.granularity);
    *hls_config = tj_json_keep(
        arena, json_pack("{s{s{ss ss*} sI ss si sb}}", "Model", "Precision", "default",
                         style.precision ? style.precision : "auto", "maximum", style.maximum,
                         "ReuseFactor", (json_int_t)style.reuse, "Strategy", "Latency",
                         "BramFactor", 1000000000, "TraceOutput", 0));
    if (!*hls_config)
        return tj_fail(arena, "the precision is not UTF-8 text");
    if (!by_name && !by_type)
        return TJ_OK;
    if (style.precision && !strcmp(style.precision, TJ_HLS4ML_PRECISION))
        json_object_set_new(json_object_get(*hls_config, "Model"), "BlanketCoversAuto",
                            json_true());
    json_t *entries = json_object();
    json_object_set_new(*hls_config, by_name ? "LayerName" : "LayerType", entries);
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        json_t *entry = layer_entry(layer, style);
        if (by_type)
            forget_quantizers(entry);
        json_object_set_new(entries, tj_json_text(layer, by_name ? "name" : "class"), entry);
    }
    return TJ_OK;
}
