/* The search for sums that outputs share. A pattern is two or three addends; the best one becomes
 * a node, and stands in for them wherever they occur, at any shift and with either sign.
 *
 * All occurrences of a pair exist once its later node does, and they only get fewer. So nothing is
 * updated after a choice: a queue holds each pair with a score that it once had, and the pair at
 * its head is judged again, and chosen if it stays there. */
#include <math.h>
#include <stdlib.h>

#include "targets/fpga/adders/tile.h"

enum { OUTPUT_WORDS = TJ_TILE_OUTPUTS / 64 };

typedef struct {
    double span;
    int width, depth;
    int uses;
    uint64_t outputs[OUTPUT_WORDS]; /* a bit for each that has it as an addend */
    uint64_t (*shifts)[2];          /* by output and sign, a bit for each shift */
} node;

/* Shifts and signs are relative to the first addend's. */
typedef struct {
    int count;
    tj_addend at[3];
} pattern;

typedef struct {
    int output, shift;
    bool is_negative;
} place;

typedef struct {
    float score;
    int first;
    int second; /* a key */
} candidate;

typedef struct {
    tj_arena *arena;
    const tj_matrix *tile;
    tj_addends *sums;
    tj_adder_graph graph;
    TJ_VEC(node) nodes;
    TJ_VEC(candidate) queue; /* a binary heap */
    TJ_VEC(place) places;    /* of the pattern last looked for */
    /* A sum fits in d levels if the sum of arity^depth over its addends is at most arity^d. */
    double *loads, load_limit;
    int reach;    /* above any difference of shifts, and a power of two */
    int key_bits; /* of a key, below those of its node */
    int *tallies; /* by key */
    int *tallied, tallied_count;
} search;

static int key_of(const search *s, tj_addend addend, place from)
{
    return addend.node << s->key_bits | (addend.shift - from.shift + s->reach) << 1
           | (addend.is_negative != from.is_negative);
}

static tj_addend addend_of(const search *s, int key)
{
    return (tj_addend){key >> s->key_bits, (key >> 1 & (2 * s->reach - 1)) - s->reach, key & 1};
}

static void enqueue(search *s, candidate added)
{
    TJ_PUSH(s->arena, s->queue, added);
    int at = s->queue.count - 1;
    for (; at && s->queue.at[(at - 1) / 2].score < added.score; at = (at - 1) / 2)
        s->queue.at[at] = s->queue.at[(at - 1) / 2];
    s->queue.at[at] = added;
}

static candidate dequeue(search *s)
{
    candidate *heap = s->queue.at, best = heap[0], last = heap[--s->queue.count];
    int at = 0;
    for (int child; (child = 2 * at + 1) < s->queue.count; at = child) {
        child += child + 1 < s->queue.count && heap[child + 1].score > heap[child].score;
        if (heap[child].score <= last.score)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return best;
}

static int lowest_shift(const pattern *p)
{
    return (int)tj_min(0, tj_min(p->at[1].shift, p->at[p->count - 1].shift));
}

static node node_of(const search *s, const pattern *p)
{
    node sum = {0};
    for (int i = 0, lowest = lowest_shift(p); i < p->count; i++) {
        const node *part = &s->nodes.at[p->at[i].node];
        sum.span += part->span * (double)(UINT64_C(1) << (p->at[i].shift - lowest));
        sum.depth = (int)tj_max(sum.depth, part->depth + 1);
    }
    frexp(sum.span, &sum.width);
    return sum;
}

static double load_of(const search *s, int depth)
{
    double load = 1;
    while (depth--)
        load *= s->tile->arity;
    return load;
}

static double added_load(const search *s, const pattern *p)
{
    int deepest = 0;
    double load = 0;
    for (int i = 0; i < p->count; i++) {
        deepest = (int)tj_max(deepest, s->nodes.at[p->at[i].node].depth);
        load -= load_of(s, s->nodes.at[p->at[i].node].depth);
    }
    return load + load_of(s, deepest + 1);
}

/* Wherever they are added, a LUT takes in three bits and gives one. The score is the LUTs saved for
 * each bit that is used up, for those bits can join no other pattern. */
static float luts_saved(const search *s, const pattern *p, int uses)
{
    int bits = 0, starts = 0, last_start = 0, top = 0;
    for (int i = 0; i < p->count; i++) {
        int width = s->nodes.at[p->at[i].node].width;
        bits += width;
        starts += p->at[i].shift;
        last_start = (int)tj_max(last_start, p->at[i].shift);
        top = (int)tj_max(top, p->at[i].shift + width);
    }
    int second_start = p->count == 2 ? last_start : starts - last_start - lowest_shift(p);
    float saved =
        (float)(bits - node_of(s, p).width) / 2 - (float)(top - second_start) / (float)uses;
    return saved / (float)bits;
}

/* How good it is to share a pattern that occurs so often; at 0 and below it is no gain. A pair that
 * uses up most of its nodes' occurrences spoils few other pairs. */
static float score_of(const search *s, const pattern *p, int uses)
{
    if (uses < 2)
        return 0;
    if (s->tile->arity == 3)
        return luts_saved(s, p, uses);
    float chances = (float)s->nodes.at[p->at[0].node].uses * (float)s->nodes.at[p->at[1].node].uses;
    return (float)uses * (1 + 3 / sqrtf(chances));
}

static uint64_t shifted_down(uint64_t bits, int shift)
{
    return shift < 0 ? bits << -shift : bits >> shift;
}

static bool overlaps(const pattern *p, place a, place b)
{
    for (int i = 0; i < p->count; i++)
        for (int k = 0; k < p->count; k++)
            if (p->at[i].node == p->at[k].node
                && a.shift + p->at[i].shift == b.shift + p->at[k].shift)
                return true;
    return false;
}

static void find_in_output(search *s, const pattern *p, int output, double added)
{
    uint64_t found[2] = {UINT64_MAX, UINT64_MAX};
    for (int i = 0; i < p->count; i++) {
        const uint64_t *shifts = s->nodes.at[p->at[i].node].shifts[output];
        for (int sign = 0; sign < 2; sign++)
            found[sign] &= shifted_down(shifts[sign != p->at[i].is_negative], p->at[i].shift);
    }
    int first = s->places.count;
    double load = s->loads[output] + added;
    for (uint64_t left = found[0] | found[1]; left && load <= s->load_limit; left &= left - 1) {
        place here = {output, __builtin_ctzll(left), found[1] & left & -left};
        bool is_free = true;
        for (int i = first; i < s->places.count && is_free; i++)
            is_free = !overlaps(p, s->places.at[i], here);
        if (is_free) {
            s->places.at[s->places.count++] = here;
            load += added;
        }
    }
}

/* The occurrences that can all be replaced. */
static int find_places(search *s, const pattern *p)
{
    double added = added_load(s, p);
    s->places.count = 0;
    for (int word = 0; word * 64 < s->tile->output_count; word++) {
        uint64_t outputs = UINT64_MAX;
        for (int i = 0; i < p->count; i++)
            outputs &= s->nodes.at[p->at[i].node].outputs[word];
        for (; outputs; outputs &= outputs - 1)
            find_in_output(s, p, word * 64 + __builtin_ctzll(outputs), added);
    }
    return s->places.count;
}

/* Counts the addends beside a place, and lists those that have been seen twice. */
static void tally(search *s, place from)
{
    const tj_addends *sum = &s->sums[from.output];
    for (int i = 0; i < sum->count; i++) {
        int key = key_of(s, sum->at[i], from);
        s->tallied[s->tallied_count] = key;
        s->tallied_count += !s->tallies[key]++;
    }
}

static void clear_tallies(search *s)
{
    while (s->tallied_count)
        s->tallies[s->tallied[--s->tallied_count]] = 0;
}

static pattern pair_of(const search *s, int first, int second)
{
    return (pattern){2, {{first}, addend_of(s, second)}};
}

static void enqueue_pairs(search *s, int first)
{
    const node *n = &s->nodes.at[first];
    for (int output = 0; output < s->tile->output_count; output++)
        for (int sign = 0; sign < 2; sign++)
            for (uint64_t left = n->shifts[output][sign]; left; left &= left - 1)
                tally(s, (place){output, __builtin_ctzll(left), sign});
    for (int i = 0; i < s->tallied_count; i++) {
        int key = s->tallied[i], uses = s->tallies[key];
        if (uses < 2)
            continue;
        pattern pair = pair_of(s, first, key);
        if (pair.at[1].node > first || (pair.at[1].node == first && pair.at[1].shift <= 0))
            continue;
        float score = score_of(s, &pair, uses);
        if (s->tile->arity == 3 && abs(pair.at[1].shift) <= 1) {
            /* Hope for a third addend that is as near, in two places of five. */
            pair.at[pair.count++] = pair.at[1];
            score = fmaxf(score, score_of(s, &pair, (int)tj_max(2, 2 * uses / 5)));
        }
        if (score > 0)
            enqueue(s, (candidate){score, first, key});
    }
    clear_tallies(s);
}

static bool is_part_of(const pattern *pair, tj_addend addend)
{
    return (addend.node == pair->at[0].node && !addend.shift)
           || (addend.node == pair->at[1].node && addend.shift == pair->at[1].shift);
}

/* The best triple that holds a pair whose places were just found. */
static pattern extended(search *s, const pattern *pair)
{
    for (int i = 0; i < s->places.count; i++)
        tally(s, s->places.at[i]);
    pattern best = *pair, triple = {3, {pair->at[0], pair->at[1]}};
    float best_score = 0;
    int most = 2;
    for (int i = 0; i < s->tallied_count; i++) {
        int uses = s->tallies[s->tallied[i]];
        if (uses < most - most / 3 || is_part_of(pair, triple.at[2] = addend_of(s, s->tallied[i])))
            continue;
        most = (int)tj_max(most, uses);
        float score = score_of(s, &triple, uses);
        if (score > best_score) {
            best = triple;
            best_score = score;
        }
    }
    clear_tallies(s);
    return best;
}

static float judge(search *s, pattern *p)
{
    float score = score_of(s, p, find_places(s, p));
    if (s->tile->arity == 2 || s->places.count < 2)
        return score;
    pattern triple = extended(s, p);
    float triple_score = score_of(s, &triple, find_places(s, &triple));
    if (triple_score > score)
        *p = triple;
    return fmaxf(score, triple_score);
}

/* Enters an addend in its node's index, or takes it out. */
static void toggle(search *s, int output, tj_addend addend)
{
    node *n = &s->nodes.at[addend.node];
    uint64_t *shifts = n->shifts[output], bit = UINT64_C(1) << output % 64;
    shifts[addend.is_negative] ^= UINT64_C(1) << addend.shift;
    n->uses += shifts[addend.is_negative] >> addend.shift & 1 ? 1 : -1;
    n->outputs[output / 64] &= ~bit;
    n->outputs[output / 64] |= shifts[0] | shifts[1] ? bit : 0;
}

static void remove_addend(search *s, int output, int removed, int shift)
{
    tj_addends *sum = &s->sums[output];
    tj_addend *addend = sum->at;
    while (addend->node != removed || addend->shift != shift)
        addend++;
    toggle(s, output, *addend);
    *addend = sum->at[--sum->count];
}

static int add_node(search *s, node added)
{
    added.shifts = tj_alloc(s->arena, (size_t)s->tile->output_count * sizeof *added.shifts);
    TJ_PUSH(s->arena, s->nodes, added);
    return s->nodes.count - 1;
}

static void share(search *s, const pattern *p)
{
    int lowest = lowest_shift(p), shared = add_node(s, node_of(s, p));
    tj_addends parts = {0};
    for (int i = 0; i < p->count; i++)
        TJ_PUSH(s->arena, parts,
                (tj_addend){p->at[i].node, p->at[i].shift - lowest, p->at[i].is_negative});
    TJ_PUSH(s->arena, s->graph.shared, parts);
    double added = added_load(s, p);
    for (int i = 0, count = find_places(s, p); i < count; i++) {
        place at = s->places.at[i];
        for (int k = 0; k < p->count; k++)
            remove_addend(s, at.output, p->at[k].node, at.shift + p->at[k].shift);
        tj_addend addend = {shared, at.shift + lowest, at.is_negative};
        TJ_PUSH(s->arena, s->sums[at.output], addend);
        toggle(s, at.output, addend);
        s->loads[at.output] += added;
    }
    enqueue_pairs(s, shared);
}

static void start(search *s)
{
    const tj_matrix *tile = s->tile;
    for (int i = 0; i < tile->input_count; i++) {
        node input = {.span = tile->spans[i]};
        frexp(input.span, &input.width);
        add_node(s, input);
    }
    int digits = 0, depth = 0;
    s->loads = TJ_NEW(s->arena, double, tile->output_count);
    for (int output = 0; output < tile->output_count; output++) {
        const tj_addends *sum = &s->sums[output];
        for (int i = 0; i < sum->count; i++) {
            toggle(s, output, sum->at[i]);
            for (; s->reach <= sum->at[i].shift; s->reach *= 2)
                s->key_bits++;
        }
        digits += sum->count;
        s->loads[output] = sum->count;
        while (load_of(s, depth) < sum->count)
            depth++;
    }
    s->load_limit = tile->slack < 0 ? INFINITY : load_of(s, depth + tile->slack);
    int keys = (tile->input_count + digits / 2) << s->key_bits; /* a node saves two addends */
    s->tallies = TJ_NEW(s->arena, int, keys);
    s->tallied = TJ_NEW(s->arena, int, keys + 1);
    s->places.at = TJ_NEW(s->arena, place, digits);
}

tj_adder_graph tj_share_addends(tj_arena *arena, const tj_matrix *tile, tj_addends *sums)
{
    search s = {arena, tile, sums, {.outputs = sums}, .reach = 1, .key_bits = 2};
    start(&s);
    for (int i = 0; i < tile->input_count; i++)
        enqueue_pairs(&s, i);
    float margin = tile->arity == 3 ? 0.97F : 1; /* triples are slow to judge again */
    while (s.queue.count) {
        candidate head = dequeue(&s);
        pattern p = pair_of(&s, head.first, head.second);
        head.score = judge(&s, &p);
        if (head.score <= 0)
            continue;
        bool is_best = !s.queue.count || head.score >= s.queue.at[0].score * margin;
        if (is_best)
            share(&s, &p);
        if (!is_best || p.count == 3)
            enqueue(&s, head);
    }
    return s.graph;
}
