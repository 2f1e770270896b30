/* One layer of GarNet (Qasim et al., arXiv:1902.07987), simplified as in Iiyama et al.,
 * arXiv:2008.03601. With V vertices, of which the first n count, and S aggregators:
 *
 *     f = x W_input + b_input                         [V, P]
 *     e = exp(-(x W_distance + b_distance)^2)         [V, S], and 0 from vertex n on
 *     h[s, p] = sum over v of e[v, s] f[v, p] / V     or / n, with "mean_by_nvert"
 *     y[v] = sum over s, p of e[v, s] h[s, p] W_output[s * P + p] + b_output, and 0 from n on
 *
 * "collapse" is none, or else mean, sum or max, which reduce y over all V vertices and drop that
 * axis. The mean divides as h does. */
#ifndef TRIJET_GARNET_H
#define TRIJET_GARNET_H

#include "trijet/builder.h"

extern const tj_op tj_op_garnet;
enum {
    TJ_GARNET_X,          /* [batch, V, F] */
    TJ_GARNET_COUNT,      /* n, as [batch, 1] of any type */
    TJ_GARNET_INPUT_W,    /* [F, P]; Keras's FLR */
    TJ_GARNET_INPUT_B,    /* [P] */
    TJ_GARNET_DISTANCE_W, /* [F, S]; Keras's S */
    TJ_GARNET_DISTANCE_B, /* [S] */
    TJ_GARNET_OUTPUT_W,   /* [S * P, filters]; Keras's Fout */
    TJ_GARNET_OUTPUT_B,   /* [filters] */
};

#endif
