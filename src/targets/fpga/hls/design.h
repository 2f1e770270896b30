/* What the parts of the HLS writer share: the options, and the text that is global to a design.
 *
 * Code is written with both vendors' pragmas, and tj_hls_add_file drops those of the other. */
#ifndef TJ_TARGETS_FPGA_HLS_DESIGN_H
#define TJ_TARGETS_FPGA_HLS_DESIGN_H

#include <inttypes.h>

#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/hls/hls.h"

typedef enum { TJ_HLS_VIVADO, TJ_HLS_VITIS, TJ_HLS_CATAPULT } tj_hls_backend;
extern const char *const tj_hls_backend_names[3];

/* All text in it is safe in C++, in a shell, and between Tcl's double quotes. */
typedef struct {
    tj_hls_backend backend;
    const char *name, *folder, *stamp, *namespace_name; /* the last two may be empty */
    const char *part, *clock_period, *clock_uncertainty, *version, *maximum_size, *asic_libraries;
    enum { TJ_HLS_AUTO, TJ_HLS_PIPELINE, TJ_HLS_DATAFLOW } style;
    enum { TJ_HLS_BOTH, TJ_HLS_STDOUT, TJ_HLS_FILE } bench_output;
    int64_t interval; /* 0 if unstated */
    bool is_stream, writes_text;
} tj_hls_options;

tj_status tj_hls_read_options(const tj_module *module, tj_hls_options *options);

/* An array, or a stream of packets of `lanes` elements. */
typedef struct {
    const char *name, *type;
    int64_t count, lanes; /* lanes is 0 for an array */
} tj_hls_signal;
typedef TJ_VEC(tj_hls_signal) tj_hls_signals;

typedef struct {
    tj_arena *arena;
    tj_exprs *exprs;
    tj_hls_options options;
    tj_product_files *files;
    tj_table names; /* every global identifier; that of a type maps to its definition */
    tj_text types, parameters, functions, port_weights, fifo_depths;
    tj_hls_signals inputs, outputs, weight_ports;
    const char *declaration; /* of the top function */
    tj_status status;        /* the first thing that could not be written */
} tj_hls_design;

void tj_hls_refuse(tj_hls_design *design, const char *format, ...) TJ_PRINTF(2);
void tj_hls_add_file(tj_hls_design *design, const char *path, const char *text);
const char *tj_hls_in_namespace(const tj_hls_design *design, const char *code);

/* Whether C++ or the code around the design has no other use for the word. */
bool tj_hls_is_free_word(const char *word);
/* An identifier like the text that nothing else in the design has. */
const char *tj_hls_name(tj_hls_design *design, const char *text);
/* The name "<stem>_t", or a like one if that means another type. */
const char *tj_hls_typedef(tj_hls_design *design, const char *stem, const char *definition);

const char *tj_hls_type(tj_hls_design *design, tj_elem elem);
/* Also for more bits than a tj_elem has. */
const char *tj_hls_plain_type(tj_hls_design *design, int width, int integer, bool is_unsigned);
/* All the digits of a fixed-point number, from its raw integer. */
const char *tj_hls_decimal(tj_arena *arena, tj_elem elem, int64_t raw);
/* What initialises an element of the type with that name. */
const char *tj_hls_literal(tj_arena *arena, const char *type, tj_elem elem, int64_t raw);
bool tj_hls_fits_double(int64_t raw);
/* As a parameter of a function. */
const char *tj_hls_parameter(const tj_hls_design *design, const tj_hls_signal *signal,
                             const char *name);
const char *tj_hls_parameter_list(tj_arena *arena, const tj_strings *parameters);

typedef struct {
    const char *role;
    int layer_index;
    tj_elem elem;
    const int64_t *raw;
    int64_t count;
    bool is_port;
} tj_hls_weights;

/* Writes the files under firmware/weights. */
tj_hls_signal tj_hls_write_weights(tj_hls_design *design, tj_hls_weights weights);

/* Fills the design with the functions of the layers and the top function. */
void tj_hls_write_top(tj_hls_design *design, const tj_graph *graph);

static inline int64_t tj_hls_count(const tj_value *value)
{
    return tj_count(value)->number;
}

static inline int64_t tj_hls_channels(const tj_value *value)
{
    return tj_rank(value) ? tj_dim(value, -1)->number : 1;
}

#endif
