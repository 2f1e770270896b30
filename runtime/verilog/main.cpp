// The clock of the test bench under Verilator.
#include "Vbench.h"
#include "verilated.h"

int main(int argc, char **argv)
{
    Verilated::commandArgs(argc, argv);
    Vbench bench;
    for (bench.clk = 0; !Verilated::gotFinish(); bench.clk = !bench.clk)
        bench.eval();
    bench.final();
    return 0;
}
