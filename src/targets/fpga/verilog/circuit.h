/* A design is a network of blocks, which hold state, and of sections, which are pipelines of logic.
 * Each section is fed by one block and read by any number, and data moves when valid meets ready.
 * A fully parallel design is one section between its ports. */
#ifndef TJ_TARGETS_FPGA_VERILOG_CIRCUIT_H
#define TJ_TARGETS_FPGA_VERILOG_CIRCUIT_H

#include "targets/fpga/verilog/wire.h"
#include "trijet/builder.h"

typedef struct {
    int number; /* that of its block too */
    tj_netlist *netlist;
    int readers;
} tj_section;

/* Some of a section's outputs. A section with several readers gives each a FIFO. */
typedef struct {
    tj_section *section;
    int first, width;
    int64_t beats; /* in a sample */
    int depth;
} tj_link;

typedef enum {
    TJ_BLOCK_INPUT,
    TJ_BLOCK_OUTPUT,
    TJ_BLOCK_JOIN,    /* a beat of each link, side by side */
    TJ_BLOCK_REPEAT,  /* each beat `count` times, with the number of the time above it */
    TJ_BLOCK_COLLECT, /* `count` beats, side by side */
    TJ_BLOCK_SUM,     /* the sum of `count` beats, in each of `lanes` signed numbers */
    TJ_BLOCK_MAXIMUM, /* likewise */
    TJ_BLOCK_WINDOW,  /* the windows of an image that comes a pixel at a time */
} tj_block_kind;

typedef struct {
    int size, before, after, window, stride, dilation;
} tj_window_axis;

typedef struct {
    tj_block_kind kind;
    TJ_VEC(tj_link) links;
    tj_section *section; /* that it feeds; null for an output */
    int64_t count;       /* for a port, its beats */
    int lanes;
    tj_window_axis axes[2];
    tj_bits fill; /* a pixel of padding */
    const char *layer;
} tj_block;

/* Element i of a beat has the bits from i * type.width up. */
typedef struct {
    const char *name;
    tj_elem type;
    int64_t elements, beats;
    int block;
    const tj_value *value; /* of the graph: an input before its cast, an output before its own */
} tj_circuit_port;
typedef TJ_VEC(tj_circuit_port) tj_circuit_ports;

typedef struct {
    tj_arena *arena;
    const tj_graph *graph;
    const char *name, *part;
    const tj_device *device;
    double clock, period; /* nanoseconds; the period is what gates may take of the clock's */
    bool is_stream;
    TJ_VEC(tj_block) blocks; /* each after those that it reads */
    tj_circuit_ports inputs, outputs;
    int64_t latency;  /* cycles from a sample's first beat in to its last beat out */
    int64_t interval; /* cycles between samples */
    double longest;   /* delay between registers */
    /* For lowering. */
    tj_builder scratch;
    const char *layer;
    int families, loops;
    int64_t products, work; /* multiplications at once, and for a sample */
} tj_circuit;

/* A tensor in hardware. It comes as `beats` equal parts of its row-major elements. */
typedef struct tj_lanes {
    tj_section *section; /* null for a constant */
    int64_t beats, count;
    tj_wire *at; /* the `count` elements of a beat */
    struct tj_lanes *regrouped;
} tj_lanes;

static inline int64_t tj_elements(const tj_value *value)
{
    return tj_count(value)->number;
}

/* project.c */

/* Fills in the name, the part, the clock and the kind of ports. */
tj_status tj_read_circuit_options(tj_circuit *d);

/* lower.c */

enum { TJ_MOST_AT_ONCE = 1 << 21 }; /* elements of a beat, or products; no device holds more */
tj_status tj_too_large(const tj_circuit *d);

/* Fills in the blocks and ports of a design, from a fixed-point graph. */
tj_status tj_build_circuit(tj_circuit *d);
tj_status tj_build_graph(tj_circuit *d, const tj_graph *graph, tj_lanes *const *in, tj_lanes **out);
/* The padding of a read or a slide, as a raw integer. */
tj_wide tj_fill_of(const tj_node *node);
/* May change `in`. */
tj_status tj_build_node(tj_circuit *d, const tj_node *node, tj_lanes **in, tj_lanes **out);

/* atoms.c */

/* A map, read, concat, reduce, index or constant. */
tj_status tj_build_atom(tj_circuit *d, const tj_node *node, tj_lanes **in, tj_lanes **out);

/* product.c */

/* A fixed_dense or a fixed_conv. */
tj_status tj_build_product(tj_circuit *d, const tj_node *node, tj_lanes **in, tj_lanes **out);

/* stream.c */

tj_lanes *tj_lanes_new(tj_circuit *d, tj_section *section, int64_t beats, int64_t count);
/* That of a section; for constants, one that makes no hardware. */
tj_netlist *tj_netlist_of(const tj_circuit *d, const tj_section *section);
/* Gives the block its section, unless it is an output. */
tj_section *tj_add_block(tj_circuit *d, tj_block block);
tj_link tj_begin_link(tj_section *section, int64_t beats);
/* Sends a word, cut or extended to a width. */
void tj_send(tj_link *link, const tj_word *word, int width);
/* With `count` elements to a beat. */
tj_lanes *tj_regroup(tj_circuit *d, tj_lanes *x, int64_t count);
/* Moves tensors that have equal beats into one section, and returns it; null for constants. */
tj_section *tj_join_lanes(tj_circuit *d, tj_lanes **lanes, int count);
/* Each beat so many times, in a new section, where `time` counts them. */
tj_lanes *tj_repeat_beats(tj_circuit *d, tj_lanes *x, int64_t times, tj_wire *time);
/* Combines each `count` beats into one. */
tj_lanes *tj_accumulate_beats(tj_circuit *d, tj_lanes *x, tj_block_kind kind, int64_t count);
/* `x` has a pixel to a beat. */
tj_lanes *tj_buffer_lines(tj_circuit *d, tj_lanes *x, const tj_window_axis axes[2], tj_wide fill);

/* timing.c */

enum { TJ_TIMED_SAMPLES = 8 }; /* the interval is the longest among so many */

/* Schedules the sections, sizes the FIFOs, and finds the latency and the interval. */
void tj_time_circuit(tj_circuit *d);

#endif
