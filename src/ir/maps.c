/* The map atom: its types, its values, and broadcasting. */
#include "ir/maps.h"

#include <math.h>
#include <string.h>

#include "cpu/rt-convert.h"

typedef enum { NUMBER, REAL, BITS, TEST, SELECT, CAST } signature;

static const struct {
    signature signature;
    const char *for_floats, *for_integers;
} functions[] = {
#define DESCRIBE(constant, name, operands, kind, floats, integers) {kind, #floats, #integers},
    TJ_SCALAR_FUNCTIONS(DESCRIBE)};

const char *tj_fn_formula(tj_fn fn, bool is_float)
{
    return is_float ? functions[fn].for_floats : functions[fn].for_integers;
}

static tj_fn fn_named(const char *name)
{
    tj_fn fn = 0;
    while (fn < TJ_FN_COUNT && strcmp(tj_op_map[fn].name, name) != 0)
        fn++;
    return fn;
}

tj_fn tj_fn_of(const tj_node *node)
{
    return node->op->atom == TJ_ATOM_MAP ? (tj_fn)(node->op - tj_op_map)
                                         : fn_named(tj_attr_of(node, "fn")->text);
}

static int fraction_bits(tj_elem elem)
{
    return elem.width - elem.integer;
}

/* The fixed-point type that holds every sum or product exactly. */
static tj_elem widen(tj_builder *b, tj_fn fn, tj_elem x, tj_elem y)
{
    bool is_unsigned = x.is_unsigned && y.is_unsigned && fn != TJ_SUB;
    int64_t integer = x.integer + y.integer, fraction = fraction_bits(x) + fraction_bits(y);
    if (fn != TJ_MUL) {
        integer = 1
                  + tj_max(x.integer + (x.is_unsigned && !y.is_unsigned),
                           y.integer + (y.is_unsigned && !x.is_unsigned));
        fraction = tj_max(fraction_bits(x), fraction_bits(y));
    }
    if (integer + fraction > TJ_MAX_FIXED_WIDTH)
        tj_reject(b, "a fixed-point %s needs %d bits; the limit is %d", tj_op_map[fn].name,
                  (int)(integer + fraction), TJ_MAX_FIXED_WIDTH);
    return (tj_elem){.kind = TJ_FIXED,
                     .width = (uint8_t)(integer + fraction),
                     .integer = (int16_t)integer,
                     .is_unsigned = is_unsigned};
}

static bool accepts(tj_fn fn, tj_elem elem)
{
    signature kind = functions[fn].signature;
    if (tj_is_code(elem))
        return kind >= SELECT;
    if (kind >= TEST || fn == TJ_MIN || fn == TJ_MAX)
        return true;
    return kind == REAL ? tj_is_float(elem)
                        : elem.kind != TJ_FIXED && (kind == NUMBER || !tj_is_float(elem));
}

static void check_conversion(tj_builder *b, tj_fn fn, tj_elem from, tj_elem to)
{
    bool is_valid = fn == TJ_CAST ? !tj_is_code(from) && !tj_is_code(to)
                                  : tj_elem_size(from) == tj_elem_size(to) && from.kind != TJ_FIXED
                                        && to.kind != TJ_FIXED;
    if (!is_valid && !tj_elem_equal(from, to))
        tj_reject(b, "cannot %s %s to %s", tj_op_map[fn].name, tj_elem_text(b->arena, from),
                  tj_elem_text(b->arena, to));
}

static tj_elem result_elem(tj_builder *b, const tj_node *node)
{
    tj_fn fn = tj_fn_of(node);
    tj_elem x = node->in[fn == TJ_SELECT]->type.elem,
            y = node->in[node->input_count - 1]->type.elem;
    if (x.kind == TJ_FIXED && y.kind == TJ_FIXED && fn <= TJ_MUL)
        return widen(b, fn, x, y);
    if (!tj_elem_equal(x, y))
        tj_reject(b, "the operand types of %s do not match: %s and %s", node->op->name,
                  tj_elem_text(b->arena, x), tj_elem_text(b->arena, y));
    if (!accepts(fn, x))
        tj_reject(b, "%s does not take the type %s", node->op->name, tj_elem_text(b->arena, x));
    if (fn == TJ_SELECT && node->in[0]->type.elem.kind != TJ_BOOL)
        tj_reject(b, "the condition of a select must have the type bool");
    if (functions[fn].signature != CAST)
        return functions[fn].signature == TEST ? TJ_ELEM(TJ_BOOL) : x;
    check_conversion(b, fn, x, tj_attr_of(node, "to")->elem);
    return tj_attr_of(node, "to")->elem;
}

static void infer_map(tj_builder *b, tj_node *node)
{
    tj_dims shape = {0};
    for (int i = 0; i < node->input_count; i++)
        shape = tj_common_shape(b, &shape, tj_shape(node->in[i]));
    for (int i = 0; i < node->input_count; i++)
        for (int axis = 1; axis <= tj_rank(node->in[i]); axis++)
            if (!tj_equals(tj_dim(node->in[i], -axis), 1))
                tj_require_equal(b, tj_dim(node->in[i], -axis), shape.at[shape.count - axis],
                                 "sizes");
    tj_add_result(node, (tj_type){.elem = result_elem(b, node), .shape = shape});
}

static const tj_attr cast_attrs[] = {{.name = "to", .kind = TJ_ATTR_ELEM, .required = true}};

#define COMMUTES(fn)                                                                          \
    ((fn) == TJ_ADD || (fn) == TJ_MUL || (fn) == TJ_MIN || (fn) == TJ_MAX || (fn) == TJ_EQUAL \
     || (fn) == TJ_AND || (fn) == TJ_OR || (fn) == TJ_XOR)
#define OPERATOR(constant, spelling, operands, kind, floats, integers)          \
    {.name = #spelling,                                                         \
     .summary = "A scalar function of each element.",                           \
     .input_count = (operands),                                                 \
     .attrs = cast_attrs,                                                       \
     .attr_count = (kind) == CAST,                                              \
     .traits = TJ_ELEMENTWISE | (COMMUTES(TJ_##constant) ? TJ_COMMUTATIVE : 0), \
     .atom = TJ_ATOM_MAP,                                                       \
     .infer = infer_map},
const tj_op tj_op_map[] = {TJ_SCALAR_FUNCTIONS(OPERATOR)};

/* The formulas serve three types each, so some compare or convert needlessly in one of them. */
// NOLINTBEGIN
#define LOOP(type, field, operands, formula)                                              \
    for (int i = 0; i < count; i++) {                                                     \
        __attribute__((unused)) type a = x[i].field, b = (operands) > 1 ? y[i].field : 0, \
                                     c = (operands) > 2 ? z[i].field : 0;                 \
        x[i].field = (type)(formula);                                                     \
    }
#define LOOPS(constant, name, operands, signature, floats, integers)                       \
    static void name##_cells(tj_elem elem, tj_cell *x, const tj_cell *y, const tj_cell *z, \
                             int count)                                                    \
    {                                                                                      \
        if (tj_is_float(elem))                                                             \
            LOOP(double, f, operands, floats)                                              \
        else if (elem.kind == TJ_U64)                                                      \
            LOOP(uint64_t, u, operands, integers)                                          \
        else                                                                               \
            LOOP(int64_t, i, operands, integers)                                           \
    }
TJ_SCALAR_FUNCTIONS(LOOPS)
// NOLINTEND

static void (*const loops[])(tj_elem, tj_cell *, const tj_cell *, const tj_cell *, int) = {
#define LOOPS_NAME(constant, name, ...) name##_cells,
    TJ_SCALAR_FUNCTIONS(LOOPS_NAME)};

static void convert_cells(tj_cell *cells, int count, tj_elem from, tj_elem to)
{
    if (tj_is_float(from) && to.kind == TJ_F32)
        for (int i = 0; i < count; i++)
            cells[i].f = (float)cells[i].f;
    else
        for (int i = 0; i < count; i++)
            cells[i] = tj_convert(cells[i], from, to);
}

void tj_map_cells(const tj_node *map, tj_cell *const *operands, int count)
{
    tj_fn fn = tj_fn_of(map);
    tj_elem from = map->in[map->input_count - 1]->type.elem, to = map->out->type.elem;
    if (fn == TJ_BITCAST) {
        for (int i = 0; i < count; i++) {
            _Alignas(8) char stored[8];
            tj_store_cells(from, stored, 0, 1, 1, &operands[0][i]);
            tj_load_cells(to, stored, 0, 1, 1, &operands[0][i]);
        }
        return;
    }
    if (to.kind == TJ_FIXED && fn <= TJ_SUB)
        for (int i = 0; i < 2; i++)
            convert_cells(operands[i], count, map->in[i]->type.elem, to); /* aligns the points */
    /* A select copies bits, whatever they mean. */
    loops[fn](fn == TJ_SELECT ? TJ_ELEM(TJ_I64) : from, operands[0], operands[1], operands[2],
              count);
    if (fn != TJ_CAST && (fn == TJ_SELECT || from.kind == TJ_FIXED))
        return;
    /* Arithmetic on 16-bit floats is done in f32, and rounded when it is stored. */
    bool is_half = to.kind == TJ_F16 || to.kind == TJ_BF16;
    convert_cells(operands[0], count, from, is_half && fn != TJ_CAST ? TJ_ELEM(TJ_F32) : to);
}

const tj_node *tj_raised_by_one(const tj_node *node)
{
    for (int i = 0; i < 2 && tj_fn_of(node) == TJ_ADD; i++) {
        const tj_value *odd = node->in[i];
        double number;
        if ((tj_is(odd, &tj_op_map[TJ_ERF]) || tj_is(odd, &tj_op_map[TJ_TANH]))
            && odd->use_count == 1 && tj_type_equal(&odd->type, &node->out->type)
            && odd->type.elem.kind == TJ_F32 && tj_is_scalar(node->in[!i], &number) && number == 1)
            return odd->node;
    }
    return NULL;
}

void tj_raise_cells(const tj_node *odd, tj_cell *cells, int count)
{
    bool is_erf = tj_fn_of(odd) == TJ_ERF;
    for (int i = 0; i < count; i++)
        cells[i].f = (float)(is_erf ? erfc(-cells[i].f) : 2 / (1 + exp(-2 * cells[i].f)));
}

void tj_combine_cells(tj_fn fn, tj_elem elem, tj_cell *totals, const tj_cell *items, int count)
{
    loops[fn](elem, totals, items, NULL, count);
}

tj_cell tj_neutral_cell(tj_fn fn, tj_elem elem)
{
    double value = fn == TJ_ADD ? 0 : fn == TJ_MUL ? 1 : fn == TJ_MIN ? INFINITY : -INFINITY;
    if (isinf(value) && !tj_is_float(elem) && elem.kind != TJ_FIXED) {
        int bits = elem.kind == TJ_BOOL ? 1 : 8 * tj_elem_size(elem) - !tj_is_unsigned(elem);
        uint64_t highest = UINT64_MAX >> (64 - bits);
        return (tj_cell){.u = fn == TJ_MIN ? highest : tj_is_unsigned(elem) ? 0 : ~highest};
    }
    elem.overflow = elem.kind == TJ_FIXED ? TJ_SATURATE : 0;
    return tj_convert((tj_cell){.f = value}, TJ_ELEM(TJ_F64), elem);
}

tj_expr tj_broadcast_stride(tj_builder *b, tj_expr size, tj_expr wanted)
{
    if (size == wanted)
        return tj_number(b->exprs, 1);
    tj_expr beyond_one = tj_offset(size, -1), miss = tj_times(tj_minus(size, wanted), beyond_one);
    tj_require(b, tj_least(miss, tj_scaled(miss, -1)),
               "shapes do not match: the size %s cannot broadcast to %s", tj_expr_text(size),
               tj_expr_text(wanted));
    return tj_least(beyond_one, tj_number(b->exprs, 1));
}

static bool is_polynomial(tj_expr e)
{
    bool is = e->kind <= TJ_EXPR_PRODUCT || e->kind == TJ_EXPR_SUM;
    for (int i = 0; i < e->term_count; i++)
        is &= is_polynomial(e->terms[i].factor);
    return is && (e->kind != TJ_EXPR_PRODUCT || (is_polynomial(e->a) && is_polynomial(e->b)));
}

/* Whether `size` is a formula that common_open_size made of `part`, among others. */
static bool comes_from(tj_expr size, tj_expr part)
{
    if (size->kind == TJ_EXPR_MAX)
        return comes_from(size->a, part) || comes_from(size->b, part);
    bool is_common =
        size->kind == TJ_EXPR_PRODUCT && size->a->kind == TJ_EXPR_MIN
        && size->b->kind == TJ_EXPR_MAX
        && size->a == tj_least(tj_least(size->b->a, size->b->b), tj_number(size->pool, 1));
    return size == part || (is_common && comes_from(size->b, part));
}

/* The larger of two sizes, but 0 where the other is 0. A size that is clamped below another, as a
 * table's slice is, is taken to be 0 only with it: kernels need such sizes to be written alike. */
static tj_expr common_open_size(tj_expr x, tj_expr y)
{
    if (x->kind != TJ_EXPR_MAX && y->kind != TJ_EXPR_MAX && (comes_from(x, y) || comes_from(y, x)))
        return comes_from(x, y) ? x : y;
    tj_expr larger = tj_greatest(x, y), smaller = tj_least(x, y);
    if ((larger == x || larger == y) && !is_polynomial(smaller))
        return larger;
    return tj_times(larger, tj_least(smaller, tj_number(x->pool, 1)));
}

static tj_expr common_size(tj_builder *b, tj_expr x, tj_expr y)
{
    if (x == y || tj_equals(x, 1) || tj_equals(y, 1))
        return tj_equals(x, 1) ? y : x;
    tj_expr size = tj_is_number(x) ? x : tj_is_number(y) ? y : common_open_size(x, y);
    tj_broadcast_stride(b, x, size);
    tj_broadcast_stride(b, y, size);
    return size;
}

tj_dims tj_common_shape(tj_builder *b, const tj_dims *x, const tj_dims *y)
{
    tj_dims shape = x->count >= y->count ? *x : *y;
    for (int back = 1; back <= x->count && back <= y->count; back++)
        shape.at[shape.count - back] =
            common_size(b, x->at[x->count - back], y->at[y->count - back]);
    return shape;
}

tj_value *tj_align(tj_builder *b, tj_value *x, const tj_dims *shape)
{
    tj_dims aligned = *tj_shape(x), index = {0};
    for (int i = 0; i < aligned.count; i++) {
        tj_expr own = aligned.at[i], wanted = shape->at[shape->count - aligned.count + i];
        aligned.at[i] = tj_equals(own, 1) ? own : wanted;
        tj_dims_push(&index, tj_times(tj_at(b, i), tj_broadcast_stride(b, own, aligned.at[i])));
    }
    return tj_dims_equal(&aligned, tj_shape(x)) ? x : tj_read(b, x, aligned, index);
}

static tj_value *map_aligned(tj_builder *b, tj_fn fn, tj_value **operands, int count)
{
    tj_dims shape = {0};
    for (int i = 0; i < count; i++)
        shape = tj_common_shape(b, &shape, tj_shape(operands[i]));
    for (int i = 0; i < count; i++)
        operands[i] = tj_align(b, operands[i], &shape);
    return TJ_APPLY(b, &tj_op_map[fn], .in = operands, .input_count = count);
}

tj_value *tj_map(tj_builder *b, tj_fn fn, tj_value *x)
{
    return map_aligned(b, fn, &x, 1);
}

tj_value *tj_map2(tj_builder *b, tj_fn fn, tj_value *x, tj_value *y)
{
    return map_aligned(b, fn, (tj_value *[]){x, y}, 2);
}

tj_value *tj_select(tj_builder *b, tj_value *condition, tj_value *x, tj_value *y)
{
    return map_aligned(b, TJ_SELECT, (tj_value *[]){condition, x, y}, 3);
}

tj_value *tj_cast(tj_builder *b, tj_value *x, tj_elem to)
{
    return tj_elem_equal(x->type.elem, to)
               ? x
               : TJ_APPLY(b, &tj_op_map[TJ_CAST], TJ_IN(x), TJ_WITH(TJ_TYPE("to", to)));
}

tj_value *tj_bitcast(tj_builder *b, tj_value *x, tj_elem to)
{
    return tj_elem_equal(x->type.elem, to)
               ? x
               : TJ_APPLY(b, &tj_op_map[TJ_BITCAST], TJ_IN(x), TJ_WITH(TJ_TYPE("to", to)));
}
