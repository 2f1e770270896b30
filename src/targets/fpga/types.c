#include "targets/fpga/types.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "targets/fpga/fpga.h"

enum { MOST_FIELDS = 5, WIDEST_STATED = 120, FARTHEST_POINT = 200 };

static const char *const roundings[] = {"TRN",      "TRN_ZERO", "RND",     "RND_MIN_INF",
                                        "RND_ZERO", "RND_INF",  "RND_CONV"};
static const char *const overflows[] = {"WRAP", "SAT", "SAT_ZERO", "SAT_SYM", "WRAP_SM"};

typedef struct {
    tj_arena *arena;
    const char *fields[MOST_FIELDS];
    int count, next;
} fields;

static tj_status take_number(fields *f, const char *what, long low, long high, long *number)
{
    char *end = NULL;
    const char *text = f->next < f->count ? f->fields[f->next++] : "";
    *number = strtol(text, &end, 10);
    if (end == text || *end || *number < low || *number > high)
        return tj_fail(f->arena, "%s must be a whole number from %ld to %ld", what, low, high);
    return TJ_OK;
}

static tj_status take_mode(fields *f, const char *what, const char *const *names, int count,
                           uint8_t *mode)
{
    if (f->next == f->count)
        return TJ_OK;
    const char *text = f->fields[f->next++];
    text += !strncmp(text, "ap_", 3) || !strncmp(text, "ac_", 3) ? 3 : 0;
    for (*mode = 0; *mode < count; ++*mode)
        if (!strcasecmp(names[*mode], text))
            return TJ_OK;
    return tj_fail(f->arena, "the %s \"%s\" is not one of %s", what, text,
                   tj_join(f->arena, &(tj_strings){(const char **)names, count}, ", "));
}

static tj_status take_signedness(fields *f, tj_elem *elem)
{
    const char *text = f->next < f->count ? f->fields[f->next++] : "true";
    elem->is_unsigned = !strcmp(text, "false") || !strcmp(text, "0");
    if (!elem->is_unsigned && strcmp(text, "true") != 0 && strcmp(text, "1") != 0)
        return tj_fail(f->arena, "whether it is signed must be true or false, not \"%s\"", text);
    return TJ_OK;
}

static tj_status take_fields(fields *f, bool is_ac, tj_hw_type *type)
{
    tj_elem *elem = &type->elem;
    long width, integer, saturation_bits = 0;
    TJ_TRY(
        take_number(f, "the width", 1, type->encoding == TJ_EXPONENT ? 8 : WIDEST_STATED, &width));
    integer = width;
    if (type->encoding == TJ_PLAIN)
        TJ_TRY(take_number(f, "the integer bits", -FARTHEST_POINT, FARTHEST_POINT, &integer));
    elem->width = (uint8_t)width;
    elem->integer = (int16_t)integer;
    TJ_TRY(is_ac ? take_signedness(f, elem) : TJ_OK);
    if (type->encoding == TJ_PLAIN) {
        TJ_TRY(take_mode(f, "rounding", roundings, TJ_COUNT(roundings), &elem->rounding));
        TJ_TRY(take_mode(f, "overflow mode", overflows, TJ_COUNT(overflows), &elem->overflow));
        if (f->next < f->count)
            TJ_TRY(take_number(f, "the saturation bits", 0, width, &saturation_bits));
    }
    bool wraps = elem->overflow == TJ_WRAP || elem->overflow == TJ_WRAP_SIGN_MAGNITUDE;
    elem->saturation_bits = (uint8_t)(wraps ? saturation_bits : 0);
    return f->next < f->count ? tj_fail(f->arena, "it has too many parameters") : TJ_OK;
}

static tj_status parse(tj_arena *arena, char *text, tj_hw_type *type)
{
    *type = (tj_hw_type){TJ_AUTO};
    if (!strcmp(text, "auto"))
        return TJ_OK;
    *type = (tj_hw_type){TJ_XNOR, tj_fixed_type(1, 0, true)};
    if (!strcmp(text, "xnor"))
        return TJ_OK;
    if (strstr(text, "float") || !strcmp(text, "double") || !strcmp(text, "half"))
        return tj_fail(arena,
                       "floating point is not supported in hardware: give a fixed-point type");
    bool is_ac = !strncmp(text, "ac_", 3);
    text += is_ac || !strncmp(text, "ap_", 3) ? 3 : 0;
    *type = (tj_hw_type){.elem = {.kind = TJ_FIXED, .is_unsigned = !is_ac && *text == 'u'}};
    text += type->elem.is_unsigned;
    type->encoding = !strncmp(text, "fixed<", 6)      ? TJ_PLAIN
                     : !strncmp(text, "int<", 4)      ? TJ_WHOLE
                     : !strncmp(text, "exponent<", 9) ? TJ_EXPONENT
                                                      : TJ_UNSTATED;
    if (!type->encoding || text[strlen(text) - 1] != '>')
        return tj_fail(arena, "it is not like auto, fixed<16,6>, ap_uint<8> or ac_fixed<8,3,true>");
    type->elem.rounding = type->encoding == TJ_WHOLE ? TJ_ROUND_TO_ZERO : TJ_ROUND_DOWN;
    text[strlen(text) - 1] = 0;
    fields f = {arena};
    for (char *rest = strchr(text, '<') + 1; rest;) {
        if (f.count == MOST_FIELDS)
            return tj_fail(arena, "it has too many parameters");
        f.fields[f.count++] = strsep(&rest, ",");
    }
    return take_fields(&f, is_ac, type);
}

tj_status tj_hw_type_parse(tj_arena *arena, const char *text, tj_hw_type *type)
{
    char *plain = tj_alloc(arena, strlen(text) + 1), *end = plain;
    for (const char *c = text; *c; c++)
        if (!isspace((unsigned char)*c))
            *end++ = (char)tolower((unsigned char)*c);
    return tj_wrap(parse(arena, plain, type), "the type %s", tj_quoted(arena, text));
}

const char *tj_fpga_type_text(tj_arena *arena, tj_elem type)
{
    return tj_format(arena, "%sfixed<%d,%d,%s,%s,%d>", type.is_unsigned ? "u" : "", type.width,
                     type.integer, roundings[type.rounding], overflows[type.overflow],
                     type.saturation_bits);
}

const char *tj_hw_type_text(tj_arena *arena, tj_hw_type type)
{
    switch (type.encoding) {
    case TJ_PLAIN: return tj_fpga_type_text(arena, type.elem);
    case TJ_WHOLE:
        return tj_format(arena, "%sint<%d>", type.elem.is_unsigned ? "u" : "", type.elem.width);
    case TJ_XNOR: return "xnor";
    case TJ_EXPONENT: return tj_format(arena, "exponent<%d>", type.elem.width);
    default: return "auto";
    }
}

tj_elem tj_fixed_type(int integer, int fraction, bool is_unsigned)
{
    int width = integer + fraction;
    return (tj_elem){TJ_FIXED, (uint8_t)(width > UINT8_MAX ? 0 : width), (int16_t)integer,
                     is_unsigned};
}

int tj_magnitude(double x)
{
    int exponent = 0;
    (void)frexp(x, &exponent);
    return isinf(x) ? INT8_MAX * 4 : exponent;
}

tj_elem tj_type_for(double low, double high, int fraction)
{
    /* Past a double's digits, a bound may have been rounded inward. */
    double slack = ldexp(fmax(-low, high), fraction) > 0x1p50 ? 1 + 0x1p-40 : 1;
    int integer = 1 - fraction;
    if (high > 0)
        integer = (int)tj_max(integer, tj_magnitude(high * slack) + (low < 0));
    if (low < 0)
        integer = (int)tj_max(integer, tj_magnitude(nextafter(low * slack, 0)) + 1);
    return tj_fixed_type(integer, fraction, low >= 0);
}

double tj_highest(tj_elem type)
{
    return ldexp(1, type.integer - !type.is_unsigned) - ldexp(1, -tj_fraction_bits(type));
}

double tj_lowest(tj_elem type)
{
    return type.is_unsigned                         ? 0
           : type.overflow == TJ_SATURATE_SYMMETRIC ? -tj_highest(type)
                                                    : -ldexp(1, type.integer - 1);
}

int tj_exact_fraction(const double *numbers, int64_t count)
{
    int fraction = INT16_MIN;
    for (int64_t i = 0; i < count; i++) {
        int exponent;
        int64_t digits = (int64_t)(frexp(numbers[i], &exponent) * 0x1p53);
        if (digits)
            fraction = (int)tj_max(fraction, 53 - exponent - __builtin_ctzll((uint64_t)digits));
    }
    return fraction == INT16_MIN ? 0 : fraction;
}

double tj_on_grid(double x, tj_elem type)
{
    int fraction = tj_fraction_bits(type);
    if (!(fabs(ldexp(x, fraction)) < 0x1p53))
        return x;
    tj_elem roomy = tj_fixed_type(56 - fraction, fraction, false);
    roomy.rounding = type.rounding;
    return ldexp((double)tj_convert((tj_cell){.f = x}, TJ_ELEM(TJ_F64), roomy).i, -fraction);
}
