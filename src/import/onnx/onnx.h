/* Reading ONNX models. */
#ifndef TJ_IMPORT_ONNX_ONNX_H
#define TJ_IMPORT_ONNX_ONNX_H

#include "import/pinned_shape.h"
#include "trijet/flow.h"

typedef struct {
    const void *bytes;
    size_t size;
    const char *folder; /* where external data lies; null if the model came from memory */
    const tj_pinned_shape *shapes;
    int shape_count;
    tj_strings external_files; /* out: those that were read, relative to `folder` */
} tj_onnx_source;

/* A node in a domain other than ONNX's own becomes the registry's operator "domain.op_type"; in the
 * domain "trijet", the operator "op_type". */
tj_status tj_import_onnx(tj_module *module, const tj_registry *registry, tj_onnx_source *source,
                         tj_graph **graph);

#endif
