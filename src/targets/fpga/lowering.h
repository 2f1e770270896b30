/* From a float graph of layers to the fixed-point graph. Each operator has a rule, which computes
 * exactly and tracks the range of its result. Bits are dropped in few places: where a type was
 * stated, and where a knob, which the search turns, says how many fraction bits to keep. */
#ifndef TJ_TARGETS_FPGA_LOWERING_H
#define TJ_TARGETS_FPGA_LOWERING_H

#include "targets/fpga/config.h"
#include "targets/fpga/input_hints.h"

/* A value of the float graph. Bools are 0 or 1, and integers have no fraction bits. */
typedef struct {
    tj_value *value;          /* fixed point; null for a constant, which each user rounds its way */
    const tj_value *constant; /* in the float graph */
    double low, high;
    tj_encoding encoding;
    bool is_raw; /* it has all the fraction bits of a product, and is rounded before the next one */
} tj_signal;

typedef struct {
    int dropped;       /* the search's choice: bits fewer than it starts with */
    int idle, room;    /* how many more can be dropped with no effect, and at all */
    double cost;       /* of one bit, roughly */
    int watch;         /* in the latest graph; else -1 */
    double seen;       /* the largest size that was observed; negative before that */
    double least_seen; /* the same at the scale of probes where it is smallest; else 0 */
    bool is_logit;     /* its error counts absolutely, not against its size */
    bool has_bounds;   /* the rest is what a loop found out about its state */
    double low, high;
    int fraction;
} tj_knob;

typedef struct {
    tj_arena *arena;
    tj_table by_place;
    TJ_VEC(tj_knob *) all;
    int effort;                /* the significant bits that each starts with */
    bool is_strained;          /* the usual effort fell short, so tables may be as large as any */
    bool is_observing;         /* watch each, so that its size can be seen */
    const double *input_sizes; /* the largest in the samples, by input; null without samples */
    tj_hints *hints;           /* by input */
} tj_knobs;

typedef struct tj_lowering tj_lowering;
typedef tj_signal (*tj_rule)(tj_lowering *l, const tj_node *node, tj_signal **in);

struct tj_lowering {
    tj_config config;
    tj_knobs *knobs;
    const tj_module *warn; /* null in a trial */
    tj_builder *b;
    int watch_count;
    bool is_quantized; /* the model has quantizers */

    tj_layer layer;
    bool is_exact;        /* keep every bit: the model's own result is to be met */
    bool feeds_quantizer; /* so even a table must be as fine as it can be */
    bool is_in_loop;
    tj_hw_type inferred; /* hls4ml's arithmetic: the layer's result type, if its rule gives one */

    const tj_node *node;
    int serial;             /* of the node's next knob */
    TJ_VEC(tj_signal) also; /* its results after the first */
};

/* signals.c: exact arithmetic. */
static inline int tj_fraction_of(const tj_signal *x)
{
    return tj_fraction_bits(x->value->type.elem);
}
/* A value whose range is known, in no wider a type than that needs. */
tj_signal tj_ranged(tj_lowering *l, tj_value *value, double low, double high, bool is_raw);
/* Elements of x in another arrangement. */
tj_signal tj_moved(tj_signal x, tj_value *value);
tj_signal tj_exactly(tj_lowering *l, double number);
/* Takes add, sub, mul, min or max. */
tj_signal tj_combine(tj_lowering *l, tj_fn fn, tj_signal x, tj_signal y);
tj_signal tj_shifted(tj_lowering *l, tj_signal x, int exponent);
tj_signal tj_clamped(tj_lowering *l, tj_signal x, double low, double high);
tj_value *tj_test(tj_lowering *l, tj_fn fn, tj_signal x, tj_signal y);
tj_signal tj_choose(tj_lowering *l, tj_value *condition, tj_signal x, tj_signal y);
/* Gives them one type. */
void tj_unify(tj_lowering *l, tj_signal *signals, int count);
/* Drops fraction bits, and cannot overflow. */
tj_signal tj_rounded(tj_lowering *l, tj_signal x, int fraction, tj_rounding rounding);
/* An overflow in this cast is counted if it `is_fault`. */
tj_signal tj_cast_to(tj_lowering *l, tj_signal x, tj_elem type, const char *role, bool is_fault);
/* The result of a cast or an accumulator, given the range of the number that comes to it. */
tj_signal tj_bounded(tj_lowering *l, tj_value *result, double low, double high, const char *role,
                     bool is_fault);
void tj_watch(tj_lowering *l, tj_value *result);

/* choices.c: where bits are dropped. */
tj_hw_type tj_stated(const tj_lowering *l, const char *role);
/* The same, but as in hls4ml the model's default where it is "auto". */
tj_hw_type tj_hls4ml_type(const tj_lowering *l, const char *role);
tj_knob *tj_next_knob(tj_lowering *l, double cost);
/* The fraction bits for numbers of about this size, of which `useful` would lose nothing. */
int tj_knob_fraction(const tj_lowering *l, tj_knob *knob, double size, int useful);
/* The type that a knob gives to values in [low, high]. */
tj_elem tj_knob_type(const tj_lowering *l, tj_knob *knob, double low, double high, int useful);
tj_signal tj_cast_for_knob(tj_lowering *l, tj_knob *knob, tj_signal x, tj_elem type,
                           const char *role);
/* Rounds a raw signal, in place, so that its other users share that. */
tj_signal tj_ready(tj_lowering *l, tj_signal *x, const char *role);

/* A layer's result, where no type is stated for it. */
tj_signal tj_settled(tj_lowering *l, tj_signal x);

/* weights.c */
typedef struct {
    double *at;
    int64_t count;
    tj_dims shape;
} tj_numbers_in;
tj_numbers_in tj_numbers_of(tj_builder *b, const tj_value *constant);
/* A constant in a given type; `numbers` becomes what it holds. */
tj_signal tj_constant_in(tj_lowering *l, tj_numbers_in *numbers, tj_elem type, const char *role);
/* A constant in the narrowest type that loses nothing. */
tj_signal tj_exact_constant(tj_lowering *l, tj_numbers_in *numbers, const char *role);
/* A constant in the type that its role or `quantizer` has, or that a knob gives it. */
tj_signal tj_weights(tj_lowering *l, tj_numbers_in *numbers, const char *role,
                     tj_hw_type quantizer);
/* The type that the model's quantizer gave to an operand, if any. */
tj_hw_type tj_quantizer_of(tj_arena *arena, const tj_node *node, int operand);
/* An operand of the current node, rounded by tj_weights if it is a constant. */
tj_signal tj_signal_of(tj_lowering *l, tj_signal **in, int operand, const char *role);

#endif
