/* From a model's file to a built folder: import, the target's flow, the C compiler, the cache. */
#ifndef TJ_DRIVER_PIPELINE_H
#define TJ_DRIVER_PIPELINE_H

#include "driver/compiler.h"
#include "driver/folder.h"

typedef struct {
    const char *path; /* null for a model in memory */
    tj_bytes bytes;
} tj_source;

tj_status tj_source_read(tj_arena *arena, const char *path, tj_source *source);
/* The file of a Keras model's weights, if they have one of their own; else null. */
tj_status tj_weights_path(const trijet_compiler *c, tj_arena *arena, const tj_source *source,
                          const char **path);
/* The graph before any pass, in a module that has the compiler's settings. */
tj_status tj_import(const trijet_compiler *compiler, tj_arena *arena, const tj_source *source,
                    tj_graph **graph, tj_strings *external_files);
/* `folder` lives in `arena`; its files stay on disk at least until `scratch` is released. */
tj_status tj_build(const trijet_compiler *compiler, tj_arena *scratch, const tj_source *source,
                   tj_arena *arena, tj_folder *folder);

/* Of an ONNX model: see tj_describe_onnx. */
tj_status tj_describe_source(const trijet_compiler *compiler, tj_arena *arena,
                             const tj_source *source, json_t **description);
/* What must be pinned, beyond what is, before the model can be read any further. */
tj_onnx_needs tj_find_needs(const trijet_compiler *compiler, tj_arena *arena,
                            const tj_source *source);

#endif
