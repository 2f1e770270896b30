/* cuBLASLt's functions, on the simulated card. Matrices are column-major, as in its manual. */
#ifndef TRIJET_RT_SIM_BLAS_H
#define TRIJET_RT_SIM_BLAS_H

#include "rt-blas.h"
#include "rt-convert.h"
#include "rt-sim-driver.h"

enum { SIM_BLAS_NO_MEMORY = 3, SIM_BLAS_INVALID = 7, SIM_ATTRIBUTES = 16 };

/* Any of the library's descriptors. */
typedef struct {
    int64_t attributes[SIM_ATTRIBUTES];
    unsigned type;
    int64_t rows, columns, pitch;
} sim_descriptor;

static unsigned sim_describe(void **made, sim_descriptor descriptor)
{
    if (!(*made = malloc(sizeof descriptor)))
        return SIM_BLAS_NO_MEMORY;
    memcpy(*made, &descriptor, sizeof descriptor);
    return 0;
}

static unsigned sim_set(void *descriptor, unsigned which, const void *value, size_t size,
                        size_t wanted)
{
    if (which >= SIM_ATTRIBUTES || size != wanted)
        return SIM_BLAS_INVALID;
    memcpy(&((sim_descriptor *)descriptor)->attributes[which], value, size);
    return 0;
}

static unsigned sim_forget(void *descriptor)
{
    free(descriptor);
    return 0;
}
#define sim_operation_free sim_forget
#define sim_layout_free sim_forget
#define sim_wishes_free sim_forget

static unsigned sim_handle_new(rt_blas_handle *handle)
{
    *handle = (rt_blas_handle)&sim_card;
    return sim_context_depth ? 0 : SIM_BLAS_INVALID;
}

static unsigned sim_handle_free(rt_blas_handle handle)
{
    return handle == (rt_blas_handle)&sim_card ? 0 : SIM_BLAS_INVALID;
}

static unsigned sim_operation_new(void **operation, unsigned arithmetic, unsigned scale_type)
{
    return arithmetic == RT_BLAS_COMPUTE_F32 && scale_type == RT_BLAS_F32
               ? sim_describe(operation, (sim_descriptor){0})
               : SIM_BLAS_INVALID;
}

static unsigned sim_operation_set(void *operation, unsigned which, const void *value, size_t size)
{
    return sim_set(operation, which, value, size, sizeof(int32_t));
}

static unsigned sim_layout_new(void **layout, unsigned type, uint64_t rows, uint64_t columns,
                               int64_t pitch)
{
    const sim_descriptor descriptor = {
        {[RT_BLAS_BATCH] = 1}, type, (int64_t)rows, (int64_t)columns, pitch};
    return pitch >= (int64_t)rows ? sim_describe(layout, descriptor) : SIM_BLAS_INVALID;
}

static unsigned sim_layout_set(void *layout, unsigned which, const void *value, size_t size)
{
    return sim_set(layout, which, value, size,
                   which == RT_BLAS_BATCH_STRIDE ? sizeof(int64_t) : sizeof(int32_t));
}

static unsigned sim_wishes_new(void **wishes)
{
    return sim_describe(wishes, (sim_descriptor){0});
}

static unsigned sim_wishes_set(void *wishes, unsigned which, const void *value, size_t size)
{
    return sim_set(wishes, which, value, size,
                   which == RT_BLAS_MAX_SCRATCH ? sizeof(uint64_t) : sizeof(uint32_t));
}

typedef struct {
    sim_descriptor layout;
    char *data;
    bool is_turned;
} sim_matrix;

static inline int64_t sim_extent(const sim_matrix *m, int axis)
{
    return axis == m->is_turned ? m->layout.rows : m->layout.columns;
}

static inline int64_t sim_element_bytes(const sim_matrix *m)
{
    return m->layout.type == RT_BLAS_F32 ? 4 : 2;
}

static inline void *sim_element(const sim_matrix *m, int64_t batch, int64_t row, int64_t column)
{
    int64_t at = m->is_turned ? column + row * m->layout.pitch : row + column * m->layout.pitch;
    return m->data
           + (at + batch * m->layout.attributes[RT_BLAS_BATCH_STRIDE]) * sim_element_bytes(m);
}

static inline double sim_value(const sim_matrix *m, int64_t batch, int64_t row, int64_t column)
{
    const void *at = sim_element(m, batch, row, column);
    return m->layout.type == RT_BLAS_F32
               ? *(const float *)at
               : (m->layout.type == RT_BLAS_F16 ? rt_from_f16
                                                : rt_from_bf16)(*(const uint16_t *)at);
}

/* The details are A, B and D. */
static bool sim_run_product(const void *details)
{
    const sim_matrix *a = details, *b = a + 1, *d = a + 2;
    const int64_t batches = d->layout.attributes[RT_BLAS_BATCH], rows = d->layout.rows,
                  columns = d->layout.columns;
    for (const sim_matrix *m = a; m <= d; m++) {
        const char *last = sim_element(m, batches - 1, sim_extent(m, 0) - 1, sim_extent(m, 1) - 1);
        if ((uintptr_t)m->data % 16
            || !sim_allocation_of(m->data, (size_t)(last - m->data + sim_element_bytes(m))))
            return sim_fail("a matrix is not aligned, or leaves the card's memory");
    }
    for (int64_t i = 0; i < batches * rows * columns; i++) {
        const int64_t batch = i / (rows * columns), column = i / rows % columns, row = i % rows;
        double sum = 0;
        for (int64_t k = 0; k < sim_extent(a, 1); k++)
            sum += sim_value(a, batch, row, k) * sim_value(b, batch, k, column);
        void *at = sim_element(d, batch, row, column);
        if (d->layout.type == RT_BLAS_F32)
            *(float *)at = (float)sum;
        else
            *(uint16_t *)at =
                d->layout.type == RT_BLAS_F16 ? rt_to_f16((float)sum) : rt_to_bf16((float)sum);
    }
    return true;
}

static unsigned sim_offers(rt_blas_handle handle, void *operation, void *a, void *b, void *c,
                           void *d, void *wishes, int wanted, void *results, int *count)
{
    enum { OFFERS = 2 };
    if (sim_handle_free(handle) || !operation || !a || !b || c != d || !wishes || wanted < 1)
        return SIM_BLAS_INVALID;
    *count = wanted < OFFERS ? wanted : OFFERS;
    for (int i = 0; i < wanted; i++)
        ((rt_blas_result *)results)[i] = (rt_blas_result){.algorithm = {i < *count}};
    return 0;
}

static unsigned sim_multiply(rt_blas_handle handle, void *operation, const void *alpha,
                             const void *a, void *a_layout, const void *b, void *b_layout,
                             const void *beta, const void *c, void *c_layout, void *d,
                             void *d_layout, const void *algorithm, void *scratch,
                             size_t scratch_bytes, rt_stream stream)
{
    SIM_ENTER();
    const int64_t *how = ((const sim_descriptor *)operation)->attributes;
    const sim_matrix m[] = {{*(sim_descriptor *)a_layout, (char *)a, how[RT_BLAS_TRANSPOSE_A] != 0},
                            {*(sim_descriptor *)b_layout, (char *)b, how[RT_BLAS_TRANSPOSE_B] != 0},
                            {*(sim_descriptor *)d_layout, d, false}};
    bool is_valid =
        !sim_handle_free(handle) && *(const float *)alpha == 1 && *(const float *)beta == 0
        && c == d && c_layout == d_layout && *(const uint64_t *)algorithm
        && (uintptr_t)scratch % 256 == 0 && sim_allocation_of(scratch, scratch_bytes)
        && sim_extent(m, 0) == m[2].layout.rows && sim_extent(m, 1) == sim_extent(m + 1, 0)
        && sim_extent(m + 1, 1) == m[2].layout.columns && m[0].layout.type == m[1].layout.type
        && (m[2].layout.type == m[0].layout.type || m[2].layout.type == RT_BLAS_F32);
    return is_valid ? sim_enqueue(stream, sim_run_product, m, sizeof m) : SIM_BLAS_INVALID;
}

static inline int rt_open_simulated_blas(rt_blas *table)
{
    RT_BLAS_FUNCTIONS(SIM_ENTRY)
    return RT_LIBRARY_READY;
}

#endif
