/* The three forms of a saved model, brought to one: a description in JSON, and weights in HDF5. */
#ifndef TJ_IMPORT_KERAS_FILES_H
#define TJ_IMPORT_KERAS_FILES_H

#include "base/json.h"
#include "import/keras/hdf5_file.h"
#include "import/keras/keras.h"

typedef struct {
    json_t *description; /* every number in it is a real */
    tj_hdf5 *weights;
    int major, minor; /* the version of Keras; a minor one that is not stated is INT_MAX */
    bool is_hgq_proxy;
} tj_keras_files;

/* They stay open until `scratch` is released. */
tj_status tj_keras_open(tj_arena *arena, tj_arena *scratch, const tj_keras_source *source,
                        tj_keras_files *files);

/* Stands for an infinity in the description. */
#define TJ_KERAS_INFINITY 1e308

#endif
