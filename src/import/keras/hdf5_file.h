/* Reading an HDF5 file that lies in memory, and nothing outside it. */
#ifndef TJ_IMPORT_KERAS_HDF5_FILE_H
#define TJ_IMPORT_KERAS_HDF5_FILE_H

#include "base/files.h"
#include "trijet/tensor.h"

typedef struct tj_hdf5 tj_hdf5;

bool tj_is_hdf5(tj_bytes bytes);
/* Results and failures live in `arena`. The file stays open until `scratch` is released. */
tj_status tj_hdf5_open(tj_arena *arena, tj_arena *scratch, tj_bytes bytes, tj_hdf5 **file);
bool tj_hdf5_has(tj_hdf5 *file, const char *path);
/* Appends the strings in an attribute, if there is one. */
tj_status tj_hdf5_strings(tj_hdf5 *file, const char *path, const char *attribute,
                          tj_strings *strings);
/* Converts a dataset to the tensor's type, f32 or f64. The caller drops the blob. */
tj_status tj_hdf5_tensor(tj_hdf5 *file, const char *path, tj_tensor *tensor);

#endif
