/* The simulator's tensor cores. The last thread of a warpgroup to issue a wgmma computes it for
 * all, as one matrix product. The sum stays here, with NaN in the threads' registers, until a wait.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "rt-sim-block.h"

enum { ROWS = 64, DEPTH = 16, MAX_COLUMNS = 256, LANES = 8 };

typedef float floats __attribute__((vector_size(32), aligned(4)));
typedef uint32_t words __attribute__((vector_size(32)));
typedef uint16_t halves __attribute__((vector_size(16), aligned(2)));

#ifdef __x86_64__
#define FOR_EACH_CPU __attribute__((target_clones("fma", "default")))
#else
#define FOR_EACH_CPU
#endif

typedef struct rt_sim_sum {
    struct rt_sim_sum *next;
    int warpgroup, columns;
    int unsettled; /* threads; none if it is free */
    uint32_t group;
    float *registers[RT_SIM_WARPGROUP];
    float matrix[ROWS * MAX_COLUMNS];
} sum;

/* Where a thread's register i lies in a matrix. */
static inline int element_of(int thread, int i, int columns)
{
    int row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
    return row * columns + i / 4 * 8 + thread % 4 * 2 + i % 2;
}

FOR_EACH_CPU static void widen(float *to, const uint16_t *from, int count, bool is_brain)
{
    for (int i = 0; i < count; i += LANES) {
        words bits = __builtin_convertvector(*(const halves *)&from[i], words);
        words rest = (bits & 0x7fff) << 13;
        words special = (words)((floats)rest >= 0x1p-96F) & 0x7f800000;
        words single = (words)((floats)rest * 0x1p112F) | special | (bits & 0x8000) << 16;
        *(floats *)&to[i] = (floats)(is_brain ? bits << 16 : single);
    }
}

FOR_EACH_CPU static void multiply(float *total, const float *a, const float *b, int columns)
{
    enum { BAND = 8 };
    for (int row = 0; row < ROWS; row += BAND) {
        for (int column = 0; column < columns; column += LANES) {
#define EACH_ROW(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define TOTAL(r) *(floats *)&total[(row + (r)) * columns + column]
#define START(r) floats sum##r = TOTAL(r);
#define ADD(r) sum##r += a[(row + (r)) * DEPTH + k] * along;
#define END(r) TOTAL(r) = sum##r;
            EACH_ROW(START)
            for (int k = 0; k < DEPTH; k++) {
                floats along = *(const floats *)&b[k * columns + column];
                EACH_ROW(ADD)
            }
            EACH_ROW(END)
        }
    }
}

/* Reads a matrix [rows, columns] of halves, in which K runs along the columns or the rows. */
static void read_factor(rt_sim_thread *thread, uint64_t descriptor, int rows, int columns,
                        bool k_along_rows, uint16_t *to)
{
    static const int spans[] = {16, 128, 64, 32};
    int span = spans[descriptor >> 62], start = (int)(descriptor & 0x3fff) * RT_SIM_CHUNK;
    int leading = (int)(descriptor >> 16 & 0x3fff) * RT_SIM_CHUNK;
    int stride = (int)(descriptor >> 32 & 0x3fff) * RT_SIM_CHUNK;
    int to_next_rows = k_along_rows && span == 16 ? leading : stride;
    int to_next_slab = k_along_rows && span == 16 ? stride : leading;
    if (descriptor & UINT64_C(0x3fffc000c000c000)
        || start % (8 * span) > (k_along_rows || span == 16 ? 0 : span - 2 * DEPTH))
        rt_sim_fail(thread, "a wgmma's factor at %d in shared memory is misaligned", start);
    for (int column = 0; column < columns; column += LANES) {
        int first = start + 2 * column / span * to_next_slab + 2 * column % span;
        for (int row = 0; row < rows; row++) {
            int64_t offset =
                rt_sim_swizzled(first + (row >> 3) * to_next_rows + (row & 7) * span, span);
            memcpy(&to[row * columns + column], rt_sim_factor_chunk(thread, offset), RT_SIM_CHUNK);
        }
    }
}

/* The sum in a thread's registers: one already in hand, or else taken from them. */
static sum *sum_for(rt_sim_thread *thread, const rt_sim_product *const *products)
{
    int warpgroup = thread->number / RT_SIM_WARPGROUP, columns = products[0]->columns;
    sum *spare = NULL;
    for (sum *s = thread->block->sums; s; s = s->next) {
        if (s->unsettled && s->warpgroup == warpgroup && s->registers[0] == products[0]->d
            && s->columns == columns)
            return s;
        spare = s->unsettled ? spare : s;
    }
    if (!spare) {
        spare = rt_sim_resize(thread, NULL, sizeof *spare);
        spare->next = thread->block->sums;
        thread->block->sums = spare;
    }
    spare->warpgroup = warpgroup;
    spare->columns = columns;
    spare->unsettled = RT_SIM_WARPGROUP;
    for (int t = 0; t < RT_SIM_WARPGROUP; t++) {
        float *d = spare->registers[t] = products[t]->d;
        for (unsigned i = 0; i < (unsigned)columns / 2; i += 2) {
            memcpy(&spare->matrix[element_of(t, (int)i, columns)], &d[i], 2 * sizeof *d);
            d[i] = d[i + 1] = NAN;
        }
    }
    return spare;
}

static void compute(rt_sim_thread *thread, const rt_sim_product *const *products)
{
    const rt_sim_product *p = products[0];
    uint16_t a_bits[ROWS * DEPTH], b_bits[DEPTH * MAX_COLUMNS], b_by_column[MAX_COLUMNS * DEPTH];
    float a[ROWS * DEPTH], b[DEPTH * MAX_COLUMNS];
    for (int t = 0; t < RT_SIM_WARPGROUP; t++) {
        if (products[t]->a != p->a || products[t]->b != p->b || products[t]->columns != p->columns)
            rt_sim_fail(thread, "the threads of a warpgroup disagree about a wgmma");
        for (int i = 0; p->a_registers && i < 4; i++)
            memcpy(&a_bits[element_of(t, 2 * i, DEPTH)], &products[t]->a_registers[i], 4);
    }
    if (!p->a_registers)
        read_factor(thread, p->a, ROWS, DEPTH, false, a_bits);
    if (p->b_is_kn)
        read_factor(thread, p->b, DEPTH, p->columns, true, b_bits);
    else
        read_factor(thread, p->b, p->columns, DEPTH, false, b_by_column);
    for (int k = 0; k < DEPTH && !p->b_is_kn; k++)
        for (int n = 0, columns = p->columns; n < columns; n++)
            b_bits[k * columns + n] = b_by_column[n * DEPTH + k];
    widen(a, a_bits, ROWS * DEPTH, p->is_brain);
    widen(b, b_bits, DEPTH * p->columns, p->is_brain);
    sum *s = sum_for(thread, products);
    s->group = thread->product_groups + 1;
    multiply(s->matrix, a, b, p->columns);
}

void rt_sim_wgmma(rt_sim_thread *thread, const rt_sim_product *product)
{
    int warpgroup = thread->number / RT_SIM_WARPGROUP;
    if (!thread->may_multiply)
        rt_sim_fail(thread, "a group of wgmma does not start with a wgmma fence");
    uint32_t group = thread->product_groups + 1;
    thread->fragments[group % RT_SIM_FRAGMENTS].registers = product->a_registers;
    thread->fragments[group % RT_SIM_FRAGMENTS].group = group;
    thread->offered = product;
    if (!rt_sim_meet(thread, &thread->block->warpgroups[warpgroup], RT_SIM_WARPGROUP))
        return;
    const rt_sim_product *products[RT_SIM_WARPGROUP];
    for (int t = 0; t < RT_SIM_WARPGROUP; t++)
        products[t] = thread->block->threads[warpgroup * RT_SIM_WARPGROUP + t].offered;
    compute(thread, products);
}

void rt_sim_wgmma_wait(rt_sim_thread *thread, uint32_t pending)
{
    if (thread->own.retired + pending < thread->product_groups)
        thread->own.retired = thread->product_groups - pending;
}

static bool lies_in(const void *address, const void *registers, size_t bytes)
{
    return (uintptr_t)address - (uintptr_t)registers < bytes;
}

void rt_sim_settle(rt_sim_thread *thread, void *registers, size_t bytes)
{
    int t = thread->number % RT_SIM_WARPGROUP;
    for (sum *s = thread->block->sums; s; s = s->next) {
        float *d = s->registers[t];
        if (!lies_in(d, registers, bytes) || s->group > thread->own.retired)
            continue;
        for (unsigned i = 0; i < (unsigned)s->columns / 2; i += 2)
            memcpy(&d[i], &s->matrix[element_of(t, (int)i, s->columns)], 2 * sizeof *d);
        s->registers[t] = NULL;
        s->unsettled--;
    }
}

void rt_sim_expect_ready(rt_sim_thread *thread, const void *registers, size_t bytes)
{
    for (const sum *s = thread->block->sums; s; s = s->next)
        if (lies_in(s->registers[thread->number % RT_SIM_WARPGROUP], registers, bytes))
            rt_sim_fail(thread, "the result of a wgmma is read before its wait");
    for (int i = 0; i < RT_SIM_FRAGMENTS; i++)
        if (lies_in(thread->fragments[i].registers, registers, bytes)
            && thread->fragments[i].group > thread->own.retired)
            rt_sim_fail(thread, "the registers of a wgmma's A are changed before its wait");
}

void rt_sim_expect_no_products(rt_sim_thread *thread)
{
    for (const sum *s = thread->block->sums; s; s = s->next)
        if (s->unsettled)
            rt_sim_fail(thread, "the block ends before its wait for a wgmma");
}

void rt_sim_free_sums(rt_sim_block *block)
{
    for (sum *s = block->sums, *next; s; s = next) {
        next = s->next;
        free(s);
    }
}
