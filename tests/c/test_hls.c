/* The written C++, built with g++, gives the interpreter's bits. A build takes seconds, so one
 * seeded design holds every kind of layer. TRIJET_HLS_SEEDS asks for more designs than one. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "support.h"
#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/hls/hls.h"

enum { SAMPLES = 12 };

typedef struct {
    fixture *f;
    tj_builder b;
    tj_values outputs;
} design;

#define TEXT(...) tj_format(&d->f->arena, __VA_ARGS__)
#define ONE_OF(...) TJ_NAMES(__VA_ARGS__)[pick(d->f, 0, TJ_COUNT(TJ_NAMES(__VA_ARGS__)) - 2)]

static tj_value *port(design *d, const char *name, const char *type, tj_dims shape)
{
    tj_elem elem;
    assert_true(tj_elem_parse(&type, &elem));
    return tj_cast(&d->b, tj_input(&d->b, name, (tj_type){TJ_ELEM(TJ_F64), .shape = shape}), elem);
}

/* A layer whose text reads %x and %z, and defines %y. */
static tj_value *inner(design *d, tj_value *x, tj_value *z, const char *body)
{
    tj_arena *arena = &d->f->arena;
    tj_graph *region =
        parse(d->f, TEXT("%%x = input : %s\n%s%s\n%s\noutput %%y", tj_type_text(arena, &x->type),
                         z ? "%z = input : " : "", z ? tj_type_text(arena, &z->type) : "", body));
    d->b.layer = "a \"layer\" */ \\\n#error";
    tj_node *call =
        tj_make(&d->b, &tj_op_call, (tj_args){(tj_value *[]){x, z}, z ? 2 : 1, .regions = &region});
    assert_ok(d->b.status);
    return call->out;
}

/* The same, and its result is compared. */
static tj_value *layer(design *d, tj_value *x, tj_value *z, const char *body)
{
    tj_value *y = inner(d, x, z, body);
    TJ_PUSH(&d->f->arena, d->outputs, tj_cast(&d->b, y, TJ_ELEM(TJ_F64)));
    return y;
}

/* Nested lists of raw integers, each drawn from `choices`. The shape ends in 0. */
static const char *numbers(design *d, const int *shape, const int *choices, int count)
{
    if (!*shape)
        return TEXT("%d", choices[pick(d->f, 0, count - 1)]);
    tj_strings parts = {0};
    for (int i = 0; i < *shape; i++)
        TJ_PUSH(&d->f->arena, parts, numbers(d, shape + 1, choices, count));
    return TEXT("[%s]", tj_join(&d->f->arena, &parts, ", "));
}
#define SHAPE(...) ((const int[]){__VA_ARGS__, 0})
#define AMONG(...) (const int[]){__VA_ARGS__}, TJ_COUNT(((const int[]){__VA_ARGS__}))

static const char *weights(design *d, const int *shape)
{
    return TEXT("fixed<6,2>(%s)",
                numbers(d, shape, AMONG(-32, -21, -7, -1, 0, 0, 0, 2, 9, 17, 31)));
}

/* It saturates often, so the order of its terms shows. */
#define ACCUM "accum = fixed<10,4,half_even,saturate>"

static void add_dense(design *d, tj_value *x, const char *w, const char *attributes)
{
    layer(d, x, NULL,
          TEXT("%%y = fixed_dense %%x, %s, %s {%s}", w, weights(d, SHAPE(4)), attributes));
}

static void add_schedules(design *d, tj_value *row)
{
    static const char *const schedules[] = {
        ACCUM ", interleave = 3, !reuse = 5",
        ACCUM ", interleave = 3, !reuse = 3, !strategy = \"resource\"",
        ACCUM ", interleave = 2, !reuse = 4, !strategy = \"resource\"",
        ACCUM ", !reuse = 24, !strategy = \"resource\"",
        "accum = fixed<10,4>, !reuse = 6, !strategy = \"resource\"",
        ACCUM ", interleave = 4, !reuse = 4, !strategy = \"resource_unrolled\"",
        ACCUM ", interleave = 6, !reuse = 6, !strategy = \"resource\", !compression = 1",
    };
    for (int i = 0; i < TJ_COUNT(schedules); i++)
        add_dense(d, row, weights(d, SHAPE(12, 4)), schedules[i]);
    layer(d, row, NULL,
          TEXT("%%w = const %s {!role = \"weight\", !port = 1}\n"
               "%%y = fixed_dense %%x, %%w {" ACCUM ", !reuse = 12, !strategy = \"resource\"}",
               weights(d, SHAPE(12, 4))));
}

static void add_products(design *d, tj_value *row)
{
    tj_value *signs = inner(d, row, NULL,
                            "%n = less %x, fixed<10,4>(0)\n"
                            "%y = select %n, fixed<2,2>(-1), fixed<2,2>(1)");
    const char *binary = TEXT("fixed<2,2>(%s)", numbers(d, SHAPE(12, 4), AMONG(-1, 1)));
    const char *ternary = TEXT("fixed<2,2>(%s)", numbers(d, SHAPE(12, 4), AMONG(-1, 0, 1)));
    const char *powers =
        TEXT("fixed<8,3>(%s)", numbers(d, SHAPE(12, 4), AMONG(-128, -2, 1, 32, 64)));
    add_dense(d, row, binary, ACCUM ", !product = \"weight_binary\"");
    add_dense(d, row, ternary, ACCUM ", !product = \"weight_ternary\"");
    add_dense(d, row, powers, ACCUM ", !product = \"weight_exponential\"");
    add_dense(d, signs, weights(d, SHAPE(12, 4)), ACCUM ", !product = \"data_binary\"");
    add_dense(d, signs, binary, ACCUM ", !product = \"both_binary\"");
}

static const char *geometry(design *d, int axes)
{
    static const char *const names[] = {"strides", "dilations", "before", "after"};
    tj_text text = {.arena = &d->f->arena};
    for (int i = 0; i < 4; i++) {
        for (int axis = 0; axis < axes; axis++)
            tj_print(&text, "%s%d", axis ? ", " : TEXT("%s = [", names[i]),
                     i < 2 ? pick(d->f, 1, 3 - i) : pick(d->f, 0, 2));
        tj_print(&text, "], ");
    }
    return tj_string(&text);
}

static void add_windows(design *d, tj_value *x, const char *windows)
{
    int axes = tj_rank(x) - 2, height = pick(d->f, 1, 3), width = pick(d->f, 1, 3);
    int groups = 1 << pick(d->f, 0, 2);
    const int *shape = SHAPE(height, width, 4 / groups, 4);
    const char *schedule =
        ONE_OF("", ", !reuse = 2, !strategy = \"resource\"", ", !compression = 1");
    layer(d, x, NULL,
          TEXT("%%s = fixed_conv %%x, %s {%s groups = %d, !windows = \"%s\", !parallel = 2, " ACCUM
               "%s}\n%%y = max %%s, fixed<10,4,half_even,saturate>(-99)",
               weights(d, shape + 2 - axes), geometry(d, axes), groups, windows, schedule));
    const char *kind = ONE_OF("fn = \"max\", fill = -8", "tree = 1", "tree = 0");
    layer(d, x, NULL,
          TEXT("%%y = fixed_pool %%x {%s %s, window = [%s%d], !windows = \"%s\", " ACCUM "}",
               geometry(d, axes), kind, axes == 2 ? TEXT("%d, ", width) : "", height, windows));
}

static void add_image_layers(design *d, tj_value *image)
{
    static const char *const bodies[] = {
        "%y = fixed_pool %x {window = [6, 5], " ACCUM "}",
        "%r = reshape %x {shape = [1, 30, 4]}\n%y = fixed_sum %r {axis = 1, tree = 1, " ACCUM "}",
        "%r = reshape %x {shape = [1, 30, 4]}\n%s = reduce %r {fn = \"add\", axes = [1]}\n"
        "%m = mul %s, ufixed<8,0>(9)\n%y = reshape %m {shape = [1, 4]}",
        "%y = reduce %x {fn = \"max\", axes = [1, 2]}",
        "%y = pad %x {before = [0, 1, 0, 0], after = [0, 2, 1, 0], fill = 0.5}",
        "%y = pad %x {before = [0, 2, 1, 0], after = [0, 0, 1, 0], mode = \"reflect\"}",
        "%y = slice %x {starts = [0, 1, 2, 0], steps = [1, 2, 1, 1], shape = [1, 2, 2, 4]}",
        "%y = transpose %x {order = [0, 3, 1, 2]}",
        "%m = reduce %x {fn = \"max\", axes = [3]}\n%d = sub %m, %x\n"
        "%i = cast %d {to = ufixed<2,2,down,saturate>}\n"
        "%e = lookup ufixed<8,1>([128, 47, 17, 6]), %i\n"
        "%s = fixed_sum %e {tree = 1, accum = ufixed<6,1,half_up,saturate>}\n%y = mul %e, %s",
    };
    for (int i = 0; i < TJ_COUNT(bodies); i++)
        layer(d, image, NULL, bodies[i]);
    tj_value *scaled = inner(
        d, image, NULL,
        TEXT("%%m = mul %%x, %s\n%%y = cast %%m {to = fixed<10,4>}", weights(d, SHAPE(6, 1, 4))));
    tj_value *joined = layer(d, scaled, image, "%y = concat %x, %z {axis = 3}");
    tj_value *folded = inner(d, joined, NULL, "%y = reshape %x {shape = [1, 20, 12]}");
    add_dense(d, folded, weights(d, SHAPE(12, 4)), ACCUM);
    layer(d, folded, NULL, "%y = reshape %x {shape = [1, 240]}");
    inner(d, image, NULL, "%y = add %x, %x"); /* nothing reads it */
}

static void add_sequence_layers(design *d, tj_value *sequence)
{
    layer(
        d, sequence, NULL,
        TEXT("%%h, %%y = scan fixed<10,4>([[0, 5, 0, -5]]), %%x, %s {steps = [7], carried = 1} (\n"
             "  %%t = input : i64[]\n  %%old = input : fixed<10,4>[1,4]\n"
             "  %%xs = input : fixed<10,4>[1,7,4]\n  %%w = input : fixed<6,2>[4,4]\n"
             "  %%now = gather %%xs, %%t {axis = 1}\n"
             "  %%u = fixed_dense %%old, %%w {" ACCUM ", !reuse = 2, !strategy = \"resource\"}\n"
             "  %%s = add %%u, %%now\n  %%new = cast %%s {to = fixed<10,4>}\n"
             "  output %%new, %%old)",
             weights(d, SHAPE(4, 4))));
    layer(d, sequence, sequence,
          "%k = reshape %z {shape = [7, 4]}\n%t = transpose %k {order = [1, 0]}\n"
          "%y = fixed_dense %x, %t {accum = fixed<14,8>}");
}

static const char *any_type(design *d)
{
    int width = pick(d->f, 1, pick(d->f, 0, 3) ? 12 : 52), integer = pick(d->f, -4, 9);
    const char *sign = ONE_OF("", "u");
    const char *rounding =
        ONE_OF("down", "to_zero", "half_up", "half_down", "half_to_zero", "half_away", "half_even");
    const char *overflow = ONE_OF("wrap", "saturate", "saturate_to_zero", "saturate_symmetric");
    return TEXT("%sfixed<%d,%d,%s,%s>", sign, width, integer, rounding, overflow);
}

static void add_casts(design *d, tj_value *row)
{
    for (int i = 0; i < 4; i++) {
        tj_value *x = port(d, "int", any_type(d), *tj_shape(row));
        TJ_PUSH(&d->f->arena, d->outputs, tj_cast(&d->b, x, TJ_ELEM(TJ_F64)));
        layer(d, x, NULL, TEXT("%%y = cast %%x {to = %s}", any_type(d)));
    }
    layer(d, row, NULL, "%y = cast %x {to = fixed<1,1,half_up,saturate_symmetric>}");
    /* Only the lowest bits are kept, which a double would have lost. */
    layer(d, row, NULL,
          "%r = reshape %x {shape = [6, 2]}\n"
          "%m = mul %r, fixed<64,3>([-9223372036854775807, 4611686018427387911])\n"
          "%a = add %m, fixed<64,-3>(1152921504606846979)\n%y = cast %a {to = fixed<30,-37>}");
}

static tj_graph *every_layer(design *d)
{
    tj_exprs *pool = d->f->exprs;
    tj_value *row = port(d, "row", "fixed<10,4>", TJ_NUMBERS(pool, 1, 12));
    tj_value *image = port(d, "an image", "fixed<10,4>", TJ_NUMBERS(pool, 1, 6, 5, 4));
    tj_value *sequence = port(d, "EOF", "fixed<10,4>", TJ_NUMBERS(pool, 1, 7, 4));
    add_schedules(d, row);
    add_products(d, row);
    for (int i = 0; i < 6; i++)
        add_windows(d, i < 4 ? image : sequence, i % 2 ? "encoded" : "line_buffer");
    add_image_layers(d, image);
    add_sequence_layers(d, sequence);
    add_casts(d, row);
    assert_ok(tj_output(&d->b, d->outputs.at, NULL, d->outputs.count));
    return d->b.graph;
}

static const char *write_project(fixture *f, const tj_graph *graph, const char *config)
{
    tj_arena *arena = &f->arena;
    tj_product_files files = {0};
    const char *folder;
    tj_put_attr(arena, &f->module->settings, TJ_TEXT("config", config));
    assert_ok(tj_hls_write(graph, &files));
    assert_ok(tj_temporary_folder(arena, NULL, &folder));
    for (int i = 0; i < files.files.count; i++) {
        const tj_piece *piece = files.files.at[i].pieces.at;
        const char *path = tj_path(arena, folder, files.files.at[i].name);
        assert_ok(tj_make_folder(arena, tj_parent(arena, path), 0700));
        assert_ok(tj_write_file(arena, path, 0600, &(tj_bytes){piece->bytes, piece->size}, 1));
    }
    return folder;
}

static double any_input(fixture *f)
{
    static const double odd[] = {0, 1e-300, -1e-300, 1e300, -3e18, INFINITY, -INFINITY, NAN};
    int kind = pick(f, 0, 15);
    if (!kind)
        return odd[pick(f, 0, TJ_COUNT(odd) - 1)];
    return kind < 6 ? ldexp(pick(f, -9, 9), pick(f, -12, 6)) : uniform(f, -8, 8);
}

static void compare_sample(fixture *f, const tj_graph *graph, const tj_hls_library *library)
{
    tj_tensor *inputs = random_inputs(f, graph), *wanted;
    double **in = TJ_NEW(&f->arena, double *, library->input_count + library->output_count);
    double **out = in + library->input_count;
    for (int i = 0; i < library->input_count; i++) {
        in[i] = inputs[i].blob->data;
        for (int64_t k = 0; k < library->sizes[i]; k++)
            in[i][k] = any_input(f);
    }
    assert_ok(interpret(f, graph, inputs, &wanted));
    for (int i = 0; i < library->output_count; i++)
        out[i] = TJ_NEW(&f->arena, double, tj_tensor_count(&wanted[i]));
    tj_hls_simulate(&f->arena, library, 1, (const double *const *)in, out);
    for (int i = 0; i < library->output_count; i++) {
        const tj_value *y = graph->output->in[i]->node->in[0];
        for (int64_t k = 0; k < tj_tensor_count(&wanted[i]); k++)
            if (out[i][k] != tj_tensor_at(&wanted[i], k))
                fail_msg("element %d of output %d is %.17g, not %.17g\n%s", (int)k, i, out[i][k],
                         tj_tensor_at(&wanted[i], k),
                         tj_is(y, &tj_op_call) ? tj_graph_outline(y->node->regions[0], 8)
                                               : tj_type_text(&f->arena, &y->type));
    }
}

static void test_design_equals_interpreter(void **state)
{
    fixture *f = *state;
    const char *config = f->parameter, *seeds = getenv("TRIJET_HLS_SEEDS");
    bool streams = strstr(config, "io_stream");
    setenv("CXXFLAGS", streams ? "-O0" : "-O0 -DNNET_WEIGHTS_AS_IN_SYNTHESIS", true);
    for (long seed = 0; seed < (seeds ? strtol(seeds, NULL, 10) : 1); seed++) {
        renew(f);
        f->seed = tj_hash(config, strlen(config), (uint64_t)seed);
        assert_ok(tj_register_fixed_ops(f->registry));
        design d = {f, tj_builder_for(tj_graph_new(f->module))};
        tj_graph *graph = every_layer(&d);
        const char *before = tj_graph_text(graph), *folder = write_project(f, graph, config);
        assert_string_equal(tj_graph_text(graph), before);
#ifdef __SANITIZE_ADDRESS__
        continue; /* the writer has run, and g++ would only repeat itself */
#endif
        tj_hls_library library;
        tj_status status = tj_hls_load(&f->arena, folder, &library);
        if (strstr(message_of(status), "Simulation needs"))
            skip();
        assert_ok(status);
        for (int i = 0; i < SAMPLES; i++)
            compare_sample(f, graph, &library);
    }
}

#define DESIGN(name, config)                                            \
    {                                                                   \
        name, test_design_equals_interpreter, set_up, tear_down, config \
    }

int main(int count, char **arguments)
{

    cmocka_set_test_filter(count > 1 ? arguments[1] : "*");
    const struct CMUnitTest tests[] = {
        DESIGN("vivado_parallel", "{\"WriterConfig\": {\"Namespace\": \"mine\"}}"),
        DESIGN("vitis_stream", "{\"Backend\": \"Vitis\", \"IOType\": \"io_stream\"}"),
        DESIGN("catapult_parallel",
               "{\"Backend\": \"Catapult\", \"WriterConfig\": {\"WriteWeightsTxt\": false}}"),
        DESIGN("catapult_stream", "{\"Backend\": \"Catapult\", \"IOType\": \"io_stream\"}"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
