/* Samples: arrays with one of them at each place of the first axis. */
#ifndef TJ_DRIVER_SAMPLES_H
#define TJ_DRIVER_SAMPLES_H

#include "driver/numpy.h"
#include "trijet/graph.h"
#include "trijet/trijet.h"

/* NumPy's files, or text with a sample on each line, which gives one array with no name. */
tj_status tj_samples_read(tj_arena *arena, const char *path, tj_named_tensors *arrays);
bool tj_is_table_file(const char *path);

/* A port is a tensor without contents, with the type and the shape of a batch of one. */
tj_status tj_sample_port(tj_arena *arena, const char *name, const tj_value *value,
                         tj_named_tensors *ports);
/* A tensor for each port, in its type and shape. Arrays are matched by name, or if they have none
 * in order; one array may also hold all ports side by side. */
tj_status tj_samples_arrange(tj_arena *arena, const tj_named_tensors *arrays,
                             const tj_named_tensors *ports, tj_tensor **samples);
/* A sample to a line, with the tensors side by side. */
const char *tj_samples_text(tj_arena *arena, const tj_tensor *samples, int count);
/* A tensor that borrows the array's memory. */
tj_tensor tj_view_of(tj_arena *arena, const trijet_array *array);
/* A copy in another type. */
tj_status tj_tensor_convert(tj_arena *arena, const tj_tensor *from, tj_elem elem, tj_tensor *to);

/* table.c: .dat and .csv files. */
tj_status tj_table_parse(tj_arena *arena, tj_bytes file, tj_tensor *tensor);

#endif
