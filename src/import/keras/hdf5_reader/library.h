/* The calls of hdf5_file.h, made on the HDF5 library in this process. Nothing is ever closed. */
#ifndef TJ_IMPORT_KERAS_HDF5_READER_LIBRARY_H
#define TJ_IMPORT_KERAS_HDF5_READER_LIBRARY_H

#include "base/files.h"
#include "trijet/tensor.h"

typedef struct tj_h5 tj_h5;

tj_status tj_h5_open(tj_arena *arena, tj_bytes bytes, tj_h5 **file);
bool tj_h5_has(tj_h5 *file, const char *path);
tj_status tj_h5_strings(tj_h5 *file, const char *path, const char *attribute, tj_strings *strings);
tj_status tj_h5_tensor(tj_h5 *file, const char *path, tj_tensor *tensor);

#endif
