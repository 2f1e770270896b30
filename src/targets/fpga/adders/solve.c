/* Writes the weights in signed digits, and cuts the matrix into tiles. A search takes time by the
 * square of the inputs it sees, and gains little from more than a tile's. */
#include <stdlib.h>

#include "targets/fpga/adders/tile.h"

/* The canonical form, in which no two neighbouring digits are set, has the fewest. */
static void push_digits(tj_arena *arena, tj_addends *sum, int node, int64_t value)
{
    for (int shift = 0; value; shift++, value >>= 1) {
        if (!(value & 1))
            continue;
        bool is_negative = value & 2;
        value += is_negative ? 1 : -1;
        TJ_PUSH(arena, *sum, (tj_addend){node, shift, is_negative});
    }
}

static int by_tile(const void *left, const void *right)
{
    const tj_weight *a = left, *b = right;
    int bands = a->input / TJ_TILE_INPUTS - b->input / TJ_TILE_INPUTS;
    return bands ? bands : a->output != b->output ? a->output - b->output : a->input - b->input;
}

typedef struct {
    int first_input, input_count, first_shared;
} numbering;

static void append_renumbered(tj_arena *arena, tj_addends *to, const tj_addends *from, numbering n)
{
    for (int i = 0; i < from->count; i++) {
        tj_addend addend = from->at[i];
        addend.node += addend.node < n.input_count ? n.first_input : n.first_shared - n.input_count;
        TJ_PUSH(arena, *to, addend);
    }
}

static void release(void *scratch)
{
    tj_arena_release(scratch);
}

/* Solves the tile that the weights start with, and returns how many of them it held. */
static int solve_tile(tj_arena *arena, tj_arena *scratch, const tj_matrix *matrix,
                      const tj_weight *weights, int count, tj_adder_graph *graph)
{
    int band = weights->input / TJ_TILE_INPUTS, first = band * TJ_TILE_INPUTS, taken = 0;
    tj_matrix tile = {.input_count = (int)tj_min(TJ_TILE_INPUTS, matrix->input_count - first),
                      .spans = matrix->spans + first,
                      .arity = matrix->arity,
                      .slack = matrix->slack};
    int outputs[TJ_TILE_OUTPUTS];
    tj_addends sums[TJ_TILE_OUTPUTS];
    for (; taken < count && weights[taken].input / TJ_TILE_INPUTS == band; taken++) {
        const tj_weight *weight = &weights[taken];
        if (!taken || weight->output != weight[-1].output) {
            if (tile.output_count == TJ_TILE_OUTPUTS)
                break;
            outputs[tile.output_count] = weight->output;
            sums[tile.output_count++] = (tj_addends){0};
        }
        push_digits(scratch, &sums[tile.output_count - 1], weight->input - first, weight->value);
    }
    tj_adder_graph part = tj_share_addends(scratch, &tile, sums);
    numbering n = {first, tile.input_count, matrix->input_count + graph->shared.count};
    for (int i = 0; i < part.shared.count; i++) {
        tj_addends sum = {0};
        append_renumbered(arena, &sum, &part.shared.at[i], n);
        TJ_PUSH(arena, graph->shared, sum);
    }
    for (int i = 0; i < tile.output_count; i++)
        append_renumbered(arena, &graph->outputs[outputs[i]], &sums[i], n);
    tj_arena_release(scratch);
    return taken;
}

tj_adder_graph tj_solve_adders(tj_arena *arena, const tj_matrix *matrix)
{
    tj_adder_graph graph = {.outputs = TJ_NEW(arena, tj_addends, matrix->output_count)};
    int count = matrix->weight_count;
    tj_weight *weights = tj_copy(arena, matrix->weights, (size_t)count * sizeof *weights);
    qsort(weights, (size_t)count, sizeof *weights, by_tile);
    tj_arena *scratch = TJ_NEW(arena, tj_arena, 1);
    scratch->on_exhausted = arena->on_exhausted;
    tj_defer(arena, release, scratch);
    for (int done = 0; done < count;)
        done += solve_tile(arena, scratch, matrix, weights + done, count - done, &graph);
    return graph;
}
