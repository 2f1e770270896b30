/* Pipelining. The number of stages is the least that the clock allows. Each boundary is then a
 * minimum cut, in bits, between the gates that cannot wait and those that cannot be ready. */
#include <math.h>
#include <string.h>

#include "targets/fpga/verilog/netlist.h"

enum { UNPLACED = INT32_MAX, UNLIMITED = INT32_MAX / 2 };
enum { LATE, EARLY, FIRST_FREE }; /* the vertices of a cut */

static void drop_unused(tj_netlist *n)
{
    n->last_stage = TJ_NEW(n->arena, int, n->drivers.count);
    memset(n->last_stage, -1, (size_t)n->drivers.count * sizeof(int));
    for (int i = 0; i < n->outputs.count; i++)
        n->last_stage[n->outputs.at[i] >> 1] = 0;
    for (tj_gate *gate = n->gates.at + n->gates.count - 1; gate > n->gates.at; gate--) {
        int used = gate->width;
        while (used && n->last_stage[gate->first_net + used - 1] < 0)
            used--;
        if (gate->kind == TJ_GATE_ADDER)
            gate->input_count = TJ_CARRIES + 3 * used;
        if (gate->kind != TJ_GATE_INPUT && (gate->kind != TJ_GATE_ROM || !used))
            gate->width = used;
        gate->input_count = used ? gate->input_count : 0;
        for (int i = 0; i < gate->input_count; i++)
            n->last_stage[gate->in[i] >> 1] = 0;
    }
}

typedef struct {
    int to, capacity, next;
} edge;

/* Edges come in pairs, each the reverse of the other. */
typedef struct {
    tj_arena *arena;
    TJ_VEC(edge) edges;
    int vertex_count;
    int *first, *current, *distance, *queue;
} network;

static int add_vertex(network *w)
{
    w->first[w->vertex_count] = -1;
    return w->vertex_count++;
}

static void connect(network *w, int from, int to, int capacity)
{
    TJ_PUSH(w->arena, w->edges, (edge){to, capacity, w->first[from]});
    w->first[from] = w->edges.count - 1;
    TJ_PUSH(w->arena, w->edges, (edge){from, 0, w->first[to]});
    w->first[to] = w->edges.count - 1;
}

static bool reaches_early(network *w)
{
    memset(w->distance, -1, (size_t)w->vertex_count * sizeof(int));
    memcpy(w->current, w->first, (size_t)w->vertex_count * sizeof(int));
    w->distance[w->queue[0] = LATE] = 0;
    for (int done = 0, count = 1; done < count; done++)
        for (int e = w->first[w->queue[done]]; e >= 0; e = w->edges.at[e].next)
            if (w->edges.at[e].capacity && w->distance[w->edges.at[e].to] < 0)
                w->distance[w->queue[count++] = w->edges.at[e].to] =
                    w->distance[w->queue[done]] + 1;
    return w->distance[EARLY] >= 0;
}

/* Dinic's method, a unit at a time. */
static bool augment(network *w, int from)
{
    if (from == EARLY)
        return true;
    for (int *e = &w->current[from]; *e >= 0; *e = w->edges.at[*e].next) {
        edge *step = &w->edges.at[*e];
        if (step->capacity && w->distance[step->to] == w->distance[from] + 1
            && augment(w, step->to)) {
            step->capacity--;
            w->edges.at[*e ^ 1].capacity++;
            return true;
        }
    }
    return false;
}

typedef struct {
    tj_netlist *n;
    TJ_VEC(int) open; /* the gates that have no stage yet */
    double *delay, *ready;
    int *after;  /* stages that must follow a gate's own */
    int *vertex; /* of each gate */
    int *net_vertex, *net_cut;
    network w;
} scheduler;

static int count_stages(scheduler *s)
{
    tj_netlist *n = s->n;
    double *rest = TJ_NEW(n->arena, double, n->gates.count); /* of its stage, after a gate */
    int stages = 0;
    for (const int *g = s->open.at + s->open.count; g > s->open.at && g--;) {
        const tj_gate *gate = &n->gates.at[*g];
        bool is_full = rest[*g] + s->delay[*g] > n->period;
        int after = s->after[*g] += is_full;
        double time = s->delay[*g] + (is_full ? 0 : rest[*g]);
        stages = (int)tj_max(stages, after + 1);
        for (int i = 0; i < gate->input_count; i++) {
            int from = n->drivers.at[gate->in[i] >> 1];
            if (after > s->after[from] || (after == s->after[from] && time > rest[from])) {
                s->after[from] = after;
                rest[from] = time;
            }
        }
    }
    return stages;
}

/* A net costs a register if its driver is early and any reader is late. */
static void add_reading(scheduler *s, int stage, int reader, tj_bit bit)
{
    int net = bit >> 1, driver = s->vertex[s->n->drivers.at[net]];
    if (!net || reader == EARLY || driver == LATE)
        return;
    if (s->net_cut[net] != stage + 1) {
        s->net_cut[net] = stage + 1;
        connect(&s->w, s->net_vertex[net] = add_vertex(&s->w), driver, 1);
    }
    connect(&s->w, reader, s->net_vertex[net], UNLIMITED);
    if (driver != EARLY)
        connect(&s->w, driver, reader, UNLIMITED);
}

static void fill_stage(scheduler *s, int stage)
{
    tj_netlist *n = s->n;
    s->w.edges.count = s->w.vertex_count = 0;
    while (s->w.vertex_count < FIRST_FREE)
        add_vertex(&s->w);
    for (const int *g = s->open.at; g < s->open.at + s->open.count; g++) {
        const tj_gate *gate = &n->gates.at[*g];
        double start = 0;
        for (int i = 0; i < gate->input_count; i++)
            if (tj_driver(n, gate->in[i])->stage == UNPLACED)
                start = fmax(start, s->ready[n->drivers.at[gate->in[i] >> 1]]);
        s->ready[*g] = start + s->delay[*g];
        s->vertex[*g] = stage + s->after[*g] >= n->latency - 1 ? EARLY
                        : s->ready[*g] > n->period             ? LATE
                                                               : add_vertex(&s->w);
        for (int i = 0; i < gate->input_count; i++)
            add_reading(s, stage, s->vertex[*g], gate->in[i]);
    }
    for (int i = 0; i < n->outputs.count; i++)
        add_reading(s, stage, LATE, n->outputs.at[i]);
    while (reaches_early(&s->w))
        while (augment(&s->w, LATE))
            continue;
    int left = 0;
    for (const int *g = s->open.at; g < s->open.at + s->open.count; g++) {
        if (s->w.distance[s->vertex[*g]] >= 0) {
            s->open.at[left++] = *g;
            continue;
        }
        n->gates.at[*g].stage = stage;
        s->vertex[*g] = EARLY;
    }
    s->open.count = left;
}

/* Delays are whole multiples of this, so that their sums are the same in either direction. */
static double on_grid(double delay)
{
    return floor(delay * 1024) / 1024;
}

double tj_schedule_netlist(tj_netlist *n)
{
    drop_unused(n);
    tj_arena *arena = n->arena;
    int gates = n->gates.count, nets = n->drivers.count, vertices = FIRST_FREE + gates + nets;
    scheduler s = {
        n,
        .delay = TJ_NEW(arena, double, gates),
        .ready = TJ_NEW(arena, double, gates),
        .after = TJ_NEW(arena, int, gates),
        .vertex = TJ_NEW(arena, int, gates),
        .net_vertex = TJ_NEW(arena, int, nets),
        .net_cut = TJ_NEW(arena, int, nets),
        .w = {arena, .first = TJ_NEW(arena, int, vertices), .current = TJ_NEW(arena, int, vertices),
              .distance = TJ_NEW(arena, int, vertices), .queue = TJ_NEW(arena, int, vertices)}};
    double slowest = 0, longest = 0;
    for (int g = 0; g < gates; g++) {
        tj_gate *gate = &n->gates.at[g];
        s.vertex[g] = EARLY;
        if (!gate->input_count)
            continue;
        slowest = fmax(slowest, tj_gate_delay(n, gate));
        s.delay[g] = on_grid(fmin(tj_gate_delay(n, gate), n->period));
        gate->stage = UNPLACED;
        TJ_PUSH(arena, s.open, g);
    }
    n->latency = (int)tj_max(n->latency, count_stages(&s));
    for (int stage = 0; s.open.count; stage++)
        fill_stage(&s, stage);
    for (const tj_gate *gate = n->gates.at; gate < n->gates.at + gates; gate++) {
        longest = fmax(longest, s.ready[gate - n->gates.at]);
        for (int i = 0; i < gate->input_count; i++)
            n->last_stage[gate->in[i] >> 1] =
                (int)tj_max(n->last_stage[gate->in[i] >> 1], gate->stage);
    }
    for (int i = 0; i < n->outputs.count; i++)
        n->last_stage[n->outputs.at[i] >> 1] = n->latency;
    return fmax(slowest, longest);
}
