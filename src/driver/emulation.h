/* The emulator: a fixed-point graph as a model of the cpu target. docs/emulation.md is the guide.
 */
#ifndef TJ_DRIVER_EMULATION_H
#define TJ_DRIVER_EMULATION_H

#include "codegen/product.h"
#include "driver/model.h"
#include "trijet/graph.h"

/* Takes a graph that "fpga:fixed" has been applied to, and leaves it as it was. The product is one
 * of tj_cpu_write, to which a target may add files. Each input and output starts with the size
 * "batch". The manifest also gets "emulator", from which a model that is loaded finds all that
 * trijet_emulate needs. */
tj_status tj_write_emulator(tj_graph *graph, tj_product_files *product);

/* Of a model that is no emulator it reads nothing. */
tj_status tj_emulator_read(tj_arena *arena, const json_t *manifest, tj_emulator *emulator);
/* An emulator takes an array of any type. This gives the arrays that its library reads: copies,
 * where the type is not the port's, nor float or double for a float port. */
bool tj_emulator_reads(trijet_dtype given, const trijet_port *port);
tj_status tj_emulator_inputs(tj_arena *arena, const trijet_model *model, const trijet_array *given,
                             trijet_array **inputs);
/* After a run has failed: whether an input is outside its type, and which type would hold it. */
tj_status tj_check_limits(tj_arena *arena, const trijet_model *model, const trijet_array *inputs);

#endif
