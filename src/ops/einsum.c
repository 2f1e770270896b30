/* Einsum, as one contraction for each operand after the first. */
#include <string.h>

#include "trijet/ops.h"

/* Labels in the order of an implicit result: the axes of an ellipsis, A to Z, then a to z. */
enum { LETTERS = 26, FIRST_LETTER = TJ_MAX_RANK, LABELS = FIRST_LETTER + 2 * LETTERS };

typedef struct {
    int count, at[LABELS];
} labels;

typedef struct {
    tj_value *value;
    labels labels;
} term;

static int find_label(const labels *list, int label)
{
    for (int i = 0; i < list->count; i++)
        if (list->at[i] == label)
            return i;
    return -1;
}

/* Reads up to a comma or an arrow. An ellipsis stands for `spare` axes, aligned at the right. */
static labels parse(tj_builder *b, const char **text, int spare)
{
    labels list = {0};
    for (bool has_ellipsis = false; **text && **text != ',' && **text != '-'; ++*text) {
        char c = **text;
        if (!strncmp(*text, "...", 3) && !has_ellipsis) {
            for (int i = spare; i > 0; i--)
                list.at[list.count++] = FIRST_LETTER - i;
            has_ellipsis = true;
            *text += 2;
        } else if (((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) && list.count < TJ_MAX_RANK) {
            list.at[list.count++] = FIRST_LETTER + (c >= 'a' ? LETTERS + c - 'a' : c - 'A');
        } else if (c != ' ') {
            tj_reject(b, "its equation is malformed, or names too many axes");
        }
    }
    return list;
}

static term parse_operand(tj_builder *b, const char **text, tj_value *value)
{
    const char *start = *text;
    int letters = parse(b, &start, 0).count;
    term t = {value, parse(b, text, tj_rank(value) - letters)};
    if (t.labels.count != tj_rank(value))
        tj_reject(b, "its equation names %d axes for an input of rank %d", letters, tj_rank(value));
    return t;
}

/* A term with an axis for each label of a space. A label that it repeats takes the diagonal. */
static tj_value *arrange(tj_builder *b, const term *t, const labels *space)
{
    tj_dims shape = tj_repeated(b, 1, space->count), index = {0};
    for (int i = 0; i < t->labels.count && space->count <= TJ_MAX_RANK; i++) {
        int axis = find_label(space, t->labels.at[i]);
        shape.at[axis] = tj_dim(t->value, find_label(&t->labels, t->labels.at[i]));
        tj_require_equal(b, shape.at[axis], tj_dim(t->value, i), "the sizes of a diagonal");
        tj_dims_push(&index, tj_at(b, axis));
    }
    return tj_read(b, t->value, shape, index);
}

/* Multiplies x by y, if there is one, and sums over the labels that `uses` no longer counts. */
static term combine(tj_builder *b, const term *x, const term *y, const labels *order,
                    const int *uses)
{
    labels space = {0};
    term result = {0};
    unsigned summed = 0;
    for (int i = 0; i < order->count; i++) {
        int label = order->at[i];
        if (find_label(&x->labels, label) < 0 && (!y || find_label(&y->labels, label) < 0))
            continue;
        if (uses[label])
            result.labels.at[result.labels.count++] = label;
        else
            summed |= 1U << space.count;
        space.at[space.count++] = label;
        if (space.count > TJ_MAX_RANK)
            return (term){tj_reject(b, "a product exceeds the limit of %d axes", TJ_MAX_RANK)};
    }
    tj_value *value = arrange(b, x, &space), *other = y ? arrange(b, y, &space) : NULL;
    if (other)
        value = summed ? tj_contract(b, value, other, summed) : tj_mul(b, value, other);
    else if (summed)
        value = tj_reduce(b, TJ_ADD, value, summed);
    result.value = tj_squeeze(b, value, summed);
    return result;
}

static void count_uses(const labels *list, int change, int *uses)
{
    for (int i = 0; i < list->count; i++)
        uses[list->at[i]] += change;
}

static labels parse_result(tj_builder *b, const char *text, const int *uses)
{
    labels result = {0};
    int spare = 0;
    for (int label = 0; label < LABELS; label++) {
        spare += label < FIRST_LETTER && uses[label];
        if (label < FIRST_LETTER ? uses[label] : uses[label] == 1)
            result.at[result.count++] = label;
    }
    if (!strncmp(text, "->", 2)) {
        text += 2;
        result = parse(b, &text, spare);
    }
    if (*text)
        tj_reject(b, "its equation does not match its inputs");
    for (int i = 0; i < result.count; i++)
        if (!uses[result.at[i]] || find_label(&result, result.at[i]) != i)
            tj_reject(b, "the result of its equation has a label that is repeated or unknown");
    return result;
}

tj_value *tj_einsum(tj_builder *b, const char *equation, tj_value *const *in, int count)
{
    const char *text = equation;
    term *terms = TJ_NEW(b->arena, term, count);
    int uses[LABELS] = {0};
    for (int i = 0; i < count; i++) {
        if (i && *text++ != ',')
            return tj_reject(b, "its equation does not match its inputs");
        terms[i] = parse_operand(b, &text, in[i]);
        count_uses(&terms[i].labels, 1, uses);
    }
    labels order = parse_result(b, text, uses);
    if (b->status || !count)
        return tj_reject(b, "it has no inputs");
    count_uses(&order, 1, uses);
    for (int label = 0; label < LABELS; label++)
        if (find_label(&order, label) < 0)
            order.at[order.count++] = label;
    term result = terms[0];
    count_uses(&result.labels, -1, uses);
    for (int i = 1; i < count; i++) {
        count_uses(&terms[i].labels, -1, uses);
        result = combine(b, &result, &terms[i], &order, uses);
    }
    return (count > 1 ? result : combine(b, &result, NULL, &order, uses)).value;
}
