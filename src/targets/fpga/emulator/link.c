/* From drafts to a program: which steps are needed, and where their rows lie. */
#include "targets/fpga/emulator/lanes.h"

enum { UNNEEDED = -1, OPERANDS = 3 };

/* The memory of a step's result. */
typedef struct {
    int64_t begin, end;
    int last_use;
} area;

typedef struct {
    tj_drafting *l;
    area *areas;      /* by step */
    TJ_VEC(int) live; /* steps, by the place of their areas */
    int64_t floor, top;
} linker;

static void find_last_uses(linker *k)
{
    const tj_draft *drafts = k->l->drafts.at;
    for (int i = 0; i < k->l->drafts.count; i++) {
        const rt_step *step = &drafts[i].step;
        k->areas[i].last_use =
            step->op == RT_STORE || step->watch >= 0 || step->fault ? i : UNNEEDED;
    }
    for (int i = k->l->drafts.count - 1; i >= 0; i--) {
        for (int n = 0; k->areas[i].last_use != UNNEEDED && n < OPERANDS; n++) {
            const tj_lanes *x = &drafts[i].operands[n];
            for (const tj_row *row = x->rows; row < x->rows + x->count; row++)
                if (row->step != TJ_CONSTANT_ROW && k->areas[row->step].last_use < i)
                    k->areas[row->step].last_use = i;
        }
    }
}

/* The operand that a step may overwrite, as it reads each of its rows for the same one only. */
static int overwritable(const linker *k, int number)
{
    const tj_draft *draft = &k->l->drafts.at[number];
    int op = draft->step.op;
    if (op > RT_SELECT && (op < RT_CAST_WRAPPING || op > RT_POSITION))
        return UNNEEDED;
    int source = draft->operands[0].rows[0].step;
    if (source == TJ_CONSTANT_ROW || k->areas[source].last_use != number
        || k->l->drafts.at[source].step.count != draft->step.count)
        return UNNEEDED;
    for (int n = 0; n < OPERANDS; n++)
        for (int64_t i = 0; i < draft->operands[n].count; i++)
            if (draft->operands[n].rows[i].step == source && draft->operands[n].rows[i].index != i)
                return UNNEEDED;
    return source;
}

/* In the first gap that is large enough. */
static void place(linker *k, int number)
{
    const rt_step *step = &k->l->drafts.at[number].step;
    int source = overwritable(k, number), kept = 0, at = 0;
    for (int i = 0; i < k->live.count; i++)
        if (k->areas[k->live.at[i]].last_use >= number && k->live.at[i] != source)
            k->live.at[kept++] = k->live.at[i];
    k->live.count = kept;
    int64_t words = (int64_t)step->count * rt_row_words(step->kind);
    int64_t begin = source == UNNEEDED ? k->floor : k->areas[source].begin;
    for (; at < kept && k->areas[k->live.at[at]].begin < begin + words; at++)
        begin = tj_max(begin, k->areas[k->live.at[at]].end);
    k->areas[number].begin = begin;
    k->areas[number].end = begin + words;
    k->top = tj_max(k->top, begin + words);
    TJ_PUSH(k->l->arena, k->live, number);
    memmove(k->live.at + at + 1, k->live.at + at, (size_t)(kept - at) * sizeof(int));
    k->live.at[at] = number;
}

static int64_t table_of(const linker *k, const tj_lanes *x, uint32_t *table)
{
    const int words = rt_row_words(x->kind);
    for (int64_t i = 0; i < x->count; i++) {
        const tj_row row = x->rows[i];
        table[i] = (uint32_t)(row.step == TJ_CONSTANT_ROW
                                  ? row.index
                                  : k->areas[row.step].begin + (int64_t)row.index * words);
    }
    return tj_keep_data(k->l, table, (size_t)x->count * sizeof *table);
}

tj_status tj_link_lanes(tj_drafting *l, rt_program head)
{
    head.constant_bytes = (int64_t)l->constants.length;
    int64_t floor = head.constant_bytes / (int64_t)sizeof(int64_t), longest = 0;
    linker k = {l, TJ_NEW(l->arena, area, l->drafts.count), .floor = floor, .top = floor};
    find_last_uses(&k);
    for (int i = 0; i < l->drafts.count; i++) {
        head.step_count += k.areas[i].last_use != UNNEEDED;
        for (int n = 0; n < OPERANDS; n++)
            longest = tj_max(longest, l->drafts.at[i].operands[n].count);
    }
    int64_t data = (int64_t)(sizeof head + (size_t)head.step_count * sizeof(rt_step));
    uint32_t *table = TJ_NEW(l->arena, uint32_t, longest);
    rt_step *steps = TJ_NEW(l->arena, rt_step, head.step_count), *next = steps;
    for (int i = 0; i < l->drafts.count; i++) {
        const tj_draft *draft = &l->drafts.at[i];
        if (k.areas[i].last_use == UNNEEDED)
            continue;
        if (draft->step.op != RT_STORE && draft->step.op != RT_SIGHT)
            place(&k, i);
        *next = draft->step;
        next->result = (uint32_t)k.areas[i].begin;
        next->data += data;
        for (int n = 0; n < OPERANDS; n++)
            next->operands[n] = data + table_of(&k, &draft->operands[n], table);
        next++;
    }
    if ((head.words = k.top) > UINT32_MAX)
        return tj_fail(l->arena, "the emulator would need more than 32 GiB for each thread");
    head.constants = data + tj_keep_data(l, tj_string(&l->constants), l->constants.length);

    l->result->program.size = (size_t)(data + l->data_size);
    char *bytes = tj_alloc(l->arena, l->result->program.size);
    memcpy(bytes, &head, sizeof head);
    memcpy(bytes + sizeof head, steps, (size_t)head.step_count * sizeof *steps);
    for (const tj_piece *piece = l->data.at; piece < l->data.at + l->data.count; piece++) {
        memcpy(bytes + data, piece->bytes, piece->size);
        data += (int64_t)piece->size;
    }
    l->result->program.start = (const rt_program *)bytes;
    return TJ_OK;
}
