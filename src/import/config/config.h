/* hls4ml's configurations. This checks the top level; the FPGA passes check what "HLSConfig" says
 * of layers. The arena releases every result. */
#ifndef TJ_IMPORT_CONFIG_CONFIG_H
#define TJ_IMPORT_CONFIG_CONFIG_H

#include "base/files.h"
#include "base/json.h"

#define TJ_DEFAULT_PART "xcvu13p-flga2577-2-e"

/* YAML, of which JSON is a part. A tag never runs anything. */
tj_status tj_yaml_parse(tj_arena *arena, tj_bytes text, json_t **value);
const char *tj_yaml_text(tj_arena *arena, const json_t *value);

/* The configuration with today's spellings and with the defaults. A file that it names is sought
 * from the working folder, and then from `folder`, unless that is null, and from its parent. */
tj_status tj_configuration_check(tj_arena *arena, const json_t *given, const char *folder,
                                 json_t **config);
tj_status tj_configuration_read(tj_arena *arena, const char *path, json_t **config);
/* The files of the model that it names. `weights` is null unless they lie apart. */
tj_status tj_configuration_model(tj_arena *arena, const json_t *config, const char **model,
                                 const char **weights);

#define TJ_HLS4ML_PRECISION "fixed<16,6>" /* the default that hls4ml writes */

typedef struct {
    const char *granularity;         /* model, type or name */
    const char *precision, *maximum; /* null leaves them to the compiler */
    int64_t reuse;
    bool all_attributes; /* of each layer, and not only Trace */
} tj_configuration_style;

/* An "HLSConfig" to start from, for what tj_fpga_describe_layers lists. */
tj_status tj_configuration_generate(tj_arena *arena, const json_t *layers,
                                    tj_configuration_style style, json_t **hls_config);

#endif
