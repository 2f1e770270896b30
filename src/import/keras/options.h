/* The options of a layer or a quantizer. One that is never asked for is refused by name, so none is
 * ignored. A faulty one is an error of the builder, and reads as its default. */
#ifndef TJ_IMPORT_KERAS_OPTIONS_H
#define TJ_IMPORT_KERAS_OPTIONS_H

#include "base/json.h"
#include "trijet/ops.h"

#define TJ_KERAS_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    tj_builder *b;
    const json_t *config;
    const json_t *keywords; /* of one call; they win over the config, and may be null */
    tj_strings asked;
} tj_keras_options;

tj_keras_options *tj_keras_options_of(tj_builder *b, const json_t *config);
/* The plain list or number inside Keras's form of a tuple or an array; null for JSON's null. */
const json_t *tj_keras_unwrap(const json_t *value);
/* The "class_name" of an object, without the package that it was registered in; else "". */
const char *tj_keras_class(const json_t *object);
/* "Conv1DTranspose" as "conv1d_transpose". */
const char *tj_keras_snake_case(tj_arena *arena, const char *name);

/* Null if it is absent or null. */
const json_t *tj_keras_option(tj_keras_options *o, const char *name);
double tj_keras_float(tj_keras_options *o, const char *name, double fallback);
int tj_keras_int(tj_keras_options *o, const char *name, int fallback);
bool tj_keras_flag(tj_keras_options *o, const char *name, bool fallback);
const char *tj_keras_text(tj_keras_options *o, const char *name, const char *fallback);
/* Which of the choices, that end in null, a string is; the first is the default. */
int tj_keras_choice(tj_keras_options *o, const char *name, const char *const *choices);
/* One integer, or all those in nested lists. */
tj_dims tj_keras_ints(tj_keras_options *o, const char *name);
/* `count` positive integers, for which one may stand. */
tj_dims tj_keras_sizes(tj_keras_options *o, const char *name, int count, int fallback);
/* An axis counted from the front, and a bit for each axis of a list. */
int tj_keras_axis(tj_builder *b, int64_t axis, int rank);
unsigned tj_keras_axes(tj_keras_options *o, const char *name, int rank, unsigned fallback);
/* A number or nested lists of them, as a constant. */
tj_value *tj_keras_constant(tj_builder *b, const json_t *value, tj_elem elem);

/* Accepts options that cannot change the result. */
void tj_keras_allow(tj_keras_options *o, const char *const *names);
/* Accepts options as long as they are off. */
void tj_keras_forbid(tj_keras_options *o, const char *const *names);
void tj_keras_refuse_unread(tj_keras_options *o);

#endif
