/* What HLSConfig and the options say, of the model and of each layer. */
#ifndef TJ_TARGETS_FPGA_CONFIG_H
#define TJ_TARGETS_FPGA_CONFIG_H

#include <jansson.h>

#include "targets/fpga/kinds.h"
#include "targets/fpga/types.h"

typedef struct {
    tj_arena *arena;
    json_t *model, *by_class, *by_name; /* each may be null */
    bool as_hls4ml;                     /* its casts and tables, in place of ours */
    bool ignores_types;
    bool blanket_covers_auto; /* the model's, where hls4ml infers nothing either */
    bool is_stream;
    double tolerance;
    bool has_tolerance;
} tj_config;

/* Where to look, from the strongest. */
enum { TJ_BY_NAME = 1, TJ_BY_CLASS = 2, TJ_BY_MODEL = 4, TJ_ANYWHERE = 7 };

tj_status tj_config_read(const tj_module *module, tj_config *config);
/* Checks every key and value against the layers. The functions below rely on that. */
tj_status tj_config_check(const tj_module *module, const tj_config *config,
                          const tj_layers *layers);

/* A member by a key in any case; null if there is none, or it is null. */
json_t *tj_member(const json_t *object, const char *key);
/* The type of a role. A blanket type counts for all roles in hls4ml's arithmetic, and otherwise for
 * weights and results. */
tj_hw_type tj_config_type(const tj_config *config, const tj_layer *layer, const char *role,
                          int where);
/* What Model.Precision itself says of a role, of "default" or of "maximum". */
tj_hw_type tj_model_type(const tj_config *config, const char *role);
/* One of tj_layer_keys, or `fallback` if it is not set. A flag is 0 or 1. */
int64_t tj_config_number(const tj_config *config, const tj_layer *layer, const char *key,
                         int64_t fallback);
/* One of the key's choices as they are spelt there; by default the first. */
const char *tj_config_choice(const tj_config *config, const tj_layer *layer, const char *key);

/* A whole number or a flag, also when it is quoted. */
bool tj_read_number(const json_t *value, int64_t *number);
const tj_layer_key *tj_find_key(const char *name);

#endif
