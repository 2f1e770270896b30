/* Reading the text form. Line breaks are plain white space, and `#` starts a comment. Like the
 * builder, the parser keeps its first error and stops consuming text. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ir/formula.h"
#include "trijet/builder.h"
#include "trijet/text.h"

typedef struct {
    const char *start, *at;
    const tj_table *ops;
    tj_builder *b;
    int depth;
} parser;

static const char name_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";

static char peek(parser *p)
{
    while (!p->b->status && (isspace((unsigned char)*p->at) || *p->at == '#'))
        p->at += *p->at == '#' ? strcspn(p->at, "\n") : 1;
    return (char)(p->b->status ? '\0' : *p->at);
}

static bool take(parser *p, char mark)
{
    bool found = peek(p) == mark;
    p->at += found;
    return found;
}

static void expected(parser *p, const char *what)
{
    tj_reject(p->b, "expected %s before \"%.*s\"", what,
              (int)tj_min((int64_t)strcspn(p->at, "\r\n"), 20), p->at);
}

static void expect(parser *p, char mark)
{
    if (!take(p, mark))
        expected(p, (char[]){'\'', mark, '\'', '\0'});
}

static bool descend(parser *p)
{
    if (++p->depth > TJ_MAX_NESTING)
        tj_reject(p->b, "nested more than %d deep", TJ_MAX_NESTING);
    return !p->b->status;
}

static const char *parse_string(parser *p)
{
    tj_text text = {.arena = p->b->arena};
    expect(p, '"');
    for (; !p->b->status && *p->at && *p->at != '"'; p->at++) {
        char c = *p->at;
        if (c == '\\' && strspn(p->at + 1, "01234567") >= 3) {
            c = (char)strtol((char[]){p->at[1], p->at[2], p->at[3], '\0'}, NULL, 8);
            p->at += 3;
        }
        tj_append(&text, &c, 1);
    }
    expect(p, '"');
    return tj_string(&text);
}

static const char *parse_name(parser *p)
{
    if (peek(p) == '"')
        return parse_string(p);
    size_t length = strspn(p->at, name_characters);
    if (!length)
        expected(p, "a name");
    p->at += length;
    return tj_copy(p->b->arena, p->at - length, length);
}

static tj_cell parse_number(parser *p, tj_elem elem)
{
    tj_cell cell = {0};
    char *end = (char *)p->at;
    errno = 0;
    if (!peek(p) || (elem.kind == TJ_U64 && peek(p) == '-'))
        end = (char *)p->at;
    else if (tj_is_float(elem))
        cell.f = strtod(p->at, &end);
    else if (elem.kind == TJ_U64)
        cell.u = strtoull(p->at, &end, 10);
    else
        cell.i = strtoll(p->at, &end, 10);
    tj_elem whole = elem.kind == TJ_FIXED
                        ? (tj_elem){TJ_FIXED, elem.width, elem.width, elem.is_unsigned}
                        : elem;
    if (end == p->at
        || (!tj_is_float(elem) && (errno || tj_convert(cell, TJ_ELEM(TJ_I64), whole).i != cell.i)))
        expected(
            p, tj_format(p->b->arena, "a number of the type %s", tj_elem_text(p->b->arena, elem)));
    else
        p->at = end;
    return cell;
}

static tj_expr parse_sum(parser *p);

static tj_expr parse_factor(parser *p)
{
    tj_exprs *pool = p->b->exprs;
    if (isdigit((unsigned char)peek(p)) || (peek(p) == '-' && isdigit((unsigned char)p->at[1])))
        return tj_number(pool, parse_number(p, TJ_ELEM(TJ_I64)).i);
    if (take(p, '$'))
        return tj_axis(pool, (int)parse_number(p, (tj_elem){TJ_FIXED, 5, 5, true}).i & 31, NULL);
    if (take(p, '(')) {
        tj_expr inner = parse_sum(p);
        expect(p, ')');
        return inner;
    }
    const char *name = parse_name(p);
    if ((strcmp(name, "min") != 0 && strcmp(name, "max") != 0) || !take(p, '('))
        return tj_symbol(pool, name);
    tj_expr a = parse_sum(p);
    expect(p, ',');
    tj_expr b = parse_sum(p);
    expect(p, ')');
    return name[1] == 'i' ? tj_least(a, b) : tj_greatest(a, b);
}

static tj_expr parse_product(parser *p)
{
    tj_expr e = parse_factor(p);
    for (char sign; (sign = peek(p)) && strchr("*/%", sign);) {
        p->at++;
        e = (sign == '*' ? tj_times : sign == '/' ? tj_over : tj_modulo)(e, parse_factor(p));
    }
    return e;
}

static tj_expr parse_sum(parser *p)
{
    tj_expr e = tj_number(p->b->exprs, 0);
    if (descend(p) && (peek(p) != '-' || isdigit((unsigned char)p->at[1])))
        e = parse_product(p);
    for (char sign; (sign = peek(p)) == '+' || sign == '-';) {
        p->at++;
        e = (sign == '+' ? tj_plus : tj_minus)(e, parse_product(p));
    }
    p->depth--;
    return e;
}

static tj_dims parse_dims(parser *p)
{
    tj_dims dims = {0};
    expect(p, '[');
    if (take(p, ']'))
        return dims;
    do
        tj_dims_push(&dims, parse_sum(p));
    while (take(p, ','));
    expect(p, ']');
    return dims;
}

static bool take_elem(parser *p, tj_elem *elem)
{
    const char *rest = peek(p) ? p->at : "";
    bool found = tj_elem_parse(&rest, elem);
    p->at = found ? rest : p->at;
    return found;
}

static tj_type parse_type(parser *p)
{
    tj_type type = {.is_buffer = take(p, '&')};
    if (!take_elem(p, &type.elem)) {
        expected(p, "a type");
        return (tj_type){0};
    }
    type.shape = parse_dims(p);
    for (int i = 0; i < type.shape.count; i++)
        if (type.shape.at[i]->axes || type.shape.at[i]->high < 0)
            tj_reject(p->b, "%s is not a size", tj_expr_text(type.shape.at[i]));
    return type;
}

static void parse_elements(parser *p, tj_tensor *tensor, int axis, tj_text *cells)
{
    if (axis == tensor->rank) {
        tj_cell cell = parse_number(p, tensor->elem);
        tj_append(cells, &cell, sizeof cell);
        return;
    }
    int64_t count = 0;
    expect(p, '[');
    for (; !count || take(p, ','); count++)
        parse_elements(p, tensor, axis + 1, cells);
    expect(p, ']');
    if (tensor->dims[axis] && tensor->dims[axis] != count)
        tj_reject(p->b, "the rows of a constant differ in length");
    tensor->dims[axis] = count;
}

/* `[1, 2]` in f32, `i64([1, 2])` in another type, or the empty `f32[0,3]()`. */
static tj_value *parse_constant(parser *p)
{
    tj_tensor tensor = {0};
    tj_text cells = {.arena = p->b->arena};
    bool is_typed = take_elem(p, &tensor.elem);
    tensor.elem = is_typed ? tensor.elem : TJ_ELEM(TJ_F32);
    if (is_typed && peek(p) == '[') {
        tj_dims shape = parse_dims(p);
        expect(p, '(');
        if (!tj_dims_static(&shape) || !tj_equals(tj_product(p->b->exprs, &shape), 0))
            return tj_reject(p->b, "the elements of a constant were left out");
        return expect(p, ')'), tj_constant_from(p->b, tensor.elem, shape, NULL);
    }
    if (is_typed)
        expect(p, '(');
    for (const char *c = p->at;
         (*c == '[' || isspace((unsigned char)*c)) && tensor.rank < TJ_MAX_RANK; c++)
        tensor.rank += *c == '[';
    parse_elements(p, &tensor, 0, &cells);
    if (is_typed)
        expect(p, ')');
    if (p->b->status || (p->b->status = tj_tensor_allocate(p->b->arena, &tensor)))
        return tj_reject(p->b, "no constant");
    tj_store_cells(tensor.elem, tensor.blob->data, 0, 1, (int)tj_tensor_count(&tensor),
                   (const void *)cells.chars);
    tj_value *constant = tj_constant(p->b, &tensor);
    tj_blob_drop(tensor.blob);
    return constant;
}

static tj_attr parse_attr(parser *p)
{
    const char *name = parse_name(p);
    tj_elem elem;
    expect(p, '=');
    if (peek(p) == '"')
        return TJ_TEXT(name, parse_string(p));
    if (peek(p) == '[')
        return TJ_LIST(name, parse_dims(p));
    if (take_elem(p, &elem))
        return TJ_TYPE(name, elem);
    char after_digits = p->at[strspn(p->at, "-0123456789")];
    if ((after_digits && strchr(".ein", after_digits)) || !strncmp(p->at, "-0", 2))
        return TJ_FLOAT(name, parse_number(p, TJ_ELEM(TJ_F64)).f);
    return TJ_INT(name, parse_number(p, TJ_ELEM(TJ_I64)).i);
}

/* One statement, before it becomes a node. */
typedef struct {
    const tj_op *op;
    tj_strings results, labels;
    tj_values operands;
    tj_attrs attrs, notes;
    TJ_VEC(tj_graph *) regions;
    TJ_VEC(tj_type) types;
    const char *layer;
} statement;

static tj_graph *parse_graph(parser *p);

static void parse_operands(parser *p, const tj_table *values, statement *s)
{
    if (s->op == &tj_op_const)
        TJ_PUSH(p->b->arena, s->operands, parse_constant(p));
    if (!peek(p) || strchr("{(:)", peek(p)) || (s->op->input_count + s->op->optional_inputs == 0))
        return;
    do {
        const char *name = take(p, '%') ? parse_name(p) : NULL;
        tj_value *value = name ? tj_table_get(values, name, strlen(name)) : parse_constant(p);
        TJ_PUSH(p->b->arena, s->operands,
                value ? value : tj_reject(p->b, "%%%s is not defined in this region", name));
        TJ_PUSH(p->b->arena, s->labels,
                s->op == &tj_op_output && peek(p) == '"' ? parse_string(p) : NULL);
    } while (take(p, ','));
}

static void parse_details(parser *p, statement *s)
{
    tj_arena *arena = p->b->arena;
    if (take(p, '{')) {
        do {
            tj_attrs *list = take(p, '!') ? &s->notes : &s->attrs;
            tj_put_attr(arena, list, parse_attr(p));
        } while (take(p, ','));
        expect(p, '}');
    }
    for (int i = 0; i < s->op->region_count; i++) {
        expect(p, '(');
        TJ_PUSH(arena, s->regions, parse_graph(p));
        expect(p, ')');
        if (i + 1 == s->op->region_count && s->op->traits & TJ_MORE_REGIONS && peek(p) == '(')
            s->op++;
    }
    for (bool more = take(p, ':'); more; more = take(p, ','))
        TJ_PUSH(arena, s->types, parse_type(p));
    s->layer = take(p, '@') ? parse_string(p) : NULL;
}

/* Operators keep their reads in bounds by construction; one written by hand has to show it. */
static void check_bounds(tj_builder *b, const tj_node *node)
{
    bool is_read = node->op == &tj_op_read;
    const tj_dims *space = tj_shape(is_read ? node->out : node->in[1]),
                  *index = tj_attr_dims(node, "index");
    if ((is_read && tj_attr_int(node, "padded")) || tj_equals(tj_product(b->exprs, space), 0))
        return;
    tj_dims axes = tj_axes_over(b->exprs, space, 0);
    for (int i = 0; i < index->count; i++) {
        tj_expr at = tj_substitute(index->at[i], axes.at, axes.count);
        tj_expr size = tj_dim(node->in[0], i);
        bool is_static =
            !at->symbolic && !size->symbolic && tj_dims_static(space) && !(at->axes >> axes.count);
        if (is_static && !tj_proves_within(at, size))
            tj_reject(b, "the index %s may be out of range", tj_expr_text(index->at[i]));
    }
}

static tj_node *make_node(tj_builder *b, const statement *s, const char *input_name)
{
    b->layer = s->layer;
    if (s->op == &tj_op_const)
        return s->operands.at[0]->node->layer = s->layer, s->operands.at[0]->node;
    if (s->op == &tj_op_input && s->types.count != 1)
        return tj_reject(b, "an input needs a type"), NULL;
    if (s->op == &tj_op_input)
        return tj_input(b, input_name, s->types.at[0])->node;
    if (s->op == &tj_op_output)
        return tj_output(b, s->operands.at, s->labels.at, s->operands.count), b->graph->output;
    tj_node *node = tj_make(
        b, s->op,
        (tj_args){s->operands.at, s->operands.count, s->attrs.at, s->attrs.count, s->regions.at});
    if (node && (s->op == &tj_op_read || s->op == &tj_op_write))
        check_bounds(b, node);
    return node;
}

static void define(tj_builder *b, tj_table *values, const statement *s, tj_node *node)
{
    if (s->results.count != node->output_count
        || (s->types.count && s->types.count != node->output_count))
        tj_reject(b, "%s has %d results", s->op->name, node->output_count);
    for (int i = 0; i < s->results.count && !b->status; i++) {
        void **slot = tj_table_slot(b->arena, values, s->results.at[i], strlen(s->results.at[i]));
        if (*slot)
            tj_reject(b, "%%%s is defined twice", s->results.at[i]);
        if (s->types.count && !tj_type_equal(&s->types.at[i], &node->out[i].type))
            tj_reject(b, "%%%s has the type %s", s->results.at[i],
                      tj_type_text(b->arena, &node->out[i].type));
        *slot = &node->out[i];
    }
    for (int i = 0; i < s->notes.count; i++)
        tj_annotate(node, s->notes.at[i]);
}

static void parse_requirement(parser *p)
{
    tj_expr nonnegative = parse_sum(p);
    for (const char *mark = ">=0"; *mark; mark++)
        expect(p, *mark);
    p->b->layer = NULL;
    if (nonnegative->axes)
        tj_reject(p->b, "a requirement cannot depend on an index");
    tj_require(p->b, nonnegative, "%s", parse_string(p));
}

static void parse_statement(parser *p, tj_table *values)
{
    statement s = {0};
    for (bool more = peek(p) == '%'; more; more = take(p, ',')) {
        expect(p, '%');
        TJ_PUSH(p->b->arena, s.results, parse_name(p));
    }
    if (s.results.count)
        expect(p, '=');
    const char *name = parse_name(p);
    if (!strcmp(name, "require")) {
        parse_requirement(p);
    } else if (!(s.op = tj_table_get(p->ops, name, strlen(name)))) {
        tj_reject(p->b, "unknown operator \"%s\"", name);
    } else {
        const char *input_name = s.op == &tj_op_input && peek(p) == '"' ? parse_string(p) : NULL;
        parse_operands(p, values, &s);
        parse_details(p, &s);
        while (!p->b->status && isspace((unsigned char)p->at[-1]))
            p->at--; /* so that an error names this statement's line */
        tj_node *node = make_node(p->b, &s, input_name);
        if (node && !p->b->status)
            define(p->b, values, &s, node);
    }
}

static tj_graph *parse_graph(parser *p)
{
    tj_builder *outer = p->b, b = tj_begin_region(outer);
    tj_table values = {0};
    p->b = &b;
    descend(p);
    while (!b.status && !b.graph->output) {
        if (peek(p) && peek(p) != ')')
            parse_statement(p, &values);
        else
            expected(p, "an output");
    }
    p->depth--;
    p->b = outer;
    outer->status = b.status;
    return b.graph;
}

tj_status tj_parse_graph(tj_module *module, const tj_table *ops, const char *text, tj_graph **graph)
{
    tj_builder b = tj_builder_for(tj_graph_new(module));
    b.verbatim = true;
    parser p = {.start = text,
                .at = text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3),
                .ops = ops,
                .b = &b};
    *graph = parse_graph(&p);
    if (peek(&p))
        expected(&p, "the end");
    int line = 1;
    for (const char *c = p.start; b.status && c < p.at; c++)
        line += *c == '\n';
    return tj_wrap(b.status, "line %d", line);
}

tj_status tj_parse_formula(tj_module *module, const char *text, tj_expr *formula)
{
    tj_builder b = tj_builder_for(tj_graph_new(module));
    parser p = {.start = text, .at = text, .b = &b};
    *formula = parse_sum(&p);
    if (peek(&p))
        expected(&p, "the end");
    if (b.exprs->overflowed)
        tj_reject(&b, "the formula is too long");
    b.exprs->overflowed = false;
    return b.status;
}
