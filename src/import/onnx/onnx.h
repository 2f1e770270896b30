/* Reading ONNX models. */
#ifndef TJ_IMPORT_ONNX_ONNX_H
#define TJ_IMPORT_ONNX_ONNX_H

#include <jansson.h>

#include "import/pinned_shape.h"
#include "trijet/flow.h"

/* The value that the user gave for an input, or for an initializer that is also one. */
typedef struct {
    const char *input;
    tj_tensor value;
} tj_pinned_value;

/* The inputs whose values, or whose shapes, an import that failed has asked for. */
typedef struct {
    tj_strings constants, shapes;
} tj_onnx_needs;

typedef struct {
    const void *bytes;
    size_t size;
    const char *folder; /* where external data lies; null if the model came from memory */
    const tj_pinned_shape *shapes;
    int shape_count;
    const tj_pinned_value *constants;
    int constant_count;
    tj_strings untied;         /* names of sizes that need not be equal wherever they stand */
    tj_onnx_needs needs;       /* out */
    tj_strings external_files; /* out: those that were read, relative to `folder` */
    bool is_mapped; /* from a file, so that `bytes` may leave memory once they are copied */
} tj_onnx_source;

/* A node in a domain other than ONNX's own becomes the registry's operator "domain.op_type"; in the
 * domain "trijet", the operator "op_type". */
tj_status tj_import_onnx(tj_module *module, const tj_registry *registry, tj_onnx_source *source,
                         tj_graph **graph);

/* The ports as declared, and the metadata. The arena owns the result. */
tj_status tj_describe_onnx(tj_arena *arena, tj_onnx_source *source, json_t **description);

#endif
