/* The solver, for bench/verilog.py. */
#include "targets/fpga/adders/adders.h"

/* The two-input adders for a square matrix on 8-bit inputs, at any depth. */
int count_adders(const int64_t *values, int size, int arity)
{
    tj_arena arena = {0};
    tj_weight *weights = TJ_NEW(&arena, tj_weight, size * size);
    double *spans = TJ_NEW(&arena, double, size);
    for (int i = 0; i < size * size; i++) {
        weights[i] = (tj_weight){i / size, i % size, values[i]};
        spans[i / size] = 255;
    }
    tj_matrix matrix = {size, size, size * size, weights, spans, arity, -1};
    tj_adder_graph graph = tj_solve_adders(&arena, &matrix);
    int adders = 0;
    for (int i = 0; i < graph.shared.count; i++)
        adders += graph.shared.at[i].count - 1;
    for (int i = 0; i < size; i++)
        adders += graph.outputs[i].count - 1;
    tj_arena_release(&arena);
    return adders;
}
