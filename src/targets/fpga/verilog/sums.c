/* Makes the gates of wires. Those of a family are one matrix for the solver, and each of its
 * outputs is a heap of bits. Narrow inputs may go through tables instead: both ways are built, and
 * the one with more LUTs is left unused. */
#include <stdlib.h>

#include "targets/fpga/adders/adders.h"
#include "targets/fpga/verilog/wire.h"

enum { NARROW_INPUT = 3, SPARE_LEVELS = 1 };

typedef struct {
    int input;
    tj_wide scale;
} term;

typedef struct {
    tj_wire *wire;
    TJ_VEC(term) terms;
    tj_wide low, high; /* of the sum and its constant */
} output;

typedef struct {
    const tj_word *word;
    const output *last_reader;
    int term; /* of that reader */
} input;

typedef struct {
    tj_netlist *n;
    tj_arena *arena;
    TJ_VEC(input) inputs;
    tj_table numbers; /* of the inputs, by word */
    output *outputs;
    int output_count;
    bool keeps_offsets; /* the results go into other sums, which can add their constants */
    tj_heap heap;
} family;

/* A word, and what has to be added to it. */
typedef struct {
    const tj_word *word;
    tj_wide offset;
} partial;

static void add_term(family *f, output *out, const tj_word *word, tj_wide scale)
{
    void **slot = tj_table_slot(f->arena, &f->numbers, &word, sizeof word);
    if (!*slot) {
        *slot = tj_copy(f->arena, &f->inputs.count, sizeof(int));
        TJ_PUSH(f->arena, f->inputs, (input){word});
    }
    int number = *(int *)*slot;
    input *in = &f->inputs.at[number];
    if (in->last_reader != out) {
        *in = (input){word, out, out->terms.count};
        TJ_PUSH(f->arena, out->terms, (term){number});
    }
    out->terms.at[in->term].scale += scale;
}

static void list_terms(family *f, output *out)
{
    typedef struct {
        const tj_sum *sum;
        tj_wide scale;
    } branch;
    TJ_VEC(branch) open = {0};
    TJ_PUSH(f->arena, open, (branch){out->wire->sum, 1});
    while (open.count) {
        branch b = open.at[--open.count];
        if (b.sum->word)
            add_term(f, out, b.sum->word, b.scale * b.sum->scale);
        else
            TJ_PUSH(f->arena, open, (branch){b.sum->left, b.scale * b.sum->scale});
        if (b.sum->right)
            TJ_PUSH(f->arena, open, (branch){b.sum->right, b.scale});
    }
    out->low = out->high = out->wire->constant;
    for (const term *t = out->terms.at; t < out->terms.at + out->terms.count; t++) {
        const tj_word *word = f->inputs.at[t->input].word;
        out->low += t->scale * (t->scale < 0 ? word->high : word->low);
        out->high += t->scale * (t->scale < 0 ? word->low : word->high);
    }
}

static bool goes_in_table(const family *f, const term *t, bool with_tables)
{
    return with_tables && t->scale && f->inputs.at[t->input].word->width <= NARROW_INPUT;
}

static bool is_huge(tj_wide scale)
{
    return tj_width_for(scale, scale) > TJ_WEIGHT_BITS;
}

/* The pixels of a convolution ask for the same graph again and again. */
static const tj_adder_graph *solve(family *f, bool with_tables)
{
    TJ_VEC(tj_weight) weights = {0};
    for (int i = 0; i < f->output_count; i++)
        for (int k = 0; k < f->outputs[i].terms.count; k++) {
            const term *t = &f->outputs[i].terms.at[k];
            if (t->scale && !is_huge(t->scale) && !goes_in_table(f, t, with_tables))
                TJ_PUSH(f->arena, weights, (tj_weight){t->input, i, (int64_t)t->scale});
        }
    double *spans = TJ_NEW(f->arena, double, f->inputs.count);
    for (int i = 0; i < f->inputs.count; i++)
        spans[i] = (double)(f->inputs.at[i].word->high - f->inputs.at[i].word->low);
    tj_text key = {.arena = f->arena};
    tj_print(&key, "%d %d ", f->inputs.count, f->output_count);
    tj_append(&key, spans, (size_t)f->inputs.count * sizeof *spans);
    if (weights.count)
        tj_append(&key, weights.at, (size_t)weights.count * sizeof *weights.at);
    void **slot = tj_table_slot(f->arena, &f->n->known_graphs, key.chars, key.length);
    if (!*slot) {
        tj_matrix matrix = {f->inputs.count, f->output_count,     weights.count, weights.at,
                            spans,           f->n->device->arity, SPARE_LEVELS};
        tj_adder_graph graph = tj_solve_adders(f->arena, &matrix);
        *slot = tj_copy(f->arena, &graph, sizeof graph);
    }
    return *slot;
}

static void heap_addends(family *f, const tj_addends *addends, const partial *nodes)
{
    for (const tj_addend *a = addends->at; a < addends->at + addends->count; a++) {
        tj_wide offset = nodes[a->node].offset * tj_two_to(a->shift);
        tj_heap_add(f->n, &f->heap, nodes[a->node].word, a->shift, a->is_negative);
        tj_heap_add_constant(&f->heap, a->is_negative ? -offset : offset);
    }
}

typedef struct {
    tj_bit address[TJ_MAX_LUT_INPUTS];
    int bits;
    tj_wide entries[1 << TJ_MAX_LUT_INPUTS];
} table;

static void extend_table(table *t, const tj_word *word, tj_wide scale)
{
    for (int code = (1 << word->width) - 1; code >= 0; code--) {
        tj_wide value = code - (word->low < 0 ? (code >> (word->width - 1)) << word->width : 0);
        value = value < word->low ? word->low : value > word->high ? word->high : value;
        for (int k = 0; k < 1 << t->bits; k++)
            t->entries[code << t->bits | k] = t->entries[k] + scale * value;
    }
    for (int i = 0; i < word->width; i++)
        t->address[t->bits++] = word->bits[i];
}

static const tj_word *table_word(family *f, table *t, tj_wide added)
{
    for (int k = 0; k < 1 << t->bits; k++)
        t->entries[k] += added;
    return tj_table_word(f->n, t->address, t->bits, t->entries);
}

static void heap_table(family *f, table *t)
{
    tj_wide lowest = t->entries[0];
    for (int k = 1; k < 1 << t->bits; k++)
        lowest = t->entries[k] < lowest ? t->entries[k] : lowest;
    tj_heap_add(f->n, &f->heap, table_word(f, t, -lowest), 0, false);
    tj_heap_add_constant(&f->heap, lowest);
    t->entries[0] = t->bits = 0;
}

static partial build_output(family *f, const output *out, const tj_addends *addends,
                            const partial *nodes, bool with_tables)
{
    const tj_wire *s = out->wire;
    table narrow = {0};
    bool is_one_table = with_tables && !addends->count;
    for (const term *t = out->terms.at; t < out->terms.at + out->terms.count; t++) {
        const tj_word *word = f->inputs.at[t->input].word;
        if (goes_in_table(f, t, with_tables)) {
            if (narrow.bits + word->width > f->n->device->lut_inputs) {
                heap_table(f, &narrow);
                is_one_table = false;
            }
            extend_table(&narrow, word, t->scale);
        } else if (is_huge(t->scale)) {
            for (int i = 0; i <= TJ_MAX_WORD; i++)
                if ((t->scale < 0 ? -t->scale : t->scale) >> i & 1)
                    tj_heap_add(f->n, &f->heap, word, i, t->scale < 0);
            is_one_table = false;
        }
    }
    if (is_one_table)
        return (partial){table_word(f, &narrow, s->constant)};
    heap_table(f, &narrow);
    heap_addends(f, addends, nodes);
    tj_heap_add_constant(&f->heap, s->constant);
    /* The heap's own range takes the digits of a weight to be independent. */
    f->heap.low = s->wraps ? s->low * tj_two_to(s->dropped) : out->low;
    f->heap.high = s->wraps ? (s->high + 1) * tj_two_to(s->dropped) - 1 : out->high;
    tj_wide step = tj_two_to(s->dropped + (s->tie_bits > 0));
    tj_wide rest = f->keeps_offsets && !s->is_clamped ? f->heap.offset & -step : 0;
    return (partial){tj_heap_sum(f->n, &f->heap, rest), rest};
}

static const partial *build_sums(family *f, bool with_tables)
{
    const tj_adder_graph *graph = solve(f, with_tables);
    partial *nodes = TJ_NEW(f->arena, partial, f->inputs.count + graph->shared.count);
    for (int i = 0; i < f->inputs.count; i++)
        nodes[i].word = f->inputs.at[i].word;
    for (int i = 0; i < graph->shared.count; i++) {
        heap_addends(f, &graph->shared.at[i], nodes);
        tj_wide offset = f->heap.offset;
        nodes[f->inputs.count + i] = (partial){tj_heap_sum(f->n, &f->heap, offset), offset};
    }
    partial *sums = TJ_NEW(f->arena, partial, f->output_count);
    for (int i = 0; i < f->output_count; i++)
        sums[i] = build_output(f, &f->outputs[i], &graph->outputs[i], nodes, with_tables);
    return sums;
}

static tj_word *round_word(tj_netlist *n, const tj_word *sum, const tj_wire *s)
{
    tj_wide low = sum->low >> s->dropped;
    tj_word *whole =
        tj_slice_word(n, sum, s->dropped, s->tie_bits ? low & -2 : low, sum->high >> s->dropped);
    tj_bit fraction[TJ_MAX_WORD + 8];
    for (int i = 0; i < s->tie_bits; i++)
        fraction[i] = tj_bit_of(sum, s->dropped - 1 - i);
    if (s->tie_bits && whole->width)
        whole->bits[0] = tj_and_bits(n, whole->bits[0], tj_any_bit(n, fraction, s->tie_bits));
    return whole;
}

static const tj_word *clamp_word(tj_netlist *n, const tj_word *word, tj_wide low, tj_wide high)
{
    tj_bit below = tj_at_least(n, word, low) ^ 1, above = tj_at_least(n, word, high + 1);
    tj_word *clamped = tj_slice_word(n, word, 0, low, high);
    for (int i = 0; i < clamped->width; i++) {
        uint64_t truth = 0x02 | (high >> i & 1 ? 0x30 : 0) | (low >> i & 1 ? 0xcc : 0);
        clamped->bits[i] = tj_logic(n, truth, (tj_bit[]){clamped->bits[i], below, above}, 3);
    }
    return clamped;
}

static tj_wire finish(tj_netlist *n, partial sum, const tj_wire *s)
{
    const tj_word *word = round_word(n, sum.word, s);
    tj_wide offset = sum.offset >> s->dropped, low = s->low - offset, high = s->high - offset;
    word = s->is_clamped ? clamp_word(n, word, low, high) : tj_slice_word(n, word, 0, low, high);
    tj_wire settled = tj_word_wire(n, word, s->shift);
    settled.constant += offset;
    settled.low += offset;
    settled.high += offset;
    return settled;
}

static void settle_family(family *f)
{
    tj_netlist *n = f->n;
    bool has_narrow = false;
    for (int i = 0; i < f->output_count; i++)
        list_terms(f, &f->outputs[i]);
    for (int i = 0; i < f->inputs.count; i++)
        has_narrow |= f->inputs.at[i].word->width <= NARROW_INPUT;
    const char *current = *n->layer;
    for (int i = 0; i < f->output_count; i++)
        *n->layer = f->outputs[i].wire->sum->layer ? f->outputs[i].wire->sum->layer : *n->layer;
    int64_t before = n->luts;
    const partial *sums = build_sums(f, false);
    int64_t between = n->luts;
    const partial *tabled = has_narrow ? build_sums(f, true) : sums;
    sums = n->luts - between <= between - before ? tabled : sums;
    for (int i = 0; i < f->output_count; i++)
        *f->outputs[i].wire = finish(n, sums[i], f->outputs[i].wire);
    *n->layer = current;
}

static bool has_form(const tj_wire *s, tj_wire_form form)
{
    if (!s->sum || s->dropped || s->is_clamped || s->wraps)
        return !s->sum;
    bool is_one = s->sum->word && !s->sum->right;
    return form == TJ_AS_SUM
           || (is_one && form == TJ_AS_TERM && (s->sum->scale == 1 || s->sum->scale == -1))
           || (is_one && s->sum->scale == 1 && !s->constant);
}

static int by_family(const void *left, const void *right)
{
    const tj_wire *a = ((const output *)left)->wire, *b = ((const output *)right)->wire;
    return a->family != b->family ? a->family - b->family : (a > b) - (a < b);
}

void tj_settle_wires(tj_netlist *n, tj_wire *wires, int64_t count, tj_wire_form form)
{
    TJ_VEC(output) open = {0};
    for (tj_wire *s = wires; s < wires + count; s++)
        if (!has_form(s, form))
            TJ_PUSH(n->arena, open, (output){s});
    if (open.count)
        qsort(open.at, (size_t)open.count, sizeof(output), by_family);
    for (int first = 0, end = 0; first < open.count; first = end) {
        while (end < open.count && open.at[end].wire->family == open.at[first].wire->family)
            end++;
        settle_family(&(family){n, n->arena, .outputs = open.at + first,
                                .output_count = end - first, .keeps_offsets = form == TJ_AS_SUM});
    }
}
