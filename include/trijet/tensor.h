/* Element types, and tensors with concrete contents. */
#ifndef TRIJET_TENSOR_H
#define TRIJET_TENSOR_H

#include "trijet/expr.h"

/* The most bytes in one tensor that is stored. */
#define TJ_MAX_TENSOR_BYTES (INT64_C(1) << 40)

typedef enum {
    TJ_F32,
    TJ_F64,
    TJ_F16,
    TJ_BF16,
    TJ_I8,
    TJ_I16,
    TJ_I32,
    TJ_I64,
    TJ_U8,
    TJ_U16,
    TJ_U32,
    TJ_U64,
    TJ_BOOL,
    TJ_FIXED, /* stored as its raw integer, in 64 bits or, if it is wide, in 256 */
    /* Codes: a byte each, which atoms only move. The operators decode and encode give them values.
     */
    TJ_F8E4M3FN,
    TJ_F8E4M3FNUZ,
    TJ_F8E5M2,
    TJ_F8E5M2FNUZ,
    TJ_F8E8M0,
    TJ_F6E2M3,
    TJ_F6E3M2,
    TJ_F4E2M1,
    TJ_I4,
    TJ_U4,
    TJ_I2,
    TJ_U2,
    TJ_KIND_COUNT,
} tj_kind;

typedef enum {
    TJ_ROUND_DOWN,
    TJ_ROUND_TO_ZERO,
    TJ_ROUND_HALF_UP,
    TJ_ROUND_HALF_DOWN,
    TJ_ROUND_HALF_TO_ZERO,
    TJ_ROUND_HALF_AWAY,
    TJ_ROUND_HALF_EVEN,
} tj_rounding;

typedef enum {
    TJ_WRAP,
    TJ_SATURATE,
    TJ_SATURATE_TO_ZERO,
    TJ_SATURATE_SYMMETRIC,
    TJ_WRAP_SIGN_MAGNITUDE,
} tj_overflow;

enum { TJ_MAX_FIXED_WIDTH = 255 };

typedef struct {
    uint8_t kind;
    /* The rest describes fixed point: `width` bits, `integer` of them before the point. */
    uint8_t width;
    int16_t integer;
    uint8_t is_unsigned, rounding, overflow;
    uint8_t saturation_bits; /* so many top bits saturate where the rest wrap */
} tj_elem;
#define TJ_ELEM(k) ((tj_elem){.kind = (k)})

static inline bool tj_is_float(tj_elem elem)
{
    return elem.kind <= TJ_BF16;
}

static inline bool tj_is_integer(tj_elem elem)
{
    return elem.kind >= TJ_I8 && elem.kind <= TJ_U64;
}

static inline bool tj_is_unsigned(tj_elem elem)
{
    return elem.kind >= TJ_U8 && elem.kind <= TJ_BOOL;
}

/* Fixed point that a cell cannot hold. Values may have such a type, and constants may not. */
static inline bool tj_is_wide(tj_elem elem)
{
    return elem.width + elem.is_unsigned > 64;
}

static inline bool tj_is_code(tj_elem elem)
{
    return elem.kind > TJ_FIXED;
}

bool tj_elem_equal(tj_elem a, tj_elem b);
int tj_elem_size(tj_elem elem);
/* "f32", "i64", "bool", "fixed<16,6>", "ufixed<8,0,half_even,saturate>". */
const char *tj_elem_text(tj_arena *arena, tj_elem elem);
/* Reads that form from the start of *text and steps past it. */
bool tj_elem_parse(const char **text, tj_elem *elem);

/* One element in the widest form of its type. */
typedef union {
    double f;
    int64_t i;
    uint64_t u;
} tj_cell;

/* Elements first, first + step, ... of an array. */
void tj_load_cells(tj_elem elem, const void *data, int64_t first, int64_t step, int count,
                   tj_cell *cells);
void tj_store_cells(tj_elem elem, void *data, int64_t first, int64_t step, int count,
                    const tj_cell *cells);
/* A float that no 64-bit integer holds saturates, NaN becomes 0, and narrower integers wrap. */
tj_cell tj_convert(tj_cell cell, tj_elem from, tj_elem to);

/* Bytes outside the arena, counted by reference, so that replaced weights are freed at once. */
typedef struct {
    int references;
    size_t size;
    void *data;
} tj_blob;

tj_blob *tj_blob_new(size_t size); /* not initialised; null when memory is short */
tj_blob *tj_blob_hold(tj_blob *blob);
void tj_blob_drop(tj_blob *blob);
/* Hands a reference to the arena. */
void tj_keep_blob(tj_arena *arena, tj_blob *blob);

typedef struct {
    tj_elem elem;
    int rank;
    int64_t dims[TJ_MAX_RANK];
    tj_blob *blob; /* row-major */
} tj_tensor;

int64_t tj_tensor_count(const tj_tensor *tensor);
/* Gives a tensor whose type is set a new blob, which the caller drops. */
tj_status tj_tensor_allocate(tj_arena *arena, tj_tensor *tensor);
double tj_tensor_at(const tj_tensor *tensor, int64_t position);

#endif
