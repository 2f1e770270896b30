/* Seeded random fixed-point graphs: the evaluator and the compiled emulator against the
 * interpreter, in every bit. */
#include <math.h>

#include <string.h>

#include "emulator_rig.h"
#include "targets/fpga/emulator/emulator.h"
#include "targets/fpga/evaluate.h"
#include "targets/fpga/fixed_graph.h"

enum { SAMPLES = 35, MAX_WATCHES = 512 };
enum { HEIGHT = 1, WIDTH, CHANNELS }; /* the axes of every layer's result, after one of size 1 */

/* Outputs that say what a watch must see; -1 where there is none. */
typedef struct {
    int overflows, values;
} witness;

typedef struct {
    fixture *f;
    tj_builder *b;
    int widest; /* of the types that are picked */
    tj_values outputs;
    witness witnesses[MAX_WATCHES];
    int watch_count;
    bool is_large; /* so that steps have rules in place of tables */
} maker;

static tj_elem any_type(maker *m, int widest)
{
    int width = pick(m->f, 0, 3) ? pick(m->f, widest / 2, widest) : pick(m->f, 1, widest);
    int integer = pick(m->f, 0, 3) ? pick(m->f, 1, 6) : pick(m->f, -2, width + 2);
    tj_elem type = fixed_type(width, width - integer, !pick(m->f, 0, 4));
    type.rounding = pick(m->f, 0, 1) ? 0 : (uint8_t)pick(m->f, 0, TJ_ROUND_HALF_EVEN);
    type.overflow = (uint8_t)pick(m->f, 0, pick(m->f, 0, 2) ? TJ_SATURATE : TJ_WRAP_SIGN_MAGNITUDE);
    type.saturation_bits = pick(m->f, 0, 9) ? 0 : (uint8_t)pick(m->f, 0, width);
    return type;
}

static int64_t size_of(const tj_value *x, int axis)
{
    return tj_dim(x, axis)->number;
}

static tj_value *weights(maker *m, tj_dims shape)
{
    tj_elem type = any_type(m, (int)tj_min(m->widest, 63));
    int64_t count = tj_product(m->b->exprs, &shape)->number;
    double *values = TJ_NEW(m->b->arena, double, count), zeros = uniform(m->f, -1, 1);
    double scale = pick(m->f, 0, 3) ? 1 : ldexp(1, type.integer);
    for (int64_t i = 0; i < count; i++)
        values[i] = uniform(m->f, 0, 1) < zeros ? 0 : uniform(m->f, -scale, scale);
    return tj_constant_from(m->b, type, shape, values);
}

static int add_output(maker *m, tj_value *x, tj_kind kind)
{
    TJ_PUSH(m->b->arena, m->outputs, tj_cast(m->b, x, TJ_ELEM(kind)));
    return m->outputs.count - 1;
}

/* As floats, and in pieces that doubles hold exactly. */
static void show(maker *m, tj_value *x)
{
    add_output(m, x, TJ_F64);
    if (x->type.elem.width > PIECE_BITS)
        add_pieces(m->b, x, &m->outputs);
}

static tj_elem unbounded(tj_elem type)
{
    tj_elem wide = fixed_type(220, tj_fraction_bits(type), false);
    wide.rounding = type.rounding;
    return wide;
}

/* `exact` is the result as it would be with no overflow, and `before` what came to a cast. */
static tj_value *watch(maker *m, tj_value *result, tj_value *exact, tj_value *before)
{
    if (m->b->status || result == before || result->blob || m->b->graph->owner)
        return result;
    tj_annotate(result->node, TJ_INT("watch", m->watch_count));
    witness *w = &m->witnesses[m->watch_count++];
    *w = (witness){-1, before ? add_output(m, before, TJ_F64) : -1};
    if (exact) {
        tj_value *same = tj_map2(m->b, TJ_EQUAL, tj_cast(m->b, result, exact->type.elem), exact);
        w->overflows = add_output(m, tj_map(m->b, TJ_NOT, same), TJ_F64);
    }
    return result;
}

static tj_value *any_cast(maker *m, tj_value *x)
{
    tj_elem to = any_type(m, m->widest);
    return watch(m, tj_cast(m->b, x, to), tj_cast(m->b, x, unbounded(to)), x);
}

static tj_value *accumulate(maker *m, const tj_op *op, tj_args args)
{
    tj_attr attrs[10] = {TJ_TYPE("accum", any_type(m, m->widest * pick(m->f, 1, 2)))};
    memcpy(attrs + 1, args.attrs, (size_t)args.attr_count * sizeof *attrs);
    args.attrs = attrs;
    args.attr_count++;
    tj_value *sums = tj_apply(m->b, op, args);
    tj_elem accum = attrs[0].elem;
    attrs[0].elem = unbounded(accum);
    bool only_totals_overflow = accum.overflow == TJ_WRAP && !accum.saturation_bits;
    return watch(m, sums, only_totals_overflow ? tj_apply(m->b, op, args) : NULL, NULL);
}

static int any_divisor(maker *m, int64_t number)
{
    int divisor = pick(m->f, 1, (int)number);
    while (number % divisor)
        divisor--;
    return divisor;
}

static tj_value *dense(maker *m, tj_value *x, int64_t columns)
{
    tj_value *w = weights(m, TJ_NUMBERS(m->b->exprs, size_of(x, -1), columns));
    tj_value *in[] = {x, w, weights(m, TJ_NUMBERS(m->b->exprs, columns))};
    int interleave = any_divisor(m, size_of(x, -1));
    return accumulate(m, &tj_op_fixed_dense,
                      (tj_args){in, pick(m->f, 2, 3), TJ_WITH(TJ_INT("interleave", interleave))});
}

static tj_value *any_dense(maker *m, tj_value *x)
{
    return dense(m, x, pick(m->f, 1, 14));
}

/* Many terms, and an accumulator that drops no bit of them. */
static tj_value *exact_dense(maker *m, tj_value *x)
{
    tj_value *parts[] = {x, tj_flip(m->b, x, HEIGHT), tj_flip(m->b, x, WIDTH), x};
    x = tj_concat(m->b, parts, TJ_COUNT(parts), CHANNELS);
    int widest = m->widest;
    m->widest = (int)tj_min(widest, 16);
    tj_value *w = weights(m, TJ_NUMBERS(m->b->exprs, size_of(x, CHANNELS), 5));
    m->widest = widest;
    int fraction = tj_fraction_bits(x->type.elem) + tj_fraction_bits(w->type.elem);
    tj_value *bias = weights(m, TJ_NUMBERS(m->b->exprs, 5));
    return TJ_APPLY(m->b, &tj_op_fixed_dense, TJ_IN(x, w, bias),
                    TJ_WITH(TJ_TYPE("accum", fixed_type(100, fraction + 2, false))));
}

static tj_value *conv(maker *m, tj_value *x)
{
    tj_exprs *pool = m->b->exprs;
    int groups = any_divisor(m, size_of(x, CHANNELS)), columns = pick(m->f, 1, 9 / groups + 1);
    int64_t inputs = size_of(x, CHANNELS) / groups, height = pick(m->f, 1, 2);
    tj_value *w = weights(m, TJ_NUMBERS(pool, height, 2, inputs, groups * columns));
    tj_value *in[] = {x, w, weights(m, TJ_NUMBERS(pool, groups * columns))};
    int interleave = any_divisor(m, 2 * height * inputs), stride = pick(m->f, 1, 2);
    return accumulate(m, &tj_op_fixed_conv,
                      (tj_args){in, pick(m->f, 2, 3),
                                TJ_WITH(TJ_INT("groups", groups), TJ_INT("interleave", interleave),
                                        TJ_LIST("strides", TJ_NUMBERS(pool, 1, stride)),
                                        TJ_LIST("before", TJ_NUMBERS(pool, height - 1, 0)),
                                        TJ_LIST("after", TJ_NUMBERS(pool, 0, 1)))});
}

static tj_value *pool(maker *m, tj_value *x)
{
    tj_exprs *exprs = m->b->exprs;
    bool adds = pick(m->f, 0, 1), is_tree = pick(m->f, 0, 1);
    return accumulate(
        m, &tj_op_fixed_pool,
        (tj_args){TJ_IN(x), TJ_WITH(TJ_LIST("window", TJ_NUMBERS(exprs, 3, 1)),
                                    TJ_LIST("before", TJ_NUMBERS(exprs, 2, 0)),
                                    TJ_TEXT("fn", adds ? "add" : "max"),
                                    TJ_FLOAT("fill", adds ? 0 : -0.25), TJ_INT("tree", is_tree))});
}

static tj_value *centre(maker *m, tj_value *x)
{
    int axis = pick(m->f, HEIGHT, CHANNELS), kind = pick(m->f, 0, 4);
    const tj_fn combiners[] = {TJ_ADD, TJ_MIN, TJ_MAX};
    tj_value *total = kind < 3 ? tj_reduce(m->b, combiners[kind], x, 1U << axis | 1U << WIDTH)
                               : accumulate(m, &tj_op_fixed_sum,
                                            (tj_args){TJ_IN(x), TJ_WITH(TJ_INT("axis", axis),
                                                                        TJ_INT("tree", kind - 3))});
    return tj_sub(m->b, x, total);
}

static tj_value *merge(maker *m, tj_value *x)
{
    tj_builder *b = m->b;
    tj_value *y = pick(m->f, 0, 1) ? weights(m, TJ_DIMS(tj_dim(x, CHANNELS)))
                                   : any_cast(m, tj_flip(b, x, CHANNELS));
    const tj_fn fns[] = {TJ_ADD, TJ_SUB, TJ_MUL, TJ_MIN, TJ_MAX, TJ_LESS, TJ_LESS_EQUAL, TJ_EQUAL};
    tj_fn fn = fns[pick(m->f, 0, TJ_COUNT(fns) - 1)];
    y = fn > TJ_MUL ? tj_cast(b, y, x->type.elem) : y;
    tj_value *result = tj_map2(b, fn, x, y);
    if (result->type.elem.kind != TJ_BOOL)
        return result;
    tj_value *is_negative = tj_map2(b, TJ_LESS, x, tj_like(b, x, 0));
    return tj_select(b, tj_map2(b, pick(m->f, 0, 1) ? TJ_AND : TJ_OR, result, is_negative), y, x);
}

static tj_value *join(maker *m, tj_value *x)
{
    tj_builder *b = m->b;
    tj_expr one = tj_number(b->exprs, 1);
    tj_value *first = tj_narrow(b, x, CHANNELS, tj_number(b->exprs, 0), one);
    tj_value *parts[] = {tj_cast(b, any_cast(m, first), x->type.elem), x};
    return tj_pad_axis(b, tj_concat(b, parts, 2, CHANNELS), CHANNELS, one, one, 0.75);
}

static tj_value *look_up(maker *m, tj_value *x)
{
    int bits = pick(m->f, 1, 6), row = pick(m->f, 1, 2);
    tj_elem index = fixed_type(bits, 0, pick(m->f, 0, 1)); /* a negative one counts from the end */
    tj_value *scaled = tj_mul(m->b, x, tj_scalar(m->b, fixed_type(5, 0, true), 8));
    tj_value *table = weights(m, TJ_NUMBERS(m->b->exprs, 1 << bits, row));
    tj_value *rows = TJ_APPLY(m->b, &tj_op_lookup, TJ_IN(table, tj_cast(m->b, scaled, index)));
    return tj_merge_axes(m->b, rows, CHANNELS, CHANNELS + 2);
}

static tj_value *square(maker *m, tj_value *x)
{
    tj_value *rows = tj_merge_axes(m->b, x, 0, CHANNELS);
    tj_value *columns = tj_move_axis(m->b, rows, 0, 1);
    tj_elem accum = any_type(m, m->widest);
    return TJ_APPLY(m->b, &tj_op_fixed_dense, TJ_IN(x, columns), TJ_WITH(TJ_TYPE("accum", accum)));
}

static tj_value *recur(maker *m, tj_value *x)
{
    tj_builder *b = m->b, step = tj_begin_region(b);
    tj_dims shape = TJ_DIMS(tj_dim(x, 0), tj_dim(x, WIDTH), tj_dim(x, CHANNELS));
    tj_value *start = tj_broadcast(b, tj_scalar(b, any_type(m, m->widest), 0), shape);
    tj_value *number = tj_input(&step, NULL, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    tj_value *state = tj_input(&step, NULL, start->type);
    tj_value *row = tj_gather(&step, tj_input(&step, NULL, x->type), number, HEIGHT);
    m->b = &step;
    step.graph->owner = x->node; /* until the scan owns it */
    row =
        tj_cast(&step, tj_add(&step, row, dense(m, state, size_of(x, CHANNELS))), start->type.elem);
    m->b = b;
    tj_graph *region = tj_end_region(b, &step, (tj_value *[]){row, row}, 2);
    region->owner = NULL;
    tj_value *results[2];
    tj_apply_all(
        b, &tj_op_scan,
        (tj_args){TJ_IN(start, x), .regions = &region,
                  TJ_WITH(TJ_LIST("steps", TJ_DIMS(tj_dim(x, HEIGHT))), TJ_INT("carried", 1))},
        results, 2);
    return tj_move_axis(b, results[1], 0, HEIGHT);
}

/* Views of views, of which some are no longer strided. */
static tj_value *rearrange(maker *m, tj_value *x)
{
    tj_builder *b = m->b;
    for (int round = 0; round < 3; round++) {
        int axis = pick(m->f, HEIGHT, CHANNELS), kind = pick(m->f, 0, 3);
        tj_dims shape = *tj_shape(x), index = tj_own_index(b, 4);
        int64_t size = size_of(x, axis), start = pick(m->f, 0, size > 2), step = pick(m->f, 1, 2);
        if (kind == 0) {
            shape.at[axis] = tj_number(b->exprs, tj_ceil_div(size - start, step));
            index.at[axis] = tj_offset(tj_scaled(index.at[axis], step), start);
            x = tj_read(b, x, shape, index);
        } else if (kind == 1) {
            x = tj_flip(b, x, axis);
        } else {
            x = tj_reshape(b, tj_move_axis(b, x, axis, HEIGHT + axis % CHANNELS), shape);
        }
    }
    return x;
}

static tj_graph *random_graph(maker *m, int chains)
{
    static tj_value *(*const layers[])(maker *, tj_value *) = {
        any_dense, any_dense, exact_dense, conv,    conv,      pool,  centre,
        merge,     merge,     join,        look_up, rearrange, recur, square};
    static const int widths[] = {8, 12, 16, 16, 20, 32, 66};
    tj_builder b = tj_builder_for(tj_graph_new(m->f->module));
    m->b = &b;
    tj_dims shape = TJ_NUMBERS(b.exprs, 1, m->is_large ? 33 : 3, m->is_large ? 26 : 2,
                               pick(m->f, m->is_large ? 5 : 1, 6));
    tj_value *input = tj_input(&b, "x", (tj_type){.elem = TJ_ELEM(TJ_F64), .shape = shape});
    for (int chain = 0; chain < chains; chain++) {
        m->widest = widths[pick(m->f, 0, TJ_COUNT(widths) - 1)];
        tj_value *x = any_cast(m, input);
        for (int depth = 0; depth < 3; depth++) {
            x = layers[pick(m->f, 0, TJ_COUNT(layers) - 1 - m->is_large)](m, x);
            show(m, x);
            show(m, x = any_cast(m, x));
        }
    }
    assert_ok(tj_output(&b, m->outputs.at, NULL, m->outputs.count));
    return b.graph;
}

/* Running. */

static samples random_samples(fixture *f, const tj_graph *graph, int sample_count)
{
    int64_t count = sample_count * tj_count(graph->inputs.at[0])->number;
    double *x = TJ_NEW(&f->arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        int kind = pick(f, 0, 15), bits = pick(f, 0, 12);
        x[i] = kind > 3 ? uniform(f, -2, 2)
               : kind   ? ldexp(pick(f, -64, 64), -bits)
                        : ldexp(uniform(f, -1, 1), 3 * bits);
    }
    return (samples){graph, sample_count, x};
}

static void assert_overflows(const samples *s, witness w, double *const *wanted, int64_t count)
{
    if (w.overflows < 0)
        return;
    int64_t total = 0;
    for (int64_t k = 0; k < values_in_output(s, w.overflows); k++)
        total += wanted[w.overflows][k] != 0;
    assert_int_equal(count, total);
}

static void assert_sighting(const samples *s, witness w, double *const *wanted, tj_sighting seen)
{
    assert_overflows(s, w, wanted, seen.overflows);
    double low = INFINITY, high = -INFINITY;
    for (int64_t k = 0; w.values >= 0 && k < values_in_output(s, w.values); k++) {
        low = fmin(low, wanted[w.values][k]);
        high = fmax(high, wanted[w.values][k]);
    }
    assert_true(w.values < 0 ? seen.low <= seen.high : seen.low == low && seen.high == high);
}

static void the_evaluator_agrees_with_the_interpreter(void **state)
{
    fixture *f = *state;
    for (int trial = 0; trial < 416; trial++, renew(f)) {
        maker m = {f, .is_large = trial >= 400};
        const samples s = random_samples(f, random_graph(&m, 1), m.is_large ? 1 : SAMPLES);
        double **wanted = interpret_samples(f, &s);
        double **got = TJ_NEW(&f->arena, double *, m.outputs.count);
        tj_sighting sightings[MAX_WATCHES];
        assert_ok(tj_fpga_evaluate(&f->arena, s.graph, s.count, &s.values, got, sightings));
        assert_outputs(&s, got, wanted, 0);
        for (int i = 0; i < m.watch_count; i++)
            assert_sighting(&s, m.witnesses[i], wanted, sightings[i]);
    }
}

static void assert_emulated(fixture *f, bool is_large)
{
    maker m = {f, .is_large = is_large};
    const samples s =
        random_samples(f, random_graph(&m, is_large ? 5 : 60), is_large ? 2 : SAMPLES);
    trijet_model *model = compile_emulator(f, tj_graph_text(s.graph), f->parameter);
    if (!model)
        skip();
    int64_t overflows[MAX_WATCHES];
    double **wanted = interpret_samples(f, &s);
    assert_outputs(&s, emulate_samples(f, model, &s, overflows), wanted, 0);
    for (int i = 0; i < m.watch_count; i++)
        assert_overflows(&s, m.witnesses[i], wanted, overflows[i]);
}

static void the_emulator_agrees_with_the_interpreter(void **state)
{
    assert_emulated(*state, false);
}

static void the_emulator_agrees_on_images(void **state)
{
    assert_emulated(*state, true);
}

/* An image of 200 x 200 x 4, with a window of 15 x 15 in each layer. */
static void a_program_follows_the_image_and_not_its_windows(void **state)
{
    enum { ELEMENTS = 200 * 200 * 4, ROW_BYTES = 4 * RT_TILE };
    fixture *f = *state;
    tj_builder b = tj_builder_for(tj_graph_new(f->module));
    maker m = {f, &b, 8};
    const tj_type image = {TJ_ELEM(TJ_F64), .shape = TJ_NUMBERS(b.exprs, 1, 200, 200, 4)};
    const tj_elem narrow = fixed_type(8, 4, false);
    const tj_dims window = TJ_NUMBERS(b.exprs, 15, 15), border = TJ_NUMBERS(b.exprs, 7, 7);
    tj_value *x = tj_cast(&b, tj_input(&b, "x", image), narrow);
    tj_value *w = weights(&m, TJ_NUMBERS(b.exprs, 15, 15, 2, 4));
    x = TJ_APPLY(&b, &tj_op_fixed_conv, TJ_IN(x, w),
                 TJ_WITH(TJ_TYPE("accum", narrow), TJ_INT("groups", 2), TJ_LIST("before", border),
                         TJ_LIST("after", border)));
    x = TJ_APPLY(&b, &tj_op_fixed_pool, TJ_IN(x),
                 TJ_WITH(TJ_TYPE("accum", narrow), TJ_LIST("window", window), TJ_TEXT("fn", "max"),
                         TJ_LIST("before", border), TJ_LIST("after", border)));
    assert_ok(tj_output(&b, &x, NULL, 1));
    tj_emulation emulation;
    assert_ok(tj_fpga_emulation(&f->arena, b.graph, false, &emulation));
    assert_in_range(emulation.program.size, 1, 12 * ELEMENTS);
    assert_in_range(emulation.program.start->words * sizeof(int64_t), 1, 6 * ROW_BYTES * ELEMENTS);
}

static void the_evaluator_runs_floats(void **state)
{
    fixture *f = *state;
    const tj_graph *graph = parse(
        f, "%x = input : f32[1,4,3,2]\n"
           "%0 = conv %x, [[[[1, -2, 0.5], [0, 1, 3]]], [[[2, 0, 1], [-1, 1, 0]]]], [0.5, 0, -1]\n"
           "     {before = [1, 0], after = [0, 0]}\n"
           "%1 = tanh %0\n"
           "%2 = max_pool %1 {window = [3, 1]}\n"
           "%3 = softmax %2 {axis = 3}\n"
           "%4 = argmax %2 {axis = 2}\n"
           "%5 = gather [[1, 2], [3, 4], [5, 6]], %4\n"
           "%6 = transpose %3 {order = [0, 1, 3, 2]}\n"
           "%7 = matmul %3, %6\n"
           "%8 = cast %1 {to = fixed<6,1,half_even,saturate>}\n"
           "%9 = cast %8 {to = f32}\n"
           "%10 = exp %9\n"
           "output %3, %5, %7, %10");
    double x[SAMPLES * 24], *got[4];
    for (int i = 0; i < TJ_COUNT(x); i++)
        x[i] = (float)uniform(f, -1, 1);
    const samples s = {graph, SAMPLES, x};
    assert_ok(tj_fpga_evaluate(&f->arena, graph, s.count, &s.values, got, NULL));
    assert_outputs(&s, got, interpret_samples(f, &s), 1e-6);
}

#define ON_CPU(cpu)                                                                              \
    {                                                                                            \
        "the emulator on " cpu, the_emulator_agrees_with_the_interpreter, set_up, tear_down, cpu \
    }

int main(int count, char **arguments)
{
    cmocka_set_test_filter(count > 1 ? arguments[1] : "*");
    const struct CMUnitTest tests[] = {
        TEST(the_evaluator_agrees_with_the_interpreter),
        TEST(the_evaluator_runs_floats),
        TEST(a_program_follows_the_image_and_not_its_windows),
        {"the emulator on images", the_emulator_agrees_on_images, set_up, tear_down, "generic"},
        ON_CPU("avx512"),
        ON_CPU("avx2"),
        ON_CPU("generic"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
