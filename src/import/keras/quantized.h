/* Weights as their layer uses them, after any quantizer, and the quantizers of results. */
#ifndef TJ_IMPORT_KERAS_QUANTIZED_H
#define TJ_IMPORT_KERAS_QUANTIZED_H

#include "import/keras/layer.h"

/* They stand for values * scale. */
typedef struct {
    tj_value *values;    /* a constant, which may be rearranged; null for a bias that is absent */
    const tj_op *marker; /* the quantizer operator that states their type, or null */
    tj_attr type;        /* its attribute, if that has a name */
    tj_value *scale;     /* null, a scalar, or one for each index of the last axis */
} tj_keras_weights;

/* quantized.c */

/* `role` is "kernel", "bias" or the like; `values` may be null. */
tj_keras_weights tj_keras_quantize(tj_keras_layer *l, const char *role, tj_value *values);
/* Values with the narrowest type that holds them, or with none if that is very wide. */
tj_keras_weights tj_keras_exactly(tj_value *values);
/* Values marked as powers of two, with exponents of at least `bits` bits, if that is what they are.
 */
tj_keras_weights tj_keras_as_powers(tj_value *values, int bits);
/* Multiplies the scale in. */
tj_keras_weights tj_keras_unscaled(tj_builder *b, tj_keras_weights w);
/* The unscaled values, through their marker; null if they are. */
tj_value *tj_keras_marked(tj_builder *b, tj_keras_weights w);
/* A dense layer or a convolution. A scale moves, with the bias, into a layer after it. */
tj_value *tj_keras_linear(tj_keras_layer *l, const tj_op *op, tj_args attributes, tj_value *x,
                          tj_keras_weights kernel, tj_keras_weights bias);

/* products.c */

/* A dense layer over the last axes of x and the first of the kernel. */
tj_value *tj_keras_project(tj_keras_layer *l, tj_value *x, int contracted, tj_keras_weights kernel,
                           tj_keras_weights bias);

/* norms.c: for the classes that fold a batch norm into their weights before they quantize them. */

typedef struct {
    tj_value *gamma, *beta; /* either may be null */
    tj_value *mean, *variance;
    double epsilon;
} tj_keras_statistics;

tj_keras_statistics tj_keras_read_statistics(tj_keras_layer *l, const tj_dims *shape,
                                             bool has_beta);
/* gamma / sqrt(variance + epsilon) */
tj_value *tj_keras_norm_scale(tj_builder *b, const tj_keras_statistics *s);
/* As QKeras does. `channels` are the last axes of the kernel, and the bias may be null. */
void tj_keras_fold_batchnorm(tj_keras_layer *l, tj_dims channels, tj_value **kernel,
                             tj_value **bias);

/* qkeras.c */

/* A quantizer, from its config or from a string such as "quantized_bits(6,0,alpha=1)". */
typedef struct {
    const char *name;
    tj_keras_options *o;
} tj_qkeras_quantizer;

tj_qkeras_quantizer tj_qkeras_read(tj_builder *b, const json_t *description);
/* The type of quantized_bits, which the other quantizers of that family share. */
tj_elem tj_qkeras_type(tj_keras_options *o, bool is_symmetric);
/* Null if it is no quantizer of QKeras. The first leaves out alpha, and tj_qkeras_finish. */
tj_value *tj_qkeras_round(tj_builder *b, const tj_qkeras_quantizer *q, tj_value *x);
tj_value *tj_qkeras_activate(tj_builder *b, const tj_qkeras_quantizer *q, tj_value *x);
/* Refuses the options that were not read. */
void tj_qkeras_finish(tj_builder *b, const tj_qkeras_quantizer *q);

/* qkeras_weights.c */

tj_keras_weights tj_qkeras_weights(tj_keras_layer *l, const char *role, tj_value *values);

/* hgq.c */

tj_keras_weights tj_hgq2_weights(tj_keras_layer *l, const char *role, tj_value *values);
void tj_hgq2_quantize_inputs(tj_keras_layer *l);
tj_value *tj_hgq2_quantize_output(tj_keras_layer *l, tj_value *y);

#endif
