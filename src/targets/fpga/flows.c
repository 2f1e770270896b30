#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/fpga.h"

tj_status tj_fpga_register(tj_registry *registry)
{
    return tj_register_fixed_ops(registry);
}
