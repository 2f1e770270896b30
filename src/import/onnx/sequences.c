/* Sequences and optionals, which leave only tensors behind. */
#include "import/onnx/subgraphs.h"

enum { MOST_ITEMS = 1 << 16 };

tj_onnx_sequence *tj_onnx_copy_sequence(tj_onnx_model *model, const tj_onnx_sequence *sequence)
{
    tj_onnx_sequence *copy = tj_copy(&model->scratch, sequence, sizeof *sequence);
    copy->items = (tj_values){0};
    for (int i = 0; i < sequence->items.count; i++)
        TJ_PUSH(&model->scratch, copy->items, sequence->items.at[i]);
    return copy;
}

static tj_value *made(tj_onnx_node *n, tj_onnx_sequence sequence)
{
    for (int i = 0; i < sequence.items.count; i++)
        if (tj_onnx_as_sequence(sequence.items.at[i]))
            return tj_reject(n->scope->b, "a sequence can hold only tensors");
    return &tj_onnx_copy_sequence(n->scope->model, &sequence)->handle;
}

static tj_value *list_of(tj_onnx_node *n, tj_values items)
{
    return made(n, (tj_onnx_sequence){.form = TJ_ONNX_LIST, .items = items});
}

/* The first input, with its other ones checked to be tensors; an empty list after an error. */
static const tj_onnx_sequence *operand(tj_onnx_node *n, bool may_be_appended)
{
    static const tj_onnx_sequence empty = {0};
    const tj_onnx_sequence *s = tj_onnx_as_sequence(n->in[0]);
    if (!s || s->form == TJ_ONNX_NOTHING || tj_onnx_as_sequence(n->in[1])
        || tj_onnx_as_sequence(n->in[2]))
        tj_reject(n->scope->b, "its first input, and no other, must be a sequence");
    else if (s->form == TJ_ONNX_APPENDED && !may_be_appended)
        tj_reject(n->scope->b,
                  "a loop of open length may only append to a sequence that it carries");
    return n->scope->b->status || !s ? &empty : s;
}

static tj_expr length_of(tj_builder *b, const tj_onnx_sequence *s)
{
    if (s->form != TJ_ONNX_PIECES)
        return tj_number(b->exprs, s->items.count);
    tj_expr size = tj_dim(s->items.at[0], s->axis);
    return s->piece ? tj_over(tj_plus(size, tj_offset(s->piece, -1)), s->piece) : size;
}

static tj_value *piece_at(tj_builder *b, const tj_onnx_sequence *s, tj_expr position)
{
    tj_value *whole = s->items.at[0];
    tj_expr one = tj_number(b->exprs, 1);
    if (!s->piece)
        return tj_squeeze(b, tj_narrow(b, whole, s->axis, position, one), 1U << s->axis);
    tj_expr start = tj_times(position, s->piece), rest = tj_minus(tj_dim(whole, s->axis), start);
    tj_require(b, tj_offset(rest, -1), "a position is past the end of the sequence");
    return tj_narrow(b, whole, s->axis, start, s->piece == one ? one : tj_least(s->piece, rest));
}

static tj_values items_of(tj_onnx_node *n, const tj_onnx_sequence *s)
{
    tj_builder *b = n->scope->b;
    if (s->form != TJ_ONNX_PIECES)
        return tj_onnx_copy_sequence(n->scope->model, s)->items;
    int64_t count = tj_onnx_number(n, length_of(b, s), "the length of the sequence");
    if (count > MOST_ITEMS)
        tj_reject(b, "the sequence exceeds the limit of %d tensors", MOST_ITEMS);
    tj_values items = {0};
    for (int64_t i = 0; i < count && !b->status; i++)
        TJ_PUSH(&n->scope->model->scratch, items, piece_at(b, s, tj_number(b->exprs, i)));
    return items;
}

/* Its tensors, which must have one shape, along a new first axis. */
static tj_value *stacked(tj_builder *b, const tj_onnx_sequence *s)
{
    if (!s->items.count)
        return tj_reject(b, "the sequence is empty");
    if (s->form != TJ_ONNX_PIECES)
        return tj_stack(b, s->items.at, s->items.count, 0);
    tj_value *whole = s->items.at[0];
    whole = s->piece ? tj_split_axis(b, whole, s->axis, length_of(b, s), s->piece) : whole;
    return tj_move_axis(b, whole, s->axis, 0);
}

tj_value *tj_onnx_append_rows(tj_onnx_node *n, const tj_onnx_sequence *sequence, tj_value *rows)
{
    tj_builder *b = n->scope->b;
    if (sequence->form > TJ_ONNX_PIECES)
        return tj_reject(b, "loops of open length within each other cannot share a sequence");
    if (sequence->items.count)
        rows = tj_concat(b, (tj_value *[]){stacked(b, sequence), rows}, 2, 0);
    return made(n, (tj_onnx_sequence){.form = TJ_ONNX_PIECES, .items = {&rows, 1}});
}

static tj_value *import_construct(tj_builder *b, tj_onnx_node *n)
{
    (void)b;
    tj_onnx_allow(n, TJ_NAMES("dtype"));
    return list_of(n, (tj_values){n->in, n->input_count});
}

static tj_value *import_split_to_sequence(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    int axis = tj_onnx_own_axis(n, 0);
    bool keeps_axis = tj_onnx_int(n, "keepdims", 1);
    tj_onnx_sizes sizes = tj_onnx_long_shape(n, 1, "split");
    if (!n->in[1] || !tj_rank(n->in[1])) {
        tj_expr piece = sizes.count ? sizes.at[0] : tj_number(b->exprs, 1);
        tj_require(b, tj_offset(piece, -1), "the size of the pieces must be positive");
        return made(n, (tj_onnx_sequence){.form = TJ_ONNX_PIECES,
                                          .items = {&x, 1},
                                          .axis = axis,
                                          .piece = sizes.count || keeps_axis ? piece : NULL});
    }
    tj_values items = {0};
    tj_expr start = tj_number(b->exprs, 0);
    for (int i = 0; i < sizes.count; start = tj_plus(start, sizes.at[i++]))
        TJ_PUSH(b->arena, items, tj_narrow(b, x, axis, start, sizes.at[i]));
    tj_require_equal(b, start, tj_dim(x, axis), "the sizes of the parts and of the whole");
    return list_of(n, items);
}

static tj_value *import_concat_from_sequence(tj_builder *b, tj_onnx_node *n)
{
    const tj_onnx_sequence *s = operand(n, false);
    bool is_new = tj_onnx_int(n, "new_axis", 0);
    int64_t given = tj_onnx_required_int(n, "axis");
    if (!s->items.count)
        return tj_reject(b, "the sequence is empty");
    int rank = tj_rank(s->items.at[0]) - (s->form == TJ_ONNX_PIECES && !s->piece);
    int axis = tj_onnx_axis(b, given, rank + is_new);
    if (!is_new && s->form == TJ_ONNX_LIST)
        return tj_concat(b, s->items.at, s->items.count, axis);
    if (!is_new && s->piece && s->axis == axis)
        return s->items.at[0];
    tj_value *joined = tj_move_axis(b, stacked(b, s), 0, axis);
    return is_new ? joined : tj_merge_axes(b, joined, axis, axis + 2);
}

static tj_value *import_length(tj_builder *b, tj_onnx_node *n)
{
    return tj_index(b, (tj_dims){0}, length_of(b, operand(n, false)));
}

/* From the front, and below `limit`. */
static int fixed_position(tj_onnx_node *n, int input, int count, int limit)
{
    tj_expr given = tj_onnx_element(n, n->in[input], 0, "the position").above;
    int64_t position = tj_onnx_number(n, given, "the position");
    if (position >= -count && position < limit)
        return (int)(position < 0 ? position + count : position);
    tj_reject(n->scope->b, "position %lld is out of range for a sequence of %d",
              (long long)position, count);
    return 0;
}

static tj_value *import_at(tj_builder *b, tj_onnx_node *n)
{
    const tj_onnx_sequence *s = operand(n, false);
    if (b->status)
        return NULL;
    tj_value *position = tj_as_scalar(b, n->in[1]);
    if (s->form == TJ_ONNX_LIST && position->blob) {
        int at = fixed_position(n, 1, s->items.count, s->items.count);
        return b->status ? NULL : s->items.at[at];
    }
    if (!s->piece || tj_equals(s->piece, 1))
        return tj_gather(b, stacked(b, s), position, 0);
    tj_value *from_the_end =
        tj_add(b, position, tj_size_scalar(b, length_of(b, s), position->type.elem));
    position = tj_select(b, tj_with_number(b, TJ_LESS, position, 0), from_the_end, position);
    return piece_at(b, s, tj_onnx_found_size(n, position));
}

static tj_value *import_insert(tj_builder *b, tj_onnx_node *n)
{
    const tj_onnx_sequence *s = operand(n, !n->in[2]);
    if (b->status)
        return NULL;
    if (!n->in[2] && !tj_is_number(length_of(b, s)))
        return tj_onnx_append_rows(n, s, tj_unsqueeze(b, n->in[1], 0));
    tj_values items = items_of(n, s);
    int at = n->in[2] ? fixed_position(n, 2, items.count, items.count + 1) : items.count;
    TJ_PUSH(&n->scope->model->scratch, items, n->in[1]);
    for (int i = items.count - 1; i > at; i--)
        items.at[i] = items.at[i - 1];
    items.at[at] = n->in[1];
    tj_onnx_form form = s->form == TJ_ONNX_APPENDED ? s->form : TJ_ONNX_LIST;
    return made(n, (tj_onnx_sequence){.form = form, .items = items, .source = s->source});
}

static tj_value *import_erase(tj_builder *b, tj_onnx_node *n)
{
    tj_values items = items_of(n, operand(n, false));
    if (!items.count)
        return tj_reject(b, "the sequence is empty");
    int at = n->in[1] ? fixed_position(n, 1, items.count, items.count) : items.count - 1;
    for (items.count--; at < items.count; at++)
        items.at[at] = items.at[at + 1];
    return list_of(n, items);
}

static tj_value *import_map(tj_builder *b, tj_onnx_node *n)
{
    tj_arena *scratch = &n->scope->model->scratch;
    const TjOnnx__Graph *body = tj_onnx_subgraph(n, "body", n->input_count, n->output_count);
    tj_values *lists = TJ_NEW(scratch, tj_values, n->input_count + n->output_count);
    tj_values *results = lists + n->input_count;
    for (int i = 0; i < n->input_count; i++) {
        const tj_onnx_sequence *s = tj_onnx_as_sequence(n->in[i]);
        lists[i] = s && s->form <= TJ_ONNX_PIECES ? items_of(n, s) : (tj_values){0};
        if (s ? s->form > TJ_ONNX_PIECES || lists[i].count != lists[0].count : !i)
            tj_reject(b, "it needs sequences of one length, and such a one first");
    }
    tj_value **in = TJ_NEW(scratch, tj_value *, n->input_count);
    for (int step = 0; step < lists[0].count && !b->status; step++) {
        for (int i = 0; i < n->input_count; i++)
            in[i] = lists[i].count ? lists[i].at[step] : n->in[i];
        tj_onnx_import_subgraph(n->scope, body, in, n->out);
        for (int i = 0; i < n->output_count; i++)
            TJ_PUSH(scratch, results[i], n->out[i]);
    }
    for (int i = 0; i < n->output_count; i++)
        n->out[i] = list_of(n, results[i]);
    return n->out[0];
}

static bool is_present(const tj_value *optional)
{
    const tj_onnx_sequence *s = tj_onnx_as_sequence(optional);
    return optional && (!s || s->form != TJ_ONNX_NOTHING);
}

static tj_value *import_optional(tj_builder *b, tj_onnx_node *n)
{
    (void)b;
    tj_onnx_allow(n, TJ_NAMES("type"));
    return n->in[0] ? n->in[0] : made(n, (tj_onnx_sequence){.form = TJ_ONNX_NOTHING});
}

static tj_value *import_has_element(tj_builder *b, tj_onnx_node *n)
{
    return tj_scalar(b, TJ_ELEM(TJ_BOOL), is_present(n->in[0]));
}

static tj_value *import_get_element(tj_builder *b, tj_onnx_node *n)
{
    return is_present(n->in[0]) ? n->in[0] : tj_reject(b, "the optional is empty");
}

const tj_onnx_rule tj_onnx_sequence_rules[] = {
    {"ConcatFromSequence", import_concat_from_sequence, 1, 1, .takes_sequences = true},
    {"Identity", import_optional, 1, 1, .takes_sequences = true},
    {"Optional", import_optional, 0, 1, .takes_sequences = true},
    {"OptionalGetElement", import_get_element, 1, 1, .takes_sequences = true},
    {"OptionalHasElement", import_has_element, 0, 1, .takes_sequences = true},
    {"SequenceAt", import_at, 2, 2, .takes_sequences = true},
    {"SequenceConstruct", import_construct, 1, TJ_ANY_COUNT},
    {"SequenceEmpty", import_construct, 0, 0},
    {"SequenceErase", import_erase, 1, 2, .takes_sequences = true},
    {"SequenceInsert", import_insert, 2, 3, .takes_sequences = true},
    {"SequenceLength", import_length, 1, 1, .takes_sequences = true},
    {"SequenceMap", import_map, 1, TJ_ANY_COUNT, .takes_sequences = true},
    {"SplitToSequence", import_split_to_sequence, 1, 2},
    {0},
};
