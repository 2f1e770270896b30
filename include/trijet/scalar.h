/* The functions of the map atom. */
#ifndef TRIJET_SCALAR_H
#define TRIJET_SCALAR_H

/* One list gives the enum, the operators, the interpreter's loops and the generated C.
 *
 * X(constant, name, operands, signature, for floats, for integers), over operands a, b and c.
 * Signatures: NUMBER keeps any type, REAL a float type, BITS an integer or bool; TEST gives bool.
 * Integers wrap, and dividing one by zero gives zero. */
// clang-format off
#define TJ_SCALAR_FUNCTIONS(X) \
    X(ADD, add, 2, NUMBER, a + b, a + b) \
    X(SUB, sub, 2, NUMBER, a - b, a - b) \
    X(MUL, mul, 2, NUMBER, a * b, a * b) \
    X(DIV, div, 2, NUMBER, a / b, b == 0 ? 0 : b < 1 && b + 1 == 0 ? 0 - a : a / b) \
    X(REM, rem, 2, NUMBER, fmod(a, b), b == 0 || (b < 1 && b + 1 == 0) ? 0 : a % b) \
    X(POW, pow, 2, NUMBER, pow(a, b), rt_power(a, b)) \
    X(MIN, min, 2, NUMBER, a < b || a != a ? a : b, a < b ? a : b) \
    X(MAX, max, 2, NUMBER, a > b || a != a ? a : b, a > b ? a : b) \
    X(NEG, neg, 1, NUMBER, -a, 0 - a) \
    X(ABS, abs, 1, NUMBER, fabs(a), a < 1 ? 0 - a : a) \
    X(FLOOR, floor, 1, NUMBER, floor(a), a) \
    X(CEIL, ceil, 1, NUMBER, ceil(a), a) \
    X(ROUND, round, 1, NUMBER, nearbyint(a), a) \
    X(SQRT, sqrt, 1, REAL, sqrt(a), 0) \
    X(EXP, exp, 1, REAL, exp(a), 0) \
    X(EXPM1, expm1, 1, REAL, expm1(a), 0) \
    X(LOG, log, 1, REAL, log(a), 0) \
    X(LOG1P, log1p, 1, REAL, log1p(a), 0) \
    X(TANH, tanh, 1, REAL, tanh(a), 0) \
    X(ERF, erf, 1, REAL, erf(a), 0) \
    X(SIN, sin, 1, REAL, sin(a), 0) \
    X(COS, cos, 1, REAL, cos(a), 0) \
    X(TAN, tan, 1, REAL, tan(a), 0) \
    X(ASIN, asin, 1, REAL, asin(a), 0) \
    X(ACOS, acos, 1, REAL, acos(a), 0) \
    X(ATAN, atan, 1, REAL, atan(a), 0) \
    X(SINH, sinh, 1, REAL, sinh(a), 0) \
    X(COSH, cosh, 1, REAL, cosh(a), 0) \
    X(ASINH, asinh, 1, REAL, asinh(a), 0) \
    X(ACOSH, acosh, 1, REAL, acosh(a), 0) \
    X(ATANH, atanh, 1, REAL, atanh(a), 0) \
    X(EQUAL, equal, 2, TEST, a == b, a == b) \
    X(LESS, less, 2, TEST, a < b, a < b) \
    X(LESS_EQUAL, less_equal, 2, TEST, a <= b, a <= b) \
    X(IS_NAN, is_nan, 1, TEST, a != a, 0) \
    X(NOT, not, 1, TEST, a == 0, a == 0) \
    X(AND, and, 2, BITS, 0, a & b) \
    X(OR, or, 2, BITS, 0, a | b) \
    X(XOR, xor, 2, BITS, 0, a ^ b) \
    X(SHIFT_LEFT, shift_left, 2, BITS, 0, (uint64_t)b < 64 ? (uint64_t)a << b : 0) \
    X(SHIFT_RIGHT, shift_right, 2, BITS, 0, (uint64_t)b < 64 ? a >> b : 0) \
    X(SELECT, select, 3, SELECT, a != 0 ? b : c, a ? b : c) \
    X(CAST, cast, 1, CAST, a, a) \
    X(BITCAST, bitcast, 1, CAST, a, a)
// clang-format on

typedef enum {
#define TJ_FN_CONSTANT(constant, ...) TJ_##constant,
    TJ_SCALAR_FUNCTIONS(TJ_FN_CONSTANT)
#undef TJ_FN_CONSTANT
        TJ_FN_COUNT
} tj_fn;

#endif
