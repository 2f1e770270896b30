/* Reading Keras models, with no Keras installed. docs/keras.md describes the graphs they give. */
#ifndef TJ_IMPORT_KERAS_KERAS_H
#define TJ_IMPORT_KERAS_KERAS_H

#include "base/files.h"
#include "import/pinned_shape.h"
#include "trijet/graph.h"

typedef struct {
    tj_bytes model;   /* a .keras archive, an HDF5 file or JSON, told apart by their first bytes */
    tj_bytes weights; /* HDF5: needed with JSON, and else takes the place of the model's own */
    const tj_pinned_shape *shapes;
    int shape_count;
} tj_keras_source;

/* Whether the bytes start as a zip archive or an HDF5 file does. */
bool tj_looks_like_keras(tj_bytes bytes);
/* Adds the settings "source" and "keras_version" to the module. */
tj_status tj_import_keras(tj_module *module, const tj_keras_source *source, tj_graph **graph);

#endif
