/* A model as it was given: its format, the files beside it, and its import. */
#ifndef TJ_DRIVER_SOURCE_H
#define TJ_DRIVER_SOURCE_H

#include "driver/compiler.h"

typedef struct {
    const char *path; /* null for a model in memory */
    tj_bytes bytes;
} tj_source;

tj_status tj_source_read(tj_arena *arena, const char *path, tj_source *source);
bool tj_is_text_source(const tj_source *source);
bool tj_is_keras_source(const tj_source *source);
/* Where its external data lies; null for a model in memory. */
const char *tj_data_folder(tj_arena *arena, const tj_source *source);
/* The file of a Keras model's weights, if they have one of their own; else null. */
tj_status tj_weights_path(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                          const char **path);
/* Leaves `weights` alone if there is no such file. */
tj_status tj_read_weights(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                          tj_bytes *weights);
/* The graph before any pass, in a module that has the compiler's settings. */
tj_status tj_import(const trijet_compiler *compiler, tj_arena *arena, const tj_source *source,
                    tj_graph **graph, tj_strings *external_files);

/* Of an ONNX model: see tj_describe_onnx. */
tj_status tj_describe_source(const trijet_compiler *compiler, tj_arena *arena,
                             const tj_source *source, json_t **description);
/* What must be pinned, beyond what is, before the model can be read any further. */
tj_onnx_needs tj_find_needs(const trijet_compiler *compiler, tj_arena *arena,
                            const tj_source *source);

#endif
