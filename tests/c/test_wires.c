/* The gates of random fixed-point graphs against the interpreter, and the rules of a schedule. */
#include <math.h>
#include <string.h>

#include "ir/fixed.h"
#include "support.h"
#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/verilog/circuit.h"

enum { ROUNDS = 600, SAMPLES = 24 };

static tj_elem any_type(fixture *f, int widest)
{
    tj_elem type = {TJ_FIXED, (uint8_t)pick(f, 1, widest)};
    type.integer = (int16_t)pick(f, -1, 6);
    type.is_unsigned = pick(f, 0, 3) == 0;
    type.rounding = (uint8_t)pick(f, 0, TJ_ROUND_HALF_EVEN);
    type.overflow = (uint8_t)pick(f, 0, TJ_WRAP_SIGN_MAGNITUDE);
    bool wraps = type.overflow == TJ_WRAP || type.overflow == TJ_WRAP_SIGN_MAGNITUDE;
    type.saturation_bits = (uint8_t)(wraps && !pick(f, 0, 2) ? pick(f, 0, type.width) : 0);
    return type;
}

static tj_value *any_constant(fixture *f, tj_builder *b, tj_elem type, tj_dims shape)
{
    int64_t count = tj_product(b->exprs, &shape)->number;
    double *values = TJ_NEW(b->arena, double, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = pick(f, 0, 4) ? ldexp(uniform(f, -0.5, 0.5), type.integer) : 0;
    return tj_constant_from(b, type, shape, values);
}

static tj_value *any_dense(fixture *f, tj_builder *b, tj_value *x)
{
    int64_t rows = tj_dim(x, 1)->number, columns = pick(f, 1, 6);
    tj_elem type = any_type(f, pick(f, 0, 9) ? 8 : 62);
    tj_value *w = any_constant(f, b, type, TJ_NUMBERS(b->exprs, rows, columns));
    tj_value *bias = any_constant(f, b, any_type(f, 8), TJ_NUMBERS(b->exprs, columns));
    tj_elem accum = pick(f, 0, 2) ? (tj_elem){TJ_FIXED, 40, 18} : any_type(f, 12);
    return TJ_APPLY(b, &tj_op_fixed_dense, TJ_IN(x, w, bias), TJ_WITH(TJ_TYPE("accum", accum)));
}

/* Another tensor of the same type: constant, or the same backwards. */
static tj_value *any_partner(fixture *f, tj_builder *b, tj_value *x)
{
    tj_expr backwards = tj_minus(tj_offset(tj_dim(x, 1), -1), tj_at(b, 1));
    return pick(f, 0, 1) ? any_constant(f, b, x->type.elem, *tj_shape(x))
                         : tj_read(b, x, *tj_shape(x), TJ_DIMS(tj_at(b, 0), backwards));
}

static tj_value *any_step(fixture *f, tj_builder *b, tj_value *x)
{
    static const tj_fn maps[] = {TJ_ADD, TJ_SUB, TJ_MUL, TJ_MIN, TJ_MAX};
    int kind = pick(f, 0, 9), bits = pick(f, 1, 7);
    if (kind < 2)
        return any_dense(f, b, x);
    if (kind < 4)
        return tj_cast(b, x, any_type(f, 12));
    if (kind == 4) {
        tj_value *table = any_constant(f, b, any_type(f, 8), TJ_NUMBERS(b->exprs, 1 << bits));
        tj_elem index = {TJ_FIXED, (uint8_t)bits, (int16_t)bits, true};
        return TJ_APPLY(b, &tj_op_lookup, TJ_IN(table, tj_cast(b, x, index)));
    }
    tj_value *pair[] = {x, x};
    pair[pick(f, 0, 1)] = any_partner(f, b, x);
    if (kind < 8)
        return tj_map2(b, maps[pick(f, 0, TJ_COUNT(maps) - 1)], pair[0], pair[1]);
    tj_value *test = tj_map2(b, (tj_fn)pick(f, TJ_EQUAL, TJ_LESS_EQUAL), pair[0], pair[1]);
    tj_value *yes = any_partner(f, b, x);
    return tj_select(b, test, yes, any_partner(f, b, x));
}

static tj_graph *any_graph(fixture *f)
{
    tj_builder b = tj_builder_for(tj_graph_new(f->module));
    bool is_narrow = pick(f, 0, 2) == 0;
    tj_dims shape = TJ_NUMBERS(b.exprs, 1, pick(f, 1, is_narrow ? 40 : 6));
    tj_value *x = tj_input(&b, "x", (tj_type){TJ_ELEM(TJ_F64), .shape = shape});
    x = tj_cast(&b, x, any_type(f, is_narrow ? 3 : 10));
    x = is_narrow ? any_dense(f, &b, x) : x;
    for (int steps = pick(f, 1, 5); steps--;)
        x = any_step(f, &b, x->type.elem.width > 40 ? tj_cast(&b, x, any_type(f, 16)) : x);
    assert_ok(tj_output(&b, &x, NULL, 1));
    return b.graph;
}

static tj_wide number_at(const bool *nets, const tj_bit *bits, int count, int step, bool is_signed)
{
    tj_wide value = 0;
    for (int i = 0; i < count; i++)
        if (nets[bits[i * step] >> 1] != (bits[i * step] & 1))
            value += is_signed && i == count - 1 ? -tj_two_to(i) : tj_two_to(i);
    return value;
}

static tj_wide gate_value(const tj_gate *g, const bool *nets)
{
    if (g->kind == TJ_GATE_MULTIPLIER)
        return number_at(nets, g->in, g->split, 1, true)
               * number_at(nets, g->in + g->split, g->input_count - g->split, 1, true);
    if (g->kind != TJ_GATE_ADDER) {
        int address = (int)number_at(nets, g->in, g->input_count, 1, false);
        return g->kind == TJ_GATE_ROM ? g->entries[address] : g->truth >> address;
    }
    tj_wide sum = 0;
    for (int k = 0; k < TJ_CARRIES + 3; k++)
        sum += number_at(nets, g->in + k, k < TJ_CARRIES ? 1 : g->width, 3, false);
    return sum;
}

static void run_gates(const tj_netlist *n, bool *nets)
{
    for (const tj_gate *g = n->gates.at; g < n->gates.at + n->gates.count; g++) {
        tj_wide value = g->input_count ? gate_value(g, nets) : 0;
        for (int i = 0; g->input_count && i < g->width; i++)
            nets[g->first_net + i] = value >> i & 1;
    }
}

static void assert_same_result(fixture *f, const tj_circuit *c)
{
    const tj_netlist *n = c->blocks.at[0].section->netlist;
    tj_elem in = c->inputs.at[0].type, out = c->outputs.at[0].type;
    bool *nets = TJ_NEW(&f->arena, bool, n->drivers.count);
    tj_tensor *x = random_inputs(f, c->graph), *y;
    for (int i = 0; i < c->inputs.at[0].elements; i++) {
        double value = fmin(fmax(uniform(f, -0.7, 0.7), -0.5), 0.4999) + 0.5 * in.is_unsigned;
        tj_cell cell = {.f = ((double *)x->blob->data)[i] = ldexp(value, in.integer)};
        for (int k = 0; k < in.width; k++)
            nets[n->inputs.at[i * in.width + k] >> 1] = tj_convert(cell, x->elem, in).i >> k & 1;
    }
    run_gates(n, nets);
    assert_ok(interpret(f, c->graph, x, &y));
    for (int i = 0; i < c->outputs.at[0].elements; i++)
        if (number_at(nets, n->outputs.at + i * out.width, out.width, 1, !out.is_unsigned)
            != (tj_wide)tj_raw_at(y, i).low)
            fail_msg("element %d differs in\n%s", i, tj_graph_text(c->graph));
}

/* Only a gate that is slower than the period may pass it, and then it has a stage to itself. */
static void assert_on_time(fixture *f, const tj_netlist *n)
{
    double *ready = TJ_NEW(&f->arena, double, n->gates.count);
    for (const tj_gate *g = n->gates.at; g < n->gates.at + n->gates.count; g++) {
        double start = 0, delay = g->input_count ? tj_gate_delay(n, g) : 0;
        for (int i = 0; i < g->input_count; i++) {
            const tj_gate *driver = tj_driver(n, g->in[i]);
            assert_in_range(g->stage, driver->stage, n->latency - 1);
            start = fmax(start, driver->stage == g->stage ? ready[driver - n->gates.at] : 0);
        }
        ready[g - n->gates.at] = start + delay;
        assert_true(start == 0 || start + delay <= n->period + 0.02);
    }
}

static void gates_equal_the_interpreter(void **state)
{
    static const char *const parts[] = {"xcvu13p", "xc7a35t", "ice40hx8k"};
    fixture *f = *state;
    for (int round = 0; round < ROUNDS; round++) {
        renew(f);
        tj_circuit c = {&f->arena, any_graph(f), .device = tj_device_of(parts[round % 3]),
                        .scratch = tj_builder_for(tj_graph_new(f->module))};
        c.period = c.device->adder_delay * uniform(f, 1.5, 8);
        assert_ok(tj_build_circuit(&c));
        tj_time_circuit(&c);
        assert_on_time(f, c.blocks.at[0].section->netlist);
        for (int sample = 0; sample < SAMPLES; sample++)
            assert_same_result(f, &c);
    }
}

static tj_resources cost_of(fixture *f, const char *type, const char *body)
{
    tj_graph *graph = parse(
        f, tj_format(&f->arena, "%%0 = input : f32[1,2]\n%%x = cast %%0 {to = %s}\n%s\noutput %%y",
                     type, body));
    tj_circuit c = {&f->arena, graph, .device = tj_device_of("xcvu13p"), .period = 100};
    assert_ok(tj_build_circuit(&c));
    tj_time_circuit(&c);
    return tj_netlist_cost(c.blocks.at[0].section->netlist, &(tj_table){0});
}

static void shifts_and_truncations_are_wires(void **state)
{
    const char *body = "%1 = mul %x, fixed<4,2>([4, 0])\n%y = cast %1 {to = fixed<4,2>}";
    assert_int_equal(cost_of(*state, "fixed<8,4>", body).luts, 0);
}

/* A LUT for each bit of the result, which also saturates it. */
static void a_relu_and_its_saturation_are_one_clamp(void **state)
{
    const char *body = "%1 = max %x, fixed<8,4>(0)\n%y = cast %1 {to = ufixed<4,1,down,saturate>}";
    assert_int_equal(cost_of(*state, "fixed<8,4>", body).luts, 2 * 4);
}

static void a_bias_and_a_rounding_ride_in_one_adder(void **state)
{
    const char *body = "%1 = reduce %x {fn = \"add\", axes = [1]}\n%2 = add %1, fixed<8,4>(37)\n"
                       "%y = cast %2 {to = fixed<8,6,half_up,wrap>}";
    assert_in_range(cost_of(*state, "fixed<8,4>", body).luts, 8, 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(gates_equal_the_interpreter),
        TEST(shifts_and_truncations_are_wires),
        TEST(a_relu_and_its_saturation_are_one_clamp),
        TEST(a_bias_and_a_rounding_ride_in_one_adder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
