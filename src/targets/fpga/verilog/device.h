/* What the Verilog writer knows of a family of FPGAs. */
#ifndef TJ_TARGETS_FPGA_VERILOG_DEVICE_H
#define TJ_TARGETS_FPGA_VERILOG_DEVICE_H

#include "trijet/base.h"

enum { TJ_MAX_LUT_INPUTS = 6 };

typedef struct {
    const char *family;
    const char *parts;     /* a regular expression that the names of its parts start with */
    const char *vendor;    /* the program that builds for it; null if there is only Yosys */
    const char *synthesis; /* Yosys's commands */
    int lut_inputs;
    int arity;         /* how many numbers one LUT for each bit can add */
    int carry_length;  /* of the Xilinx carry primitive; 0 leaves adders to the tool */
    int multiplier[2]; /* signed bits of a DSP's operands, the wider first; 0 without DSPs */
    /* Nanoseconds, with wiring: a register's own, a LUT, a two-input adder, each of its bits, a
     * DSP. */
    double register_delay, lut_delay, adder_delay, carry_delay, multiplier_delay;
} tj_device;

/* Parts that are not known get plain Verilog and cautious delays. */
const tj_device *tj_device_of(const char *part);

#endif
