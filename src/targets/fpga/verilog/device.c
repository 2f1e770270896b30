#include "targets/fpga/verilog/device.h"

#include <regex.h>

/* The usual ending, which maps LUTs with regard to timing, takes many times as long. */
#define XILINX(family)             \
    "synth_xilinx -family " family \
    " -flatten -noiopad -run :map_luts\nopt_expr -mux_undef\nabc -lut 6\nclean"

// clang-format off
static const tj_device devices[] = {
    {"UltraScale", "^x[acq](ku|vu|zu|au|u[0-9]|k2)", "vivado", XILINX("xcup"),
     6, 3, 8, {27, 18}, 0.3, 0.45, 0.6, 0.02, 3.0},
    {"7 series", "^x[acq]7", "vivado", XILINX("xc7"),
     6, 3, 4, {25, 18}, 0.6, 0.75, 1.1, 0.03, 4.2},
    {"Versal", "^xcv[cehmp]", "vivado", XILINX("xcup"),
     6, 2, 0, {27, 24}, 0.3, 0.45, 0.7, 0.02, 3.0},
    {"Intel", "^(10a[sx]|10cx|1s[dgmtx]|5[acs]|ag[fim]|arria|stratix|agilex)", "quartus_sh",
     "synth_intel_alm -noiopad", 6, 3, 0, {18, 18}, 0.5, 0.65, 1.0, 0.03, 3.8},
    {"iCE40", "^ice40", NULL, "synth_ice40", 4, 2, 0, {0, 0}, 1.6, 1.6, 3.2, 0.16, 0},
    {"generic", "", NULL, "synth -flatten -lut 4", 4, 2, 0, {18, 18}, 1.0, 1.0, 1.6, 0.06, 5.0},
};
// clang-format on

static bool is_part_of(const tj_device *device, const char *part)
{
    regex_t pattern;
    if (regcomp(&pattern, device->parts, REG_EXTENDED | REG_ICASE | REG_NOSUB))
        return false;
    bool matches = !regexec(&pattern, part, 0, NULL, 0);
    regfree(&pattern);
    return matches;
}

const tj_device *tj_device_of(const char *part)
{
    const tj_device *device = devices;
    while (device < devices + TJ_COUNT(devices) - 1 && !is_part_of(device, part))
        device++;
    return device;
}
