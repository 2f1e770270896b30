/* Refuses a design that is too large from its shapes alone, before anything of that size is made.
 */
#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/verilog/circuit.h"
#include "targets/fpga/verilog/verilog.h"

/* The emulator and the test bench's results need memory for each product of a layer. */
enum { MOST_IN_A_SAMPLE = 1 << 27 };

typedef struct {
    bool is_folded; /* the rows of a tensor may come one at a time */
    double in_a_sample, at_once;
} products;

static double note_of(const tj_node *node, const char *name)
{
    return (double)tj_max(tj_int_note(node, name, 1), 1);
}

/* Never more than lowering would find. */
static void count_products(const tj_graph *graph, products *p)
{
    for (const tj_node *node = graph->first; node != graph->output; node = node->next) {
        if (node->op == &tj_op_call)
            count_products(node->regions[0], p);
        if (node->op != &tj_op_fixed_dense && node->op != &tj_op_fixed_conv)
            continue;
        const tj_value *w = node->in[TJ_DENSE_W];
        if (!tj_dims_static(tj_shape(node->out)) || !tj_elements(node->out)
            || (node->op == &tj_op_fixed_dense && tj_rank(w) != 2))
            continue;
        int64_t rows = tj_elements(node->out) / tj_dim(w, -1)->number;
        double weights = (double)tj_elements(w), reuse = note_of(node, "reuse");
        p->is_folded |= note_of(node, "parallel") > 1 || (rows == 1 && reuse > 1);
        p->in_a_sample += (double)rows * weights;
        p->at_once += (p->is_folded ? 1 : (double)rows) * weights / reuse;
    }
}

tj_status tj_verilog_check(const tj_graph *graph)
{
    tj_circuit d = {graph->module->arena, graph};
    TJ_TRY(tj_read_circuit_options(&d));
    products p = {d.is_stream};
    count_products(graph, &p);
    if (p.in_a_sample > MOST_IN_A_SAMPLE)
        return tj_fail(d.arena,
                       "a sample takes %.0f multiplications, and the limit in Verilog is %d; "
                       "give the model a smaller input",
                       p.in_a_sample, MOST_IN_A_SAMPLE);
    return p.at_once > TJ_MOST_AT_ONCE ? tj_too_large(&d) : TJ_OK;
}
