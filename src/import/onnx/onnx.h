/* Reading ONNX models. */
#ifndef TJ_IMPORT_ONNX_ONNX_H
#define TJ_IMPORT_ONNX_ONNX_H

#include "trijet/flow.h"

/* The sizes that the user gave for one input. */
typedef struct {
    const char *input;
    int rank;
    int64_t dims[TJ_MAX_RANK];
} tj_pinned_shape;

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
