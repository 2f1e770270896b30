/* Runs the handshakes of a design cycle by cycle, without the data, exactly as the modules in
 * runtime/verilog do them. That sizes the FIFOs and gives the latency and the interval. */
#include <math.h>
#include <string.h>

#include "targets/fpga/verilog/circuit.h"

enum { SMALLEST_FIFO = 2 };

typedef struct {
    int held;
    bool is_valid, is_ready; /* at the reader's end */
} link_state;

typedef struct {
    link_state *links;
    int64_t count; /* of beats in the current group, or the place in a padded image */
    int64_t samples, free_at;
    bool is_full;
    bool is_valid, is_ready; /* between the block and its section */
    int latency;
    bool *stages;
    bool gives, is_taken;     /* the same after the section */
    bool is_blocked, starves; /* one of its FIFOs is full; one is empty */
} block_state;

typedef struct {
    tj_circuit *d;
    block_state *blocks;
    int64_t gap;   /* the least between samples */
    int64_t spare; /* beats that a FIFO may grow to beyond a sample's; 0 keeps FIFOs as they are */
    int64_t cycle;
    int64_t began[TJ_TIMED_SAMPLES], ended[TJ_TIMED_SAMPLES];
} run;

static int padded_size(const tj_window_axis *a)
{
    return a->before + a->size + a->after;
}

static bool is_padding(const tj_window_axis *a, int64_t at)
{
    return at < a->before || at >= a->before + a->size;
}

static bool ends_window(const tj_window_axis *a, int64_t at)
{
    at -= (a->window - 1) * a->dilation;
    return at >= 0 && at % a->stride == 0;
}

static bool is_at_padding(const tj_block *b, const block_state *s)
{
    int width = padded_size(&b->axes[1]);
    return is_padding(&b->axes[0], s->count / width) || is_padding(&b->axes[1], s->count % width);
}

static void offer(run *r, const tj_block *b, block_state *s)
{
    bool all_valid = true;
    for (int i = 0; i < b->links.count; i++) {
        const tj_link *link = &b->links.at[i];
        block_state *source = &r->blocks[link->section->number];
        all_valid &= s->links[i].is_valid = link->depth ? s->links[i].held > 0 : source->gives;
        source->is_blocked |= link->depth && s->links[i].held == link->depth;
        source->starves |= link->depth && !s->links[i].held;
    }
    s->is_valid = b->kind == TJ_BLOCK_INPUT  ? r->cycle >= s->free_at
                  : b->kind == TJ_BLOCK_JOIN ? all_valid
                                             : s->is_full;
    s->gives = s->latency ? s->stages[s->latency - 1] : s->is_valid;
    s->is_blocked = s->starves = false;
    s->is_taken = true;
}

static void accept(run *r, const tj_block *b, block_state *s)
{
    s->is_taken &= !s->is_blocked;
    s->is_ready = s->is_taken || (s->latency && !s->gives);
    bool is_ready = b->kind == TJ_BLOCK_JOIN ? s->is_ready && s->is_valid
                    : b->kind == TJ_BLOCK_REPEAT
                        ? !s->is_full || (s->is_ready && s->count == b->count - 1)
                        : !s->is_full || s->is_ready;
    is_ready &= b->kind != TJ_BLOCK_WINDOW || !is_at_padding(b, s);
    for (int i = 0; i < b->links.count; i++) {
        s->links[i].is_ready = is_ready;
        if (!b->links.at[i].depth)
            r->blocks[b->links.at[i].section->number].is_taken = is_ready;
    }
}

/* Returns whether that ended a group. */
static bool count_to(block_state *s, int64_t count)
{
    s->count = (s->count + 1) % count;
    return !s->count;
}

static void step_window(const tj_block *b, block_state *s)
{
    int width = padded_size(&b->axes[1]);
    if (s->is_full && !s->is_ready)
        return;
    bool moves = s->links->is_valid || (s->count && is_at_padding(b, s));
    s->is_full = moves && ends_window(&b->axes[0], s->count / width)
                 && ends_window(&b->axes[1], s->count % width);
    if (moves)
        count_to(s, (int64_t)width * padded_size(&b->axes[0]));
}

static void step_block(run *r, const tj_block *b, block_state *s)
{
    bool takes = b->links.count && s->links->is_valid && s->links->is_ready;
    bool gives = s->is_valid && s->is_ready;
    switch (b->kind) {
    case TJ_BLOCK_INPUT:
        if (gives && !s->count && b == r->d->blocks.at && s->samples < TJ_TIMED_SAMPLES)
            r->began[s->samples++] = r->cycle;
        if (gives && count_to(s, b->count))
            s->free_at = r->cycle + r->gap;
        break;
    case TJ_BLOCK_OUTPUT:
        if (takes && count_to(s, b->count) && s->samples < TJ_TIMED_SAMPLES)
            r->ended[s->samples++] = r->cycle;
        break;
    case TJ_BLOCK_JOIN: break;
    case TJ_BLOCK_REPEAT:
        s->is_full = (s->is_full && !(gives && count_to(s, b->count))) || takes;
        break;
    case TJ_BLOCK_WINDOW: step_window(b, s); break;
    default: s->is_full = (takes && count_to(s, b->count)) || (s->is_full && !gives);
    }
}

static void step(run *r, tj_block *b, block_state *s)
{
    for (int i = 0; i < b->links.count; i++) {
        tj_link *link = &b->links.at[i];
        link_state *l = &s->links[i];
        const block_state *source = &r->blocks[link->section->number];
        if (r->spare && source->gives && source->starves && link->depth && l->held == link->depth
            && link->depth < link->beats + r->spare)
            link->depth++;
        l->held +=
            link->depth ? (source->gives && source->is_taken) - (l->is_valid && l->is_ready) : 0;
    }
    step_block(r, b, s);
    if (s->latency && s->is_ready) {
        memmove(s->stages + 1, s->stages, (size_t)s->latency - 1);
        s->stages[0] = s->is_valid;
    }
}

/* Samples come as fast as they are taken. A stall can leave a pipeline with only one beat in it, so
 * a design that runs with `deepest` = 1 cannot deadlock. */
static run run_samples(tj_circuit *d, int64_t gap, int64_t spare, int deepest)
{
    run r = {d, TJ_NEW(d->arena, block_state, d->blocks.count), gap, spare};
    tj_block *blocks = d->blocks.at;
    for (int i = 0; i < d->blocks.count; i++) {
        int latency =
            blocks[i].section ? (int)tj_min(blocks[i].section->netlist->latency, deepest) : 0;
        r.blocks[i] = (block_state){TJ_NEW(d->arena, link_state, blocks[i].links.count),
                                    .latency = latency, .stages = TJ_NEW(d->arena, bool, latency)};
    }
    for (bool is_done = false; !is_done; r.cycle++) {
        is_done = true;
        for (int i = 0; i < d->blocks.count; i++)
            offer(&r, &blocks[i], &r.blocks[i]);
        for (int i = d->blocks.count - 1; i >= 0; i--)
            accept(&r, &blocks[i], &r.blocks[i]);
        for (int i = 0; i < d->blocks.count; i++) {
            step(&r, &blocks[i], &r.blocks[i]);
            is_done &= (i && blocks[i].section) || r.blocks[i].samples == TJ_TIMED_SAMPLES;
        }
    }
    return r;
}

static bool is_steady(const run *r)
{
    for (int i = 1; i < TJ_TIMED_SAMPLES; i++)
        if (r->began[i] - r->began[i - 1] != r->gap || r->ended[i] - r->ended[i - 1] != r->gap)
            return false;
    return true;
}

void tj_time_circuit(tj_circuit *d)
{
    int64_t spare = 1;
    bool has_fifos = false;
    for (tj_block *b = d->blocks.at; b < d->blocks.at + d->blocks.count; b++) {
        for (tj_link *link = b->links.at; link < b->links.at + b->links.count; link++) {
            link->depth = link->section->readers > 1 ? SMALLEST_FIFO : 0;
            has_fifos |= link->depth > 0;
        }
        if (!b->section)
            continue;
        tj_netlist *n = b->section->netlist;
        n->latency = b->kind == TJ_BLOCK_INPUT && d->blocks.count == 2;
        d->longest = fmax(d->longest, tj_schedule_netlist(n));
        spare += n->latency + 2;
    }
    if (has_fifos) {
        run_samples(d, 1, spare, 1);
        run_samples(d, 1, spare, INT32_MAX);
    }
    run r = run_samples(d, 1, 0, INT32_MAX);
    d->latency = r.ended[0] - r.began[0];
    for (int i = 1; i < TJ_TIMED_SAMPLES; i++)
        d->interval = tj_max(d->interval, r.ended[i] - r.ended[i - 1]);
    /* With io_parallel, samples are kept far enough apart that none ever waits for another. */
    while (!d->is_stream && (r = run_samples(d, d->interval, 0, INT32_MAX), !is_steady(&r)))
        d->interval += 1 + d->interval / 32;
}
