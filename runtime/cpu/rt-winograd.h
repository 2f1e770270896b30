/* Winograd's transforms for 3 x 3 convolutions. */
#ifndef TRIJET_RT_WINOGRAD_H
#define TRIJET_RT_WINOGRAD_H

#include "rt-vector.h"

/* One axis of the transforms for `size` outputs of a window of 3, in place on size + 2 vectors.
 * They interpolate at 0, 1, -1, (2, -2,) and infinity. */
RT_INLINE void rt_winograd_in(vf *d, int size)
{
    vf d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3];
    if (size == 2) {
        d[0] = d0 - d2;
        d[1] = d1 + d2;
        d[2] = d2 - d1;
        d[3] = d3 - d1;
        return;
    }
    vf d4 = d[4], even = d4 - 4 * d2, odd = d3 - 4 * d1, far_even = d4 - d2, far_odd = d3 - d1;
    d[0] = 4 * (d0 - d2) + far_even;
    d[1] = even + odd;
    d[2] = even - odd;
    d[3] = far_even + 2 * far_odd;
    d[4] = far_even - 2 * far_odd;
    d[5] = (d[5] - d3) - 4 * far_odd;
}

RT_INLINE void rt_winograd_out(vf *m, int size)
{
    vf even = m[1] + m[2], odd = m[1] - m[2];
    if (size == 2) {
        m[0] += even;
        m[1] = odd + m[3];
        return;
    }
    vf far_even = m[3] + m[4], far_odd = m[3] - m[4];
    m[0] += even + far_even;
    m[1] = odd + 2 * far_odd;
    m[2] = even + 4 * far_even;
    m[3] = odd + 8 * far_odd + m[5];
}

/* Undoes the transform of the weights along one axis: the share of point `point` in tap `tap`. */
RT_INLINE float rt_winograd_tap(int size, int tap, int point)
{
    if (tap == 1)
        return (float)((point == 1) - (point == 2)) * (size == 2 ? 1.0F : -3.0F);
    return tap == 2 ? (float)(point == size + 1) : (float)(point == 0) * (size == 2 ? 1.0F : 4.0F);
}

/* One of the original weights, from transformed ones whose points lie `gap` floats apart. */
__attribute__((cold)) static inline vf rt_winograd_weight(const float *points, int64_t gap,
                                                          int size, int tap_y, int tap_x)
{
    vf weight = {0};
    for (int i = 0; i < (size + 2) * (size + 2); i++) {
        float share = rt_winograd_tap(size, tap_y, i / (size + 2))
                      * rt_winograd_tap(size, tap_x, i % (size + 2));
        weight += share * v_load(points + i * gap, RT_LANES);
    }
    return weight;
}

#endif
