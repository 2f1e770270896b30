/* A band: the part of a tensor that one thread holds while it passes it from kernel to kernel. */
#ifndef TRIJET_RT_BANDS_H
#define TRIJET_RT_BANDS_H

#include "rt-call.h"

typedef struct {
    int64_t base, done; /* the buffer holds the tensor's floats [base, done) */
    int64_t from, to;   /* the units that its kernel must compute now */
} rt_band;

/* Plans for floats [first, end) to be present, keeping those that already are. */
RT_INLINE void rt_band_need(rt_band *band, float *buffer, int64_t capacity, int64_t unit,
                            int64_t first, int64_t end)
{
    enum { LINE = 16 }; /* floats; the base keeps vectors aligned */
    if (first < band->base || first >= band->done) {
        band->done = first / unit * unit;
        band->base = band->done / LINE * LINE;
    }
    band->from = band->done / unit;
    band->to = rt_max((end + unit - 1) / unit, band->from);
    if (band->to * unit - band->base > capacity) {
        int64_t kept = first / LINE * LINE;
        __builtin_memmove(buffer, buffer + (kept - band->base),
                          sizeof(float) * (uint64_t)(band->done - kept));
        band->base = kept;
    }
    band->done = band->to * unit;
}

/* Where the whole tensor would start. */
RT_INLINE void *rt_band_origin(const rt_band *band, const float *buffer)
{
    return (void *)((uintptr_t)buffer
                    - sizeof(float) * (uintptr_t)band->base); // NOLINT(performance-no-int-to-ptr)
}

#endif
