/* Running a fixed-point graph of one input on samples, in each of the three ways. */
#ifndef TJ_TESTS_EMULATOR_RIG_H
#define TJ_TESTS_EMULATOR_RIG_H

#include "driver/error.h"
#include "support.h"

#define assert_done(call) assert_ok(tj_status_of(&f->arena, call))
#define assert_refused(call, words) assert_fails(tj_status_of(&f->arena, call), words)

typedef struct {
    const tj_graph *graph;
    int64_t count;
    const double *values;
} samples;

tj_elem fixed_type(int width, int fraction, bool is_unsigned);
/* Adds outputs that hold every bit of x, PIECE_BITS in each, from the lowest up. */
enum { PIECE_BITS = 48 };
void add_pieces(tj_builder *b, tj_value *x, tj_values *outputs);

int64_t values_in_output(const samples *s, int output);
/* These return the outputs. */
double **interpret_samples(fixture *f, const samples *s);
double **emulate_samples(fixture *f, trijet_model *model, const samples *s, int64_t *overflows);
void assert_outputs(const samples *s, double *const *got, double *const *wanted, double tolerance);

/* With no pass before it. Null if this machine lacks the cpu's instructions. */
trijet_model *compile_emulator(fixture *f, const char *graph_text, const char *cpu);

#endif
