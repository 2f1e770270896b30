/* From drafts to a program: which steps are needed, and where their rows lie. */
#include "targets/fpga/emulator/lanes.h"

enum { UNNEEDED = -1, LONGEST_TABLE = 4096, PART_ENTRIES = 2048 };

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
    int64_t data;          /* where the program's data begins */
    int64_t table_entries; /* the most that a part needs */
    tj_table kept_lists;   /* by address: where in the program each lies */
    TJ_VEC(uint32_t) words;
} linker;

static void note_use(linker *k, int step, int user)
{
    if (step != TJ_CONSTANT_ROW && k->areas[step].last_use < user)
        k->areas[step].last_use = user;
}

static void find_last_uses(linker *k)
{
    const tj_draft *drafts = k->l->drafts.at;
    for (int i = 0; i < k->l->drafts.count; i++) {
        const rt_step *step = &drafts[i].step;
        k->areas[i].last_use =
            step->op == RT_STORE || step->watch >= 0 || step->fault ? i : UNNEEDED;
    }
    for (int i = k->l->drafts.count - 1; i >= 0; i--) {
        for (int n = 0; k->areas[i].last_use != UNNEEDED && n < RT_OPERANDS; n++) {
            const tj_lanes *x = &drafts[i].operands[n];
            if (x->count && !x->rows.list)
                note_use(k, x->rows.step, i);
            for (int32_t row = 0; x->rows.list && row < x->rows.size; row++)
                note_use(k, x->rows.list[row].step, i);
        }
    }
}

static bool reads_out_of_order(tj_rows x, int step)
{
    for (int32_t i = 0; x.list && i < x.size; i++)
        if (x.list[i].step == step && (x.view || x.list[i].index != i))
            return true;
    return !x.list && x.step == step && x.view;
}

/* The operand that a step may overwrite, as it reads each of its rows for the same one only. */
static int overwritable(const linker *k, int number)
{
    const tj_draft *draft = &k->l->drafts.at[number];
    int op = draft->step.op;
    if (op > RT_SELECT && (op < RT_CAST_WRAPPING || op > RT_POSITION))
        return UNNEEDED;
    int source = tj_row_at(draft->operands[0].rows, 0).step;
    if (source == TJ_CONSTANT_ROW || k->areas[source].last_use != number
        || k->l->drafts.at[source].step.count != draft->step.count)
        return UNNEEDED;
    for (int n = 0; n < RT_OPERANDS; n++)
        if (reads_out_of_order(draft->operands[n].rows, source))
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

/* The places of a list's rows, or null; valid until the next call. */
static const uint32_t *words_of_list(linker *k, const tj_lanes *x)
{
    if (!x->rows.list)
        return NULL;
    if (k->words.capacity < x->rows.size) {
        k->words.capacity = 2 * x->rows.size;
        k->words.at = TJ_NEW(k->l->arena, uint32_t, k->words.capacity);
    }
    for (int32_t i = 0, words = rt_row_words(x->kind); i < x->rows.size; i++) {
        const tj_row row = x->rows.list[i];
        k->words.at[i] = (uint32_t)(row.step == TJ_CONSTANT_ROW
                                        ? row.index
                                        : k->areas[row.step].begin + (int64_t)row.index * words);
    }
    return k->words.at;
}

static int64_t keep(const linker *k, const void *bytes, size_t size)
{
    return k->data + tj_keep_data(k->l, bytes, size);
}

static int64_t keep_list(linker *k, const tj_lanes *x)
{
    int64_t **known =
        (int64_t **)tj_table_slot(k->l->arena, &k->kept_lists, &x->rows.list, sizeof(tj_row *));
    if (!*known) {
        *known = TJ_NEW(k->l->arena, int64_t, 1);
        **known = keep(k, words_of_list(k, x), (size_t)x->rows.size * sizeof(uint32_t));
    }
    return **known;
}

static int64_t keep_operand(linker *k, const tj_lanes *x, bool as_rule)
{
    const rt_table_rule rule = {as_rule && x->rows.list ? keep_list(k, x) : 0,
                                x->rows.list ? 0 : (uint32_t)k->areas[x->rows.step].begin,
                                (uint32_t)rt_row_words(x->kind), tj_rows_view(x->rows)};
    if (as_rule)
        return keep(k, &rule, sizeof rule);
    uint32_t table[LONGEST_TABLE];
    rt_spell_table(&rule, words_of_list(k, x), 0, x->count, table);
    return keep(k, table, (size_t)x->count * sizeof *table);
}

/* A part of a sum is whole rows. A port is one part, as its count is also a stride. */
static int32_t part_of(const tj_draft *draft)
{
    const rt_step *s = &draft->step;
    if (tj_max(draft->operands[0].count, draft->operands[1].count) <= LONGEST_TABLE)
        return 0;
    const int64_t row = s->columns ? (int64_t)s->groups * s->columns : 1;
    const int64_t rows = tj_ceil_div(PART_ENTRIES, tj_max(row, rt_entries_for(s, 0, row)));
    return (int32_t)(s->op == RT_STORE ? s->count : tj_min(rows * row, s->count));
}

static rt_step link_step(linker *k, int number)
{
    const tj_draft *draft = &k->l->drafts.at[number];
    rt_step step = draft->step;
    if (step.op != RT_STORE && step.op != RT_SIGHT)
        place(k, number);
    step.result = (uint32_t)k->areas[number].begin;
    step.data += k->data;
    step.part = part_of(draft);
    int64_t entries = 0;
    for (int n = 0; n < RT_OPERANDS && draft->operands[n].count; n++) {
        step.operands[n] = keep_operand(k, &draft->operands[n], step.part);
        entries += rt_entries_for(&step, n, step.part);
    }
    k->table_entries = tj_max(k->table_entries, entries);
    return step;
}

tj_status tj_link_lanes(tj_drafting *l, rt_program head)
{
    head.constant_bytes = (int64_t)l->constants.length;
    int64_t floor = head.constant_bytes / (int64_t)sizeof(int64_t);
    linker k = {l, TJ_NEW(l->arena, area, l->drafts.count), .floor = floor, .top = floor};
    find_last_uses(&k);
    for (int i = 0; i < l->drafts.count; i++)
        head.step_count += k.areas[i].last_use != UNNEEDED;
    int64_t data = k.data = (int64_t)(sizeof head + (size_t)head.step_count * sizeof(rt_step));
    rt_step *steps = TJ_NEW(l->arena, rt_step, head.step_count), *next = steps;
    for (int i = 0; i < l->drafts.count; i++)
        if (k.areas[i].last_use != UNNEEDED)
            *next++ = link_step(&k, i);
    head.tables = k.top;
    if ((head.words = k.top + tj_ceil_div(k.table_entries, 2)) > UINT32_MAX)
        return tj_fail(l->arena, "the emulator would need more than 32 GiB for each thread");
    head.constants = keep(&k, tj_string(&l->constants), l->constants.length);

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
