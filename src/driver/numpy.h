/* NumPy's files: .npy for one array, and .npz, a zip of those, for several. */
#ifndef TJ_DRIVER_NUMPY_H
#define TJ_DRIVER_NUMPY_H

#include "base/files.h"
#include "trijet/tensor.h"

typedef struct {
    const char *name; /* null from a .npy file */
    tj_tensor tensor;
} tj_named_tensor;

typedef TJ_VEC(tj_named_tensor) tj_named_tensors;

/* Tells the two formats apart by their contents. The arena owns the tensors. */
tj_status tj_numpy_read(tj_arena *arena, const char *path, tj_named_tensors *arrays);
/* Writes .npy if the path ends so, else .npz. */
tj_status tj_numpy_write(tj_arena *arena, const char *path, const tj_named_tensors *arrays);

tj_status tj_npy_parse(tj_arena *arena, tj_bytes file, tj_tensor *tensor);
/* What comes before the tensor's bytes. */
tj_bytes tj_npy_header(tj_arena *arena, const tj_tensor *tensor);

#endif
