/* Writing a design that has been timed. */
#ifndef TJ_TARGETS_FPGA_VERILOG_TEXT_H
#define TJ_TARGETS_FPGA_VERILOG_TEXT_H

#include "base/template.h"
#include "codegen/model_files.h"
#include "targets/fpga/verilog/circuit.h"

typedef struct {
    tj_circuit *d;
    tj_arena *arena;
    tj_product_files *files;
    tj_strings modules; /* those of runtime/verilog that the design uses */
} tj_verilog_writer;

/* A sized constant, whose bits are TJ_LOW or TJ_HIGH, or any other value for 1. */
const char *tj_verilog_constant(tj_arena *arena, const tj_bit *bits, int count);
/* The lowest `width` bits in hexadecimal. */
void tj_print_hex(tj_text *text, tj_wide value, int width);
/* The bits of a port, which AXI-Stream rounds up to bytes. */
int64_t tj_port_bits(const tj_circuit *d, const tj_circuit_port *port);

/* These return a module. */
const char *tj_section_text(tj_verilog_writer *w, const tj_section *section);
const char *tj_top_text(tj_verilog_writer *w);
/* Adds tb/, with samples and the interpreter's results for them. */
tj_status tj_add_test_bench(tj_verilog_writer *w);

#endif
