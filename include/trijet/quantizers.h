/* What a model trained for hardware says of its numbers. These operators take and give floats, so
 * every target can run them; the FPGA targets read types from them. An importer makes one that
 * quantizes weights with tj_make, so that it is not folded away before they see it. */
#ifndef TRIJET_QUANTIZERS_H
#define TRIJET_QUANTIZERS_H

#include "trijet/builder.h"

/* x, and the place of a layer that computes nothing but may be given a type. */
extern const tj_op tj_op_identity;
/* x rounded and clamped or wrapped as a cast to the fixed-point "type" would. */
extern const tj_op tj_op_to_fixed;
/* The same with a type for each element. Three constants broadcast against x: whether there is a
 * sign, the integer bits with it, and the width; no bits give 0. "type" gives only the modes. */
extern const tj_op tj_op_to_fixed_each;
enum { TJ_EACH_X, TJ_EACH_SIGNED, TJ_EACH_INTEGER, TJ_EACH_WIDTH };
/* 1 where x >= 0, else -1. */
extern const tj_op tj_op_to_binary;
/* 1 where x > "threshold", -1 where x <= -threshold, else 0. With "symmetric", 1 where x is equal
 * to the threshold too. */
extern const tj_op tj_op_to_ternary;
/* Marks weights that are powers of two already, with exponents of "bits" bits; it gives x. */
extern const tj_op tj_op_powers_of_two;

/* Whether a value is a constant whose elements are all equal, and to what. */
bool tj_is_uniform(const tj_value *value, double *number);

#endif
