/* The expression algebra against plain arithmetic, on random expressions at random points. */
#include "support.h"

enum { POINTS = 24, SYMBOLS = 2, AXES = 3, ROUNDS = 6000 };

/* An expression, and what plain arithmetic gives at each point. */
typedef struct {
    tj_expr e;
    int64_t value[POINTS];
    bool undefined[POINTS]; /* some divisor was not positive */
} sample;

typedef struct {
    fixture *f;
    sample leaves[SYMBOLS + AXES];
    int64_t symbols[POINTS][SYMBOLS];
} space;

static int64_t floor_div(int64_t a, int64_t b)
{
    return (a - ((a % b) + b) % b) / b;
}

static sample number(space *s, int64_t value)
{
    sample result = {.e = tj_number(s->f->exprs, value)};
    for (int p = 0; p < POINTS; p++)
        result.value[p] = value;
    return result;
}

typedef enum { PLUS, MINUS, TIMES, OVER, MODULO, LEAST, GREATEST } operation;

static sample apply(operation op, sample a, sample b)
{
    static tj_expr (*const symbolic[])(tj_expr, tj_expr) = {
        tj_plus, tj_minus, tj_times, tj_over, tj_modulo, tj_least, tj_greatest};
    sample result = {.e = symbolic[op](a.e, b.e)};
    for (int p = 0; p < POINTS; p++) {
        int64_t x = a.value[p], y = b.value[p], quotient = y > 0 ? floor_div(x, y) : 0;
        const int64_t plain[] = {x + y,        x - y,       x * y, quotient, x - y * quotient,
                                 tj_min(x, y), tj_max(x, y)};
        result.value[p] = plain[op];
        result.undefined[p] =
            a.undefined[p] || b.undefined[p] || ((op == OVER || op == MODULO) && y <= 0);
    }
    return result;
}

/* Sizes, and axes whose extents are a number, a size and a multiple of a size. */
static void start(space *s, fixture *f)
{
    renew(f);
    *s = (space){.f = f, .leaves = {{tj_symbol(f->exprs, "n")}, {tj_symbol(f->exprs, "m")}}};
    for (int p = 0; p < POINTS; p++)
        for (int i = 0; i < SYMBOLS; i++)
            s->symbols[p][i] = s->leaves[i].value[p] = pick(f, 0, p % 2 ? 3 : 12);
    sample extents[AXES] = {number(s, pick(f, 1, 12)), s->leaves[0],
                            apply(TIMES, s->leaves[1], number(s, pick(f, 1, 4)))};
    for (int i = 0; i < AXES; i++) {
        sample *axis = &s->leaves[SYMBOLS + i];
        axis->e = tj_axis(f->exprs, i, extents[i].e);
        for (int p = 0; p < POINTS; p++) {
            int last = (int)extents[i].value[p] - 1;
            axis->value[p] = p % 3 ? pick(f, 0, last) : last;
            axis->undefined[p] = last < 0;
        }
    }
}

static sample random_sample(space *s, int depth)
{
    fixture *f = s->f;
    if (depth == 0 || pick(f, 0, 9) == 0)
        return pick(f, 0, 3) ? s->leaves[pick(f, 0, SYMBOLS + AXES - 1)]
                             : number(s, pick(f, -6, 12));
    operation op = pick(f, PLUS, GREATEST);
    sample a = random_sample(s, depth - 1);
    bool is_plain = op >= TIMES && op <= MODULO && pick(f, 0, 2);
    return apply(op, a, is_plain ? number(s, pick(f, 1, 12)) : random_sample(s, depth - 1));
}

static int64_t value_at(const space *s, tj_expr e, int p)
{
    tj_expr axes[AXES];
    for (int i = 0; i < AXES; i++)
        axes[i] = tj_number(s->f->exprs, s->leaves[SYMBOLS + i].value[p]);
    return tj_evaluate(tj_substitute(e, axes, AXES), s->symbols[p]);
}

static void assert_sound(const space *s, const sample *x)
{
    bool proved = tj_proves_nonnegative(x->e);
    for (int p = 0; p < POINTS && !s->f->exprs->overflowed; p++) {
        int64_t value = x->value[p];
        if (!x->undefined[p]
            && (value_at(s, x->e, p) != value || (double)value < x->e->low
                || (double)value > x->e->high || (proved && value < 0)))
            fail_msg("%s in [%g, %g], proved %d, is %lld and should be %lld", tj_expr_text(x->e),
                     x->e->low, x->e->high, proved, (long long)value_at(s, x->e, p),
                     (long long)value);
    }
}

static void simplifications_bounds_and_proofs_are_sound(void **state)
{
    space s;
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 20 == 0)
            start(&s, *state);
        s.f->exprs->overflowed = false;
        sample x = random_sample(&s, 1 + round % 4);
        assert_sound(&s, &x);
        /* The tightest claim that is false. */
        int64_t least = INT32_MAX;
        for (int p = 0; p < POINTS; p++)
            least = x.undefined[p] ? least : tj_min(least, x.value[p]);
        x = apply(MINUS, x, number(&s, least + 1));
        assert_sound(&s, &x);
    }
}

static void text_reads_back_with_the_same_value(void **state)
{
    fixture *f = *state;
    space s;
    for (int round = 0; round < ROUNDS / 4; round++) {
        if (round % 20 == 0)
            start(&s, f);
        sample x = random_sample(&s, 1 + round % 3);
        const char *text = tj_format(
            &f->arena, "%%0 = index {shape = [9, 9, 9], values = [%s]} output", tj_expr_text(x.e));
        x.e = tj_attr_dims(parse(f, text)->first, "values")->at[0];
        assert_sound(&s, &x);
    }
}

static void flatten_undoes_unflatten(void **state)
{
    fixture *f = *state;
    for (int round = 0; round < 200; round++) {
        tj_dims shape = {0};
        for (int rank = pick(f, 1, 4); rank; rank--)
            tj_dims_push(&shape, pick(f, 0, 3) ? tj_number(f->exprs, pick(f, 1, 6))
                                               : tj_symbol(f->exprs, rank % 2 ? "n" : "m"));
        tj_expr position = tj_axis(f->exprs, 0, tj_product(f->exprs, &shape));
        tj_dims index = tj_unflatten(&shape, position);
        assert_string_equal(tj_expr_text(tj_flatten(f->exprs, &shape, &index)),
                            tj_expr_text(position));
        index = tj_axes_over(f->exprs, &shape, 0);
        tj_dims again = tj_unflatten(&shape, tj_flatten(f->exprs, &shape, &index));
        if (tj_dims_static(&shape))
            assert_string_equal(tj_dims_text(&f->arena, &again), tj_dims_text(&f->arena, &index));
    }
}

static void equal_polynomials_are_one_pointer(void **state)
{
    fixture *f = *state;
    tj_expr n = tj_symbol(f->exprs, "n"), m = tj_symbol(f->exprs, "m");
    assert_ptr_equal(tj_times(tj_plus(n, m), tj_minus(n, m)),
                     tj_minus(tj_times(n, n), tj_times(m, m)));
    assert_ptr_equal(tj_over(tj_scaled(tj_times(n, m), 384), tj_scaled(m, 12)), tj_scaled(n, 32));
    assert_ptr_equal(tj_least(tj_plus(n, m), n), n);
    assert_ptr_equal(tj_least(n, tj_number(f->exprs, INT64_MAX)), n);
    assert_true(tj_proves_nonnegative(tj_minus(n, tj_scaled(tj_over_int(n, 2), 2))));
}

static void overflow_is_noticed(void **state)
{
    fixture *f = *state;
    tj_scaled(tj_number(f->exprs, INT64_MAX), 2);
    assert_true(f->exprs->overflowed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(simplifications_bounds_and_proofs_are_sound),
        TEST(text_reads_back_with_the_same_value),
        TEST(flatten_undoes_unflatten),
        TEST(equal_polynomials_are_one_pointer),
        TEST(overflow_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
