/* The shape, product and window operators against plain loops, on random sizes. Every other round
 * the sizes are symbols. */
#include <math.h>
#include <string.h>

#include "support.h"

enum { ROUNDS = 300 };

typedef struct {
    fixture *f;
    tj_builder b;
    bool symbolic;
    tj_tensor in[2];
    tj_tensor out;
} trial;

#define EACH_TRIAL(t, state) for (trial t = {.f = *(state)}; next_trial(&t, &round);)

static bool next_trial(trial *t, int *round)
{
    renew(t->f);
    *t = (trial){t->f, tj_builder_for(tj_graph_new(t->f->module)), *round % 2};
    return ++*round <= ROUNDS;
}

/* The axes whose bits are set in `open` may be symbols. */
static tj_value *input(trial *t, const int64_t *dims, int rank, unsigned open)
{
    tj_type type = {.shape = tj_numbers(t->b.exprs, dims, rank)};
    t->in[t->b.graph->inputs.count] = random_tensor(t->f, &type, NULL);
    for (int i = 0; i < rank; i++)
        if (t->symbolic && open >> i & 1)
            type.shape.at[i] =
                tj_symbol(t->b.exprs, tj_format(t->b.arena, "n%d", t->b.exprs->symbols.count));
    return tj_input(&t->b, NULL, type);
}

static void run(trial *t, tj_value *result)
{
    tj_tensor *outputs;
    assert_ok(tj_output(&t->b, &result, NULL, 1));
    assert_ok(interpret(t->f, t->b.graph, t->in, &outputs));
    t->out = outputs[0];
}

static int64_t position(const tj_tensor *tensor, const int64_t *index)
{
    int64_t flat = 0;
    for (int i = 0; i < tensor->rank; i++) {
        if (index[i] < 0 || index[i] >= tensor->dims[i])
            return -1;
        flat = flat * tensor->dims[i] + index[i];
    }
    return flat;
}

static double at(const tj_tensor *tensor, const int64_t *index, double outside)
{
    return position(tensor, index) < 0 ? outside : tj_tensor_at(tensor, position(tensor, index));
}
#define INDEX(...) ((const int64_t[TJ_MAX_RANK]){__VA_ARGS__})

/* Steps through every index of a shape, starting before the first. */
static bool advance(const int64_t *dims, int rank, int64_t *index, int64_t *count)
{
    int64_t rest = (*count)++;
    for (int i = rank - 1; i >= 0; rest /= dims[i--]) {
        if (!dims[i])
            return false;
        index[i] = rest % dims[i];
    }
    return rest == 0;
}
#define EACH_INDEX(i, dims, rank) \
    for (int64_t i[TJ_MAX_RANK], i##_count = 0; advance(dims, rank, i, &i##_count);)

static void expect(const trial *t, const int64_t *index, double wanted)
{
    double got = at(&t->out, index, NAN);
    if (got != wanted && !(fabs(got - wanted) < 1e-4))
        fail_msg("%g is not %g in\n%s", got, wanted, tj_graph_text(t->b.graph));
}

static void random_dims(fixture *f, int64_t *dims, int count, int low, int high)
{
    for (int i = 0; i < count; i++)
        dims[i] = pick(f, low, high);
}

static void reshape_then_transpose(void **state)
{
    int round = 0;
    EACH_TRIAL(t, state) {
        int64_t dims[4];
        random_dims(t.f, dims, 4, 1, 5);
        tj_value *x = input(&t, dims, 4, (unsigned)pick(t.f, 0, 15));
        int first = pick(t.f, 0, 3);
        tj_dims shape =
            TJ_DIMS(tj_dim(x, first), tj_times(tj_dim(x, first ^ 1), tj_dim(x, first ^ 2)),
                    tj_dim(x, first ^ 3));
        run(&t, tj_transpose(&t.b, tj_reshape(&t.b, x, shape), TJ_NUMBERS(t.b.exprs, 2, 0, 1)));
        const int64_t *out = t.out.dims;
        assert_int_equal(out[1], dims[first]);
        EACH_INDEX(i, out, 3)
            expect(&t, i, tj_tensor_at(&t.in[0], (i[1] * out[2] + i[2]) * out[0] + i[0]));
    }
}

static int64_t folded(const char *mode, int64_t i, int64_t size)
{
    while (strcmp(mode, "constant") != 0 && (i < 0 || i >= size)) {
        if (!strcmp(mode, "wrap"))
            i += i < 0 ? size : -size;
        else if (!strcmp(mode, "edge") || size == 1)
            i = i < 0 ? 0 : size - 1;
        else
            i = i < 0 ? -i : 2 * (size - 1) - i;
    }
    return i;
}

static void pad_in_every_mode(void **state)
{
    static const char *const modes[] = {"constant", "edge", "reflect", "wrap"};
    int round = 0;
    EACH_TRIAL(t, state) {
        int64_t dims[2], before[2], after[2];
        random_dims(t.f, dims, 2, 1, 4);
        random_dims(t.f, before, 2, -1, 6);
        random_dims(t.f, after, 2, 0, 6);
        const char *mode = modes[pick(t.f, 0, 3)];
        run(&t, TJ_APPLY(&t.b, &tj_op_pad, TJ_IN(input(&t, dims, 2, 3)),
                         TJ_WITH(TJ_LIST("before", tj_numbers(t.b.exprs, before, 2)),
                                 TJ_LIST("after", tj_numbers(t.b.exprs, after, 2)),
                                 TJ_TEXT("mode", mode), TJ_FLOAT("fill", 7))));
        EACH_INDEX(i, INDEX(dims[0] + before[0] + after[0], dims[1] + before[1] + after[1]), 2)
            expect(&t, i,
                   at(&t.in[0],
                      INDEX(folded(mode, i[0] - before[0], dims[0]),
                            folded(mode, i[1] - before[1], dims[1])),
                      7));
    }
}

static void matmul_broadcasts_batches(void **state)
{
    int round = 0;
    EACH_TRIAL(t, state) {
        int64_t batch = pick(t.f, 1, 3), m = pick(t.f, 0, 4), n = pick(t.f, 1, 11);
        int64_t k = round % 10 ? pick(t.f, 0, 9) : 131, left = pick(t.f, 0, 1) ? batch : 1;
        tj_value *x = input(&t, INDEX(2, left, m, k), 4, (unsigned)pick(t.f, 0, 15));
        run(&t, tj_matmul(&t.b, x, input(&t, INDEX(batch, k, n), 3, (unsigned)pick(t.f, 0, 7))));
        EACH_INDEX(i, INDEX(2, batch, m, n), 4) {
            double sum = 0;
            for (int64_t j = 0; j < k; j++)
                sum += at(&t.in[0], INDEX(i[0], i[1] % left, i[2], j), NAN)
                       * at(&t.in[1], INDEX(i[1], j, i[3]), NAN);
            expect(&t, i, sum);
        }
    }
}

/* Over two axes of position. */
typedef struct {
    int64_t size[2], window[2], strides[2], dilations[2], before[2], after[2];
    tj_attrs attrs;
} window;

static int64_t span(const window *w, int i)
{
    return (w->window[i] - 1) * w->dilations[i] + 1;
}

static int64_t slack(const window *w, int i)
{
    return w->size[i] + w->before[i] + w->after[i] - span(w, i);
}

static int64_t tap(const window *w, int i, int64_t output, int64_t k)
{
    return output * w->strides[i] + k * w->dilations[i] - w->before[i];
}

static window random_window(trial *t)
{
    window w = {0};
    random_dims(t->f, w.window, 2, 1, 3);
    random_dims(t->f, w.strides, 2, 1, 3);
    random_dims(t->f, w.dilations, 2, 1, 2);
    for (int i = 0; i < 2; i++) {
        w.size[i] = span(&w, i) + pick(t->f, 0, 4);
        w.before[i] = pick(t->f, 0, (int)w.window[i] - 1);
        w.after[i] = pick(t->f, 0, (int)w.window[i] - 1);
    }
    const char *const names[] = {"strides", "dilations", "before", "after"};
    const int64_t *lists[] = {w.strides, w.dilations, w.before, w.after};
    for (int i = 0; i < TJ_COUNT(names); i++)
        TJ_PUSH(t->b.arena, w.attrs, TJ_LIST(names[i], tj_numbers(t->b.exprs, lists[i], 2)));
    return w;
}

/* Both convolutions join the same pairs of places, in opposite directions. */
static void check_convolution(trial *t, bool is_transposed)
{
    window w = random_window(t);
    int64_t groups = pick(t->f, 1, 3), inputs = pick(t->f, 1, 2), outputs = pick(t->f, 1, 3);
    tj_value *x = input(t, INDEX(2, w.size[0], w.size[1], groups * inputs), 4, 7);
    tj_value *taps = input(t, INDEX(w.window[0], w.window[1], inputs, groups * outputs), 4, 0);
    TJ_PUSH(t->b.arena, w.attrs, TJ_INT("groups", groups));
    run(t, TJ_APPLY(&t->b, is_transposed ? &tj_op_conv_transpose : &tj_op_conv, TJ_IN(x, taps),
                    .attrs = w.attrs.at, .attr_count = w.attrs.count));
    for (int i = 0; i < 2; i++)
        assert_int_equal(t->out.dims[1 + i],
                         is_transposed ? tap(&w, i, w.size[i] - 1, w.window[i] - 1) + 1 - w.after[i]
                                       : slack(&w, i) / w.strides[i] + 1);
    double *sums = TJ_NEW(t->b.arena, double, tj_tensor_count(&t->out));
    EACH_INDEX(near, is_transposed ? t->in[0].dims : t->out.dims, 3) {
        EACH_INDEX(k, t->in[1].dims, 4) {
            int64_t far[] = {near[0], tap(&w, 0, near[1], k[0]), tap(&w, 1, near[2], k[1]), 0};
            int64_t *from = is_transposed ? near : far, *to = is_transposed ? far : near;
            from[3] = k[3] / outputs * inputs + k[2];
            to[3] = k[3];
            if (position(&t->out, to) >= 0)
                sums[position(&t->out, to)] += at(&t->in[0], from, 0) * at(&t->in[1], k, NAN);
        }
    }
    EACH_INDEX(i, t->out.dims, 4)
        expect(t, i, sums[position(&t->out, i)]);
}

static void convolutions(void **state)
{
    int round = 0;
    EACH_TRIAL(t, state)
        check_convolution(&t, round % 4 < 2);
}

static double pooled(const trial *t, const window *w, const int64_t *i, int kind)
{
    double peak = -INFINITY, sum = 0, inside = 0, padded = 0;
    EACH_INDEX(k, w->window, 2) {
        const int64_t *place = INDEX(i[0], tap(w, 0, i[1], k[0]), tap(w, 1, i[2], k[1]), i[3]);
        peak = fmax(peak, at(&t->in[0], place, -INFINITY));
        sum += at(&t->in[0], place, 0);
        inside += position(&t->in[0], place) >= 0;
        padded += place[1] < w->size[0] + w->after[0] && place[2] < w->size[1] + w->after[1];
    }
    return kind == 0 ? peak : sum / (kind == 1 ? inside : padded);
}

static void pooling(void **state)
{
    int round = 0;
    EACH_TRIAL(t, state) {
        window w = random_window(&t);
        int kind = pick(t.f, 0, 2), rounds_up = pick(t.f, 0, 1);
        TJ_PUSH(t.b.arena, w.attrs, TJ_LIST("window", tj_numbers(t.b.exprs, w.window, 2)));
        TJ_PUSH(t.b.arena, w.attrs, TJ_INT("ceil", rounds_up));
        if (kind == 2)
            TJ_PUSH(t.b.arena, w.attrs, TJ_INT("count_padding", 1));
        run(&t, TJ_APPLY(&t.b, kind ? &tj_op_avg_pool : &tj_op_max_pool,
                         TJ_IN(input(&t, INDEX(2, w.size[0], w.size[1], 3), 4, 7)),
                         .attrs = w.attrs.at, .attr_count = w.attrs.count));
        for (int i = 0; i < 2; i++) {
            int64_t last = (slack(&w, i) + rounds_up * (w.strides[i] - 1)) / w.strides[i];
            assert_int_equal(t.out.dims[1 + i],
                             last + (!rounds_up || tap(&w, i, last, 0) < w.size[i]));
        }
        EACH_INDEX(i, t.out.dims, 4)
            expect(&t, i, pooled(&t, &w, i, kind));
    }
}

static void reduce_over_any_axes(void **state)
{
    int round = 0;
    EACH_TRIAL(t, state) {
        int64_t dims[3], kept[3], dropped[3];
        random_dims(t.f, dims, 3, round % 8 > 0, 4);
        dims[pick(t.f, 0, 2)] = pick(t.f, 0, 3) ? pick(t.f, 1, 12) : 130;
        unsigned axes = (unsigned)pick(t.f, 0, 7);
        run(&t, tj_reduce(&t.b, TJ_ADD, input(&t, dims, 3, 7), axes));
        for (int i = 0; i < 3; i++) {
            kept[i] = axes >> i & 1 ? 1 : dims[i];
            dropped[i] = axes >> i & 1 ? dims[i] : 1;
        }
        EACH_INDEX(i, kept, 3) {
            double sum = 0;
            EACH_INDEX(k, dropped, 3)
                sum += at(&t.in[0], INDEX(i[0] + k[0], i[1] + k[1], i[2] + k[2]), NAN);
            expect(&t, i, sum);
        }
    }
}

/* Each product is rounded to f32, and they are added in order, in double. */
static void a_wide_product_has_the_bits_of_its_terms(void **state)
{
    int round = ROUNDS - 12;
    EACH_TRIAL(t, state) {
        const int64_t rows = pick(t.f, 1, 3), terms = pick(t.f, 2, 300),
                      columns = pick(t.f, 8, 300);
        const int64_t dims[] = {2, rows, 1, 1, columns};
        tj_value *x = input(&t, (int64_t[]){2, rows, 3, terms, 1}, 5, 0);
        tj_value *w = input(&t, (int64_t[]){2, 1, 3, terms, columns}, 5, 0);
        run(&t, round % 2 ? tj_contract(&t.b, x, w, 12) : tj_contract(&t.b, w, x, 12));
        EACH_INDEX(i, dims, 5) {
            double sum = 0;
            for (int64_t k = 0; k < 3 * terms; k++)
                sum += (float)(at(&t.in[0], INDEX(i[0], i[1], k / terms, k % terms, 0), NAN)
                               * at(&t.in[1], INDEX(i[0], 0, k / terms, k % terms, i[4]), NAN));
            assert_true(at(&t.out, i, NAN) == (float)sum);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(reshape_then_transpose),
        TEST(pad_in_every_mode),
        TEST(matmul_broadcasts_batches),
        TEST(convolutions),
        TEST(pooling),
        TEST(reduce_over_any_axes),
        TEST(a_wide_product_has_the_bits_of_its_terms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
