/* Runs the emulator's programs in this process, with the interpreter's arithmetic for floats. */
#include "targets/fpga/evaluate.h"

#include "cpu/rt-lanes_run.h"
#include "ir/maps.h"
#include "targets/fpga/emulator/emulator.h"

typedef struct {
    rt_tile tile;
    tj_emulation emulation;
    tj_arena *scratch;
    const tj_graph *graph;
    int64_t samples;
    tj_sighting *sightings;
} evaluation;

static void sum_floats(const rt_tile *t, const rt_step *s, tj_elem elem)
{
    const uint32_t *terms = t->tables[0];
    const tj_cell *block = NULL;
    double *y = (double *)(t->memory + s->result);
    for (int64_t i = 0; i < s->count; i++, y += RT_TILE) {
        block = i % ((int64_t)s->groups * s->columns) ? block : rt_data(t, s->data);
        const uint32_t *own = terms + i / s->columns * s->terms;
        const tj_cell *end = block + 2 + 2 * block[1].i;
        double sums[RT_TILE] = {0};
        for (block += 2; block < end; block += 2) {
            const double *x = (const double *)(t->memory + own[block[0].i]), weight = block[1].f;
            RT_EACH_LANE(l)
                sums[l] += x[l] * weight;
        }
        for (int l = 0; l < RT_TILE; l++)
            y[l] = elem.kind == TJ_F64 ? sums[l] : (float)sums[l];
    }
}

static void convert_to_floats(const rt_tile *t, const rt_step *s, tj_elem elem)
{
    tj_cell *y = (tj_cell *)(t->memory + s->result);
    for (int64_t i = 0; i < (int64_t)s->count * RT_TILE; i++) {
        const int64_t *row = t->memory + t->tables[0][i / RT_TILE];
        long double value =
            rt_wide_value(rt_lane(s->source, row, (int)(i % RT_TILE)), -s->fraction);
        y[i] = tj_convert((tj_cell){.f = elem.kind == TJ_F32 ? (float)value : (double)value},
                          TJ_ELEM(TJ_F64), elem);
    }
}

static void map_cells(const rt_tile *t, const rt_step *s, const tj_host_step *host)
{
    enum { ROWS = 8 };
    int operand_count = host->task == TJ_HOST_MAP ? host->node->input_count : 2;
    tj_cell second[ROWS * RT_TILE], third[ROWS * RT_TILE];
    for (int64_t first = 0; first < s->count; first += ROWS) {
        int rows = (int)tj_min(ROWS, s->count - first), count = rows * RT_TILE;
        tj_cell *operands[] = {(tj_cell *)(t->memory + s->result) + first * RT_TILE, second, third};
        for (int n = 0; n < operand_count && n < TJ_COUNT(operands); n++)
            for (int row = 0; row < rows; row++)
                memcpy(operands[n] + row * RT_TILE, t->memory + t->tables[n][first + row],
                       RT_TILE * sizeof(tj_cell));
        if (host->task == TJ_HOST_MAP)
            tj_map_cells(host->node, operands, count);
        else
            tj_combine_cells(tj_fn_of(host->node), host->elem, operands[0], second, count);
    }
}

static void run_on_host(rt_tile *t, const rt_step *s)
{
    const tj_host_step *host = &((evaluation *)t)->emulation.host_steps.at[s->port];
    if (host->task == TJ_HOST_SUM)
        sum_floats(t, s, host->elem);
    else if (host->task == TJ_HOST_TO_FLOAT)
        convert_to_floats(t, s, host->elem);
    else
        map_cells(t, s, host);
}

static tj_status evaluate(void *argument)
{
    enum { ALIGNMENT = 64 };
    evaluation *e = argument;
    rt_tile *t = &e->tile;
    TJ_TRY(tj_fpga_emulation(e->scratch, e->graph, true, &e->emulation));
    t->program = e->emulation.program.start;
    int watches = t->program->watch_count;
    char *memory = tj_alloc(e->scratch, (size_t)t->program->words * sizeof(int64_t) + ALIGNMENT);
    t->memory = (int64_t *)(memory + -(uintptr_t)memory % ALIGNMENT);
    t->request.overflows = TJ_NEW(e->scratch, int64_t, watches);
    t->extremes = tj_alloc(e->scratch, (size_t)watches * sizeof *t->extremes);
    for (int i = 0; i < watches; i++)
        t->extremes[i][1] = -(t->extremes[i][0] = INFINITY);
    rt_run_tiles(t, 0, tj_ceil_div(e->samples, RT_TILE), e->samples, run_on_host);
    if (t->fault)
        return tj_fail(e->scratch, "%s", e->emulation.program.faults.at[t->fault - 1]);
    for (int i = 0; e->sightings && i < watches; i++)
        e->sightings[i] =
            (tj_sighting){t->extremes[i][0], t->extremes[i][1], t->request.overflows[i]};
    return TJ_OK;
}

tj_status tj_fpga_evaluate(tj_arena *arena, const tj_graph *graph, int64_t samples,
                           const double *const *inputs, double **outputs, tj_sighting *sightings)
{
    for (int i = 0; i < graph->output->input_count; i++) {
        const tj_value *output = graph->output->in[i];
        outputs[i] =
            TJ_NEW(arena, double,
                   tj_dims_static(tj_shape(output)) ? samples *tj_count(output)->number : 0);
    }
    tj_arena scratch = {0};
    evaluation e = {{.inputs = (const void *const *)inputs, .outputs = (void *const *)outputs},
                    .scratch = &scratch,
                    .graph = graph,
                    .samples = samples,
                    .sightings = sightings};
    tj_status status = tj_guard(&scratch, evaluate, &e);
    status = status ? tj_fail(arena, "%s", status->message) : TJ_OK;
    tj_arena_release(&scratch);
    return status;
}
