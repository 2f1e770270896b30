/* Seeded casts in every mode: the interpreter, the evaluator and the emulator against ap_fixed and
 * ac_fixed, whose headers come from the hls4ml package of $TRIJET_PYTHON. */
#include <math.h>
#include <stdlib.h>

#include "base/files.h"
#include "base/process.h"
#include "codegen/library.h"
#include "emulator_rig.h"
#include "ir/fixed.h"
#include "targets/fpga/evaluate.h"

enum { ROUNDINGS = TJ_ROUND_HALF_EVEN + 1, OVERFLOWS = 7, CASES = ROUNDINGS * OVERFLOWS * 3 };
enum { SAMPLES = 100, PIECES = 3, INPUTS = PIECES + 1 }; /* the last input is a float */

typedef struct {
    tj_elem from, to; /* `from` is f64, or fixed point that is put together from its pieces */
    int first_output;
} cast_case;

/* Values go in and out a bit at a time, so that no other cast of the library's takes part. */
static const char prelude[] =
    "#include <ap_fixed.h>\n#include <ac_fixed.h>\n"
    "template <class T> void get(const double *pieces, T &x) {\n"
    "    x = 0;\n"
    "    for (int i = 0; i < T::width; i++) x[i] = ((long)pieces[i / 48] >> i % 48 & 1) != 0;\n"
    "}\n"
    "void get(const double *pieces, double &x) { x = pieces[3]; }\n"
    "template <class F, class T> void cast(const double *in, double *out) {\n"
    "    F x;\n"
    "    get(in, x);\n"
    "    T y = x;\n"
    "    for (int i = 0; i < T::width; i++) out[i / 48] += y[i] ? double(1L << i % 48) : 0;\n"
    "}\n"
    "extern \"C\" { void (*casts[])(const double *, double *) = {\n";

static const char build_script[] =
    "set -e\n"
    "from=$(\"${TRIJET_PYTHON:-python3}\" -c 'import importlib.util as u; "
    "print(u.find_spec(\"hls4ml\").submodule_search_locations[0])') || { touch missing; exit; }\n"
    "g++ -std=c++14 -w -fPIC -shared -o casts.so casts.cpp -I \"$from/templates/vivado/ap_types\" "
    "-I \"$from/templates/catapult/ac_types/include\"\n";

typedef void library_cast(const double *in, double *out);

static int any_width(fixture *f, int least)
{
    static const int most[] = {6, 12, 24, 33, 66, 140};
    return pick(f, least, most[pick(f, 0, TJ_COUNT(most) - 1)]);
}

/* The libraries assert that a bit which they round by lies in the source, and let a type of one
 * bit break its symmetry, so neither is asked of them. */
static cast_case case_number(fixture *f, int number)
{
    static const int overflows[] = {TJ_WRAP,
                                    TJ_SATURATE,
                                    TJ_SATURATE_TO_ZERO,
                                    TJ_SATURATE_SYMMETRIC,
                                    TJ_WRAP_SIGN_MAGNITUDE,
                                    TJ_WRAP,
                                    TJ_WRAP_SIGN_MAGNITUDE};
    int mode = number / ROUNDINGS % OVERFLOWS, overflow = overflows[mode];
    int width = any_width(f, 2), fraction = pick(f, -3, width + 3);
    cast_case c = {
        TJ_ELEM(TJ_F64),
        fixed_type(width, fraction, overflow != TJ_WRAP_SIGN_MAGNITUDE && !pick(f, 0, 2))};
    c.to.rounding = (uint8_t)(number % ROUNDINGS);
    c.to.overflow = (uint8_t)overflow;
    c.to.saturation_bits = (uint8_t)(mode > 4 ? pick(f, 1, (int)tj_min(width, 4)) : 0);
    int dropped = pick(f, -2, pick(f, 0, 3) ? 3 : 40), spare = pick(f, -1, pick(f, 0, 3) ? 3 : 40);
    int from =
        (int)tj_min(tj_max(width + dropped + spare, tj_max(dropped, 0) + 2), PIECES * PIECE_BITS);
    if (number >= CASES / 3)
        c.from = fixed_type(from, fraction + dropped, !pick(f, 0, 3));
    return c;
}

static bool has_ac_form(tj_elem type)
{
    return type.overflow != TJ_WRAP_SIGN_MAGNITUDE && !type.saturation_bits;
}

static const char *cpp_type(tj_arena *arena, tj_elem t, bool is_ac)
{
    static const char *const roundings[] = {"TRN",      "TRN_ZERO", "RND",     "RND_MIN_INF",
                                            "RND_ZERO", "RND_INF",  "RND_CONV"};
    static const char *const overflows[] = {"WRAP", "SAT", "SAT_ZERO", "SAT_SYM", "WRAP_SM"};
    if (t.kind != TJ_FIXED)
        return "double";
    return is_ac ? tj_format(arena, "ac_fixed<%d, %d, %d, AC_%s, AC_%s>", t.width, t.integer,
                             !t.is_unsigned, roundings[t.rounding], overflows[t.overflow])
                 : tj_format(arena, "ap_%sfixed<%d, %d, AP_%s, AP_%s, %d>",
                             t.is_unsigned ? "u" : "", t.width, t.integer, roundings[t.rounding],
                             overflows[t.overflow], t.saturation_bits);
}

/* Two for each case: that of ap_fixed, and that of ac_fixed or null. */
static library_cast *const *build_library_casts(fixture *f, const cast_case *cases)
{
    tj_arena *arena = &f->arena;
    tj_text source = {.arena = arena};
    tj_print(&source, "%s", prelude);
    for (int i = 0; i < 2 * CASES; i++)
        if (i % 2 && !has_ac_form(cases[i / 2].to))
            tj_print(&source, "nullptr,\n");
        else
            tj_print(&source, "cast<%s, %s>,\n", cpp_type(arena, cases[i / 2].from, i % 2),
                     cpp_type(arena, cases[i / 2].to, i % 2));
    tj_print(&source, "}; }\n");
    const char *folder, *words[] = {tj_find_program(arena, "sh"), "-c", build_script, NULL};
    const tj_bytes text = tj_bytes_of(source.chars);
    assert_ok(tj_temporary_folder(arena, NULL, &folder));
    assert_ok(tj_write_file(arena, tj_path(arena, folder, "casts.cpp"), 0600, &text, 1));
    assert_ok(tj_run_commands(arena, folder, &(tj_strings){words, TJ_COUNT(words)}, 1, NULL, ""));
    if (!tj_read_file(arena, tj_path(arena, folder, "missing"), &(tj_bytes){0}))
        skip();
    tj_library library = {tj_path(arena, folder, "casts.so"), .copied = true};
    void *casts;
    assert_ok(tj_read_file(arena, library.path, &library.contents));
    assert_ok(tj_library_load(arena, &library, "casts", &casts));
    return casts;
}

static tj_value *input_at(tj_builder *b, tj_value *input, int position)
{
    return tj_narrow(b, input, 0, tj_number(b->exprs, position), tj_number(b->exprs, 1));
}

static tj_value *source_of(tj_builder *b, tj_value *input, int number, tj_elem from)
{
    tj_value *sum = NULL;
    for (int low = 0; low < from.width; low += PIECE_BITS) {
        tj_value *piece = tj_cast(b, input_at(b, input, number * INPUTS + low / PIECE_BITS),
                                  fixed_type(PIECE_BITS, 0, true));
        int exponent = low - (from.width - from.integer);
        piece = tj_mul(b, piece, tj_scalar(b, fixed_type(1, -exponent, true), ldexp(1, exponent)));
        sum = sum ? tj_add(b, sum, piece) : piece;
    }
    return sum ? tj_cast(b, sum, from) : input_at(b, input, number * INPUTS + PIECES);
}

static tj_graph *graph_of(fixture *f, cast_case *cases)
{
    tj_builder b = tj_builder_for(tj_graph_new(f->module));
    tj_value *input =
        tj_input(&b, "x", (tj_type){TJ_ELEM(TJ_F64), .shape = TJ_NUMBERS(b.exprs, CASES * INPUTS)});
    tj_values outputs = {0};
    for (int i = 0; i < CASES; i++) {
        cases[i].first_output = outputs.count;
        add_pieces(&b, tj_cast(&b, source_of(&b, input, i, cases[i].from), cases[i].to), &outputs);
    }
    assert_ok(tj_output(&b, outputs.at, NULL, outputs.count));
    return b.graph;
}

/* Runs of equal bits, which make ties, carries and the ends of ranges likely. */
static rt_wide any_bits(fixture *f, int count, int last_bit)
{
    rt_wide x = rt_wide_of(-pick(f, 0, 1));
    for (int bit = count - 1, value = x.high < 0; bit >= 0; bit--) {
        bool matters = bit > count - 7 || abs(bit - last_bit) < 3;
        value ^= !pick(f, 0, matters ? 2 : count);
        x = rt_wide_add(rt_wide_left(x, 1), rt_wide_of(value));
    }
    return x;
}

static void fill_sample(fixture *f, const cast_case *c, double *inputs)
{
    int fraction = c->to.width - c->to.integer;
    int dropped = c->from.kind == TJ_FIXED ? c->from.width - c->from.integer - fraction : 3;
    rt_wide raw = any_bits(f, c->to.width + dropped + pick(f, -1, pick(f, 0, 7) ? 3 : 60), dropped);
    for (int i = 0; i < PIECES; i++)
        inputs[i] = (double)rt_wide_lowest(rt_wide_right(raw, i * PIECE_BITS), PIECE_BITS).low;
    inputs[PIECES] = (double)rt_wide_value(raw, -fraction - dropped - (pick(f, 0, 9) ? 0 : 70));
}

static void compare_case(fixture *f, const cast_case *c, library_cast *cast, bool is_ac,
                         const double *inputs, double *const *outputs)
{
    for (int sample = 0; cast && sample < SAMPLES; sample++, inputs += CASES * INPUTS) {
        double pieces[PIECES] = {0};
        cast(inputs, pieces);
        for (int low = 0; low < c->to.width; low += PIECE_BITS) {
            double own = ldexp(outputs[c->first_output + low / PIECE_BITS][sample],
                               c->to.width - c->to.integer - low);
            if (own != pieces[low / PIECE_BITS])
                fail_msg("%s to %s, of %.0f %.0f %.0f or %a: the bits from %d are %.0f, not %.0f",
                         cpp_type(&f->arena, c->from, is_ac), cpp_type(&f->arena, c->to, is_ac),
                         inputs[2], inputs[1], inputs[0], inputs[PIECES], low, own,
                         pieces[low / PIECE_BITS]);
        }
    }
}

static void casts_agree_with_ap_fixed_and_ac_fixed(void **state)
{
    fixture *f = *state;
    cast_case cases[CASES];
    for (int i = 0; i < CASES; i++)
        cases[i] = case_number(f, i);
    double *inputs = TJ_NEW(&f->arena, double, SAMPLES *CASES *INPUTS);
    for (int i = 0; i < SAMPLES * CASES; i++)
        fill_sample(f, &cases[i % CASES], inputs + i * INPUTS);
    const samples s = {graph_of(f, cases), SAMPLES, inputs};
    double **wanted = interpret_samples(f, &s);
    double **got = TJ_NEW(&f->arena, double *, s.graph->output->input_count);
    assert_ok(tj_fpga_evaluate(&f->arena, s.graph, s.count, &s.values, got, NULL));
    assert_outputs(&s, got, wanted, 0);
    trijet_model *model = compile_emulator(f, tj_graph_text(s.graph), "native");
    assert_outputs(&s, emulate_samples(f, model, &s, NULL), wanted, 0);

    library_cast *const *casts = build_library_casts(f, cases);
    for (int i = 0; i < 2 * CASES; i++)
        compare_case(f, &cases[i / 2], casts[i], i % 2, inputs + i / 2 * INPUTS, wanted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(casts_agree_with_ap_fixed_and_ac_fixed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
