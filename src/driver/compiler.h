/* The context of a compilation: the registry, the plugins and the user's options. */
#ifndef TJ_DRIVER_COMPILER_H
#define TJ_DRIVER_COMPILER_H

#include "base/process.h"
#include "codegen/product.h"
#include "driver/numpy.h"
#include "driver/target.h"
#include "import/onnx/onnx.h"
#include "trijet/trijet.h"

struct trijet_compiler {
    tj_arena arena;
    tj_registry *registry;
    const tj_target *target;
    tj_attrs settings; /* for the module */
    TJ_VEC(tj_pinned_shape) shapes;
    TJ_VEC(tj_pinned_value) constants;
    tj_strings untied;
    const json_t *config;     /* checked; the defaults if none was given */
    tj_named_tensors samples; /* as they were given */
    const char *weights;      /* the file of those of a Keras model, or null */
    tj_strings plugin_digests;
    int known_changes; /* those to the registry that trijet and the plugins account for */
    tj_progress progress;
    void (*warn)(void *context, const char *message);
    void *warn_context;
    int (*should_stop)(void *context);
    void *stop_context;
};

tj_status tj_load_plugins(trijet_compiler *compiler, tj_arena *scratch, const char *path);
/* Lists of "flows", "passes" and "operators". The arena releases it. */
json_t *tj_describe_registry(tj_arena *arena, const tj_registry *registry);
tj_status tj_set_default_options(trijet_compiler *c, tj_arena *scratch);
tj_status tj_set_option(trijet_compiler *c, tj_arena *scratch, const char *name, const char *value);
bool tj_is_option(const char *name);
/* The setting that an option gave, or null. */
const tj_attr *tj_option_of(const trijet_compiler *c, const char *name);
/* What holds between options, once all are set. */
tj_status tj_check_options(const trijet_compiler *compiler, tj_arena *scratch);
void tj_warn(const trijet_compiler *compiler, const char *message);
/* A whole decimal number in [low, high]. */
bool tj_parse_integer(const char *text, int64_t low, int64_t high, int64_t *number);

#endif
