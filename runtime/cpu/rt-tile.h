/* The register tile at the heart of every product. Sizes are constants
 * wherever these are inlined, so the arrays become registers. */
#ifndef TRIJET_RT_TILE_H
#define TRIJET_RT_TILE_H

#include "rt-vector_math.h"

enum { RT_MAX_VECTORS = 8, RT_SHORT_RUN = 4 };

typedef vf rt_tile_row[RT_MAX_VECTORS];

/* Brings the weights that come next into the cache, a little with each step of a tile. */
typedef struct {
    const char *next;
    int64_t step;
    int lines; /* in each step; 0 turns it off */
} rt_stream;

RT_INLINE void rt_prefetch(rt_stream *stream)
{
    RT_UNROLL
    for (int64_t line = 0; line < stream->lines; line++)
        __builtin_prefetch(stream->next + 64 * line, 0, 2);
    stream->next += stream->step;
}

RT_INLINE void rt_clear(rt_tile_row *sum, int rows, int vectors)
{
    RT_UNROLL
    for (int i = 0; i < rows; i++) {
        RT_UNROLL
        for (int j = 0; j < vectors; j++)
            sum[i][j] = (vf){0};
    }
}

/* Rows in memory are `pitch` floats apart. */
RT_INLINE void rt_save(rt_tile_row *sum, int rows, int vectors, float *to, int64_t pitch)
{
    RT_UNROLL
    for (int i = 0; i < rows; i++) {
        RT_UNROLL
        for (int64_t j = 0; j < vectors; j++)
            v_store(to + i * pitch + j * RT_LANES, sum[i][j], RT_LANES);
    }
}

RT_INLINE void rt_restore(rt_tile_row *sum, int rows, int vectors, const float *from, int64_t pitch)
{
    RT_UNROLL
    for (int i = 0; i < rows; i++) {
        RT_UNROLL
        for (int64_t j = 0; j < vectors; j++)
            sum[i][j] = v_load(from + i * pitch + j * RT_LANES, RT_LANES);
    }
}

/* sum[i][j] += x[i][at] * (vector j of w). */
RT_INLINE void rt_step(rt_tile_row *sum, int rows, int vectors, const float *const *x, int64_t at,
                       const float *w)
{
    vf weights[RT_MAX_VECTORS];
    RT_UNROLL
    for (int64_t j = 0; j < vectors; j++) {
        weights[j] = v_load(w + j * RT_LANES, RT_LANES);
#ifdef RT_REGISTER
        if (rows > 1) /* or compilers may load it again for each row */
            weights[j] = v_rounded(weights[j]);
#endif
    }
    RT_UNROLL
    for (int i = 0; i < rows; i++) {
        vf element = v_splat(x[i][at]);
        RT_UNROLL
        for (int j = 0; j < vectors; j++)
            sum[i][j] += element * weights[j];
    }
}

#ifdef RT_SCALAR
/* All the steps of rt_accumulate. */
RT_INLINE void rt_scalar_steps(rt_tile_row *sum, int rows, int vectors, const float *const *x,
                               int64_t first, int64_t stride, const float *w, int64_t pitch,
                               int64_t run)
{
    enum { MOST_SUMS = 32 * RT_LANES };
    const int width = vectors * RT_LANES;
    float sums[MOST_SUMS];
    RT_UNROLL
    for (int i = 0; i < rows * width; i++)
        sums[i] = sum[i / width][i % width / RT_LANES][i % RT_LANES];
    for (uintptr_t k = 0, at = (uintptr_t)first; k < (uintptr_t)run;
         k++, at += stride, w += pitch) {
        RT_UNROLL
        for (int i = 0; i < rows * width; i++)
            sums[i] += x[i / width][(intptr_t)at] * w[i % width];
    }
    RT_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sum[i / vectors][i % vectors] =
            (vf){sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
}
#endif

/* `run` steps, along x from `first` on and down the rows of w. */
RT_INLINE void rt_accumulate(rt_tile_row *sum, int rows, int vectors, const float *const *x,
                             int64_t first, int64_t stride, const float *w, int64_t pitch,
                             int64_t run, rt_stream *stream)
{
#ifdef RT_SCALAR
    (void)stream;
    rt_scalar_steps(sum, rows, vectors, x, first, stride, w, pitch, run);
#else
    if (__builtin_constant_p(run) && run <= RT_SHORT_RUN) {
        RT_UNROLL
        for (int64_t k = 0; k < RT_SHORT_RUN; k++)
            if (k < run)
                rt_step(sum, rows, vectors, x, first + k * stride, w + k * pitch);
        return;
    }
    for (int64_t k = 0; k < run; k++) {
        rt_prefetch(stream);
        rt_step(sum, rows, vectors, x, first + k * stride, w + k * pitch);
    }
#endif
}

#endif
