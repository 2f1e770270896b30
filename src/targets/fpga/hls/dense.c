/* The kernel of a dense layer or a convolution: its kind of product, its schedule, and its weights
 * in the form and the order that those need. runtime/hls/nnet_utils/nnet_dense.h has the kernels.
 */
#include <stdlib.h>
#include <string.h>

#include "targets/fpga/hls/layer.h"

typedef struct {
    tj_hls_layer *layer;
    const tj_node *node;
    int64_t n_in, n_out, groups, group_width, interleave, reuse, multipliers;
    const char *kernel, *product;
    tj_hls_weights weights; /* `raw` is null if they are computed */
    bool keeps_zero;        /* a raw 0 is a weight of zero */
    const char *extra_arguments;
} plan;

bool tj_hls_is_product(const tj_node *node)
{
    return node->op == &tj_op_fixed_dense || node->op == &tj_op_fixed_conv;
}

bool tj_hls_has_kernel(const tj_node *product)
{
    const tj_value *w = product->in[TJ_DENSE_W];
    int64_t n_out = tj_hls_channels(product->out);
    if (product->op == &tj_op_fixed_dense
        && (tj_rank(w) != 2 || tj_dim(w, 0) != tj_dim(product->in[TJ_DENSE_X], -1)))
        return false;
    return tj_hls_channels(w) == n_out
           && (product->input_count <= TJ_DENSE_B
               || (tj_hls_count(product->in[TJ_DENSE_B]) == n_out
                   && tj_hls_channels(product->in[TJ_DENSE_B]) == n_out));
}

static tj_elem whole_numbers_below(int64_t limit)
{
    int width = (int)tj_max(1, tj_ceil_log2(limit));
    return (tj_elem){TJ_FIXED, (uint8_t)width, (int16_t)width, .is_unsigned = true};
}

/* The range of the exponents, if every weight is a signed power of two or, if allowed, zero. */
static bool find_exponents(const tj_hls_weights *weights, bool allows_zero, int *least, int *most)
{
    *least = INT32_MAX, *most = INT32_MIN;
    for (int64_t i = 0; weights->raw && i < weights->count; i++) {
        uint64_t raw = (uint64_t)weights->raw[i], size = weights->raw[i] < 0 ? 0 - raw : raw;
        if (size ? size & (size - 1) : !allows_zero)
            return false;
        int exponent = size ? __builtin_ctzll(size) - tj_fraction_bits(weights->elem) : 0;
        *least = (int)tj_min(*least, exponent), *most = (int)tj_max(*most, exponent);
    }
    return *least <= *most;
}

/* A sign in the lowest bit, under the exponent less the least one: just the sign for 1 and -1. */
static void encode_powers(plan *p, int least, int most)
{
    int64_t *codes = TJ_NEW(p->layer->arena, int64_t, p->weights.count);
    for (int64_t i = 0; i < p->weights.count; i++) {
        int64_t raw = p->weights.raw[i];
        int exponent = __builtin_ctzll((uint64_t)raw) - tj_fraction_bits(p->weights.elem);
        codes[i] = 2 * (exponent - least) + (raw > 0);
    }
    p->weights.raw = codes;
    p->weights.elem = whole_numbers_below(2 * (int64_t)(most - least + 1));
    p->keeps_zero = false;
}

/* A note that the weights do not bear out gives way to a plain multiplier. */
static void choose_product(plan *p)
{
    const char *kind = tj_text_note(p->node, "product", "mult"), *more = "";
    tj_elem x = p->node->in[TJ_DENSE_X]->type.elem, w = p->node->in[TJ_DENSE_W]->type.elem;
    bool is_ternary = !strcmp(kind, "weight_ternary"), is_both = !strcmp(kind, "both_binary");
    int least, most, width = x.width + 1, integer = x.integer + 1;
    bool has_powers = find_exponents(&p->weights, is_ternary, &least, &most);
    if (has_powers && !strcmp(kind, "weight_exponential")) {
        encode_powers(p, least, most);
        width += (int)(tj_max(most, 0) - tj_min(least, 0)), integer += (int)tj_max(most, 0);
        more = tj_format(p->layer->arena, ", %d", least);
    } else if (has_powers && !least && !most
               && (is_ternary || is_both || !strcmp(kind, "weight_binary"))) {
        if (!is_ternary)
            encode_powers(p, 0, 0);
        width = is_both ? 2 : width, integer = is_both ? 2 : integer;
    } else if (!strcmp(kind, "data_binary")) {
        width = w.width + 1, integer = w.integer + 1;
    } else {
        kind = "mult";
        width = x.width + w.width, integer = x.integer + w.integer;
    }
    bool is_unsigned = !strcmp(kind, "mult") && x.is_unsigned && w.is_unsigned;
    p->product = tj_format(p->layer->arena, "nnet::product::%s<%s%s>", kind,
                           tj_hls_plain_type(p->layer->design, width, integer, is_unsigned), more);
}

static int64_t term_of(const plan *p, int64_t turn)
{
    int64_t per_pass = p->n_in / p->interleave;
    return turn / per_pass + turn % per_pass * p->interleave;
}

/* Where an output finds a term in the patch. */
static int64_t datum_of(const plan *p, int64_t term, int64_t output)
{
    int64_t place = term / p->group_width * p->groups + output / (p->n_out / p->groups);
    return place * p->group_width + term % p->group_width;
}

static void schedule_resource(plan *p)
{
    tj_elem accum = p->node->out->type.elem;
    int64_t passes = tj_min(p->reuse, p->n_in), at_once = p->n_in / passes;
    if (accum.overflow == TJ_WRAP && !accum.saturation_bits)
        p->interleave = passes; /* any order will do, and this one needs no division */
    int64_t *ordered = TJ_NEW(p->layer->arena, int64_t, p->weights.count);
    for (int64_t i = 0; i < p->weights.count; i++) {
        int64_t multiplier = i / p->reuse, cycle = i % p->reuse;
        int64_t output = multiplier / at_once * (p->reuse / passes) + cycle / passes;
        int64_t term = term_of(p, cycle % passes * at_once + multiplier % at_once);
        ordered[i] = p->weights.raw[term * p->n_out + output];
    }
    p->weights.raw = ordered;
    p->kernel = "resource";
}

static const char *write_numbers(plan *p, const char *role, const int64_t *numbers, int64_t limit)
{
    tj_hls_weights table = {role, p->layer->index, whole_numbers_below(limit), numbers,
                            p->weights.count};
    return tj_hls_write_weights(p->layer->design, table).name;
}

static void schedule_sparse(plan *p, const char *kernel)
{
    tj_arena *arena = p->layer->arena;
    int64_t count = 0;
    for (int64_t i = 0; i < p->weights.count; i++)
        count += p->weights.raw[i] != 0;
    p->reuse = tj_min(p->reuse, tj_max(1, count));
    p->multipliers = tj_max(1, tj_ceil_div(count, p->reuse));
    p->weights.count = p->multipliers * p->reuse;
    int64_t *kept = TJ_NEW(arena, int64_t, 3 * p->weights.count);
    int64_t *sources = kept + p->weights.count, *targets = sources + p->weights.count;
    for (int64_t i = 0, n = 0; n < count; i++) {
        int64_t term = term_of(p, i / p->n_out), output = i % p->n_out;
        kept[n] = p->weights.raw[term * p->n_out + output];
        sources[n] = datum_of(p, term, output);
        targets[n] = output;
        n += kept[n] != 0;
    }
    p->weights.raw = kept;
    p->kernel = kernel;
    const char *source_table = write_numbers(p, "source", sources, p->n_in * p->groups);
    p->extra_arguments =
        tj_format(arena, ", %s, %s", source_table, write_numbers(p, "target", targets, p->n_out));
}

static void choose_schedule(plan *p)
{
    const char *strategy = tj_text_note(p->node, "strategy", "latency");
    bool is_unrolled = !strcmp(strategy, "resource_unrolled");
    bool compresses = tj_int_note(p->node, "compression", 0);
    bool divides =
        p->n_in % p->reuse == 0 || (p->reuse % p->n_in == 0 && p->weights.count % p->reuse == 0);
    p->multipliers = tj_ceil_div(p->weights.count, p->reuse);
    p->kernel = "latency";
    if (!p->weights.raw)
        return;
    /* The weights behind a port may change, so none of them can be left out. */
    if ((is_unrolled || compresses) && p->keeps_zero && !p->weights.is_port)
        schedule_sparse(p, is_unrolled ? "resource_unrolled" : "compressed");
    else if ((is_unrolled || compresses || !strcmp(strategy, "resource")) && divides)
        schedule_resource(p);
}

static const char *write_config(const plan *p)
{
    tj_hls_design *design = p->layer->design;
    const char *name = tj_hls_name(design, tj_format(design->arena, "config%d", p->layer->index));
    tj_print(&design->parameters,
             "struct %s {\n"
             "    static const unsigned n_in = %" PRId64 ", n_out = %" PRId64 ";\n"
             "    static const unsigned n_groups = %" PRId64 ", group_width = %" PRId64 ";\n"
             "    static const unsigned reuse_factor = %" PRId64 ", multiplier_limit = %" PRId64
             ", interleave = %" PRId64 ";\n"
             "    typedef %s product;\n"
             "};\n",
             name, p->n_in, p->n_out, p->groups, p->group_width, p->reuse, p->multipliers,
             p->interleave, p->product);
    return name;
}

static const char *biases_of(const plan *p)
{
    if (p->node->input_count > TJ_DENSE_B)
        return tj_hls_array_of(p->layer, p->node->in[TJ_DENSE_B]);
    tj_hls_weights zeros = {"bias", p->layer->index, whole_numbers_below(2),
                            TJ_NEW(p->layer->arena, int64_t, p->n_out), p->n_out};
    return tj_hls_write_weights(p->layer->design, zeros).name;
}

static plan plan_of(tj_hls_layer *layer, const tj_node *product)
{
    const tj_value *w = product->in[TJ_DENSE_W], *constant = tj_hls_place_of(layer, w)->constant;
    plan p = {.layer = layer,
              .node = product,
              .n_in = tj_hls_count(w) / tj_hls_channels(w),
              .n_out = tj_hls_channels(w),
              .groups = product->op == &tj_op_fixed_conv ? tj_attr_int(product, "groups") : 1,
              .group_width = tj_dim(w, -2)->number,
              .interleave = tj_attr_int(product, "interleave"),
              .reuse = tj_max(1, tj_int_note(product, "reuse", 1)),
              .weights = {"weight", layer->index, w->type.elem, NULL, tj_hls_count(w)},
              .keeps_zero = true,
              .extra_arguments = ""};
    if (constant) {
        p.weights.role = tj_text_note(constant->node, "role", "weight");
        p.weights.raw = tj_hls_raw(constant);
        p.weights.is_port = tj_int_note(constant->node, "port", 0);
    }
    return p;
}

/* The name of its kernel; null unless the strategy asks for one and the weights are constants. */
static const char *distribute(const plan *p)
{
    const char *strategy = tj_text_note(p->node, "strategy", "latency");
    if (strcmp(strategy, "distributed_arithmetic") != 0 || !p->weights.raw || p->weights.is_port
        || p->weights.elem.width > TJ_WEIGHT_BITS)
        return NULL;
    tj_weight *terms = TJ_NEW(p->layer->arena, tj_weight, p->weights.count);
    for (int64_t i = 0; i < p->weights.count; i++) {
        int64_t term = term_of(p, i / p->n_out), output = i % p->n_out;
        terms[i] = (tj_weight){(int)datum_of(p, term, output), (int)output,
                               p->weights.raw[term * p->n_out + output]};
    }
    return tj_hls_write_adders(p->layer, p->node, terms, p->weights.count, p->n_in * p->groups);
}

void tj_hls_multiply(tj_hls_layer *layer, const tj_node *product, const char *patch,
                     const char *sums)
{
    plan p = plan_of(layer, product);
    const char *adders = distribute(&p);
    choose_product(&p);
    if (adders) {
        const char *biases = biases_of(&p);
        tj_hls_line(layer, "%s<%s>(%s, %s, %s);", adders, write_config(&p), patch, sums, biases);
        return;
    }
    choose_schedule(&p);
    const char *weights = p.weights.raw ? tj_hls_write_weights(layer->design, p.weights).name
                                        : tj_hls_array_of(layer, product->in[TJ_DENSE_W]);
    const char *biases = biases_of(&p);
    tj_hls_line(layer, "nnet::dense_%s<%s>(%s, %s, %s, %s%s);", p.kernel, write_config(&p), patch,
                sums, weights, biases, p.extra_arguments);
}
