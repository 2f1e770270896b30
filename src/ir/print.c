/* Writing expressions, types and graphs as text. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "trijet/builder.h"
#include "trijet/text.h"

static bool is_plain_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if (!isalpha((unsigned char)*c) && *c != '_' && (c == name || !isdigit((unsigned char)*c)))
            return false;
    return *name;
}

static const char *name_text(tj_arena *arena, const char *name)
{
    return is_plain_name(name) ? name : tj_quoted(arena, name);
}

static const char *operand_text(tj_expr e, bool is_left)
{
    bool is_compound = e->kind == TJ_EXPR_SUM
                           ? e->term_count
                           : (int)e->kind >= TJ_EXPR_PRODUCT + is_left && e->kind <= TJ_EXPR_MOD;
    return is_compound ? tj_format(e->pool->arena, "(%s)", tj_expr_text(e)) : tj_expr_text(e);
}

static const char *sum_text(tj_expr e)
{
    tj_text text = {.arena = e->pool->arena};
    for (int i = 0; i < e->term_count; i++) {
        tj_term term = e->terms[i];
        tj_print(&text, "%s", term.scale < 0 ? (i ? " - " : "-") : (i ? " + " : ""));
        if (llabs(term.scale) != 1)
            tj_print(&text, "%lld*", llabs(term.scale));
        bool stands_alone = term.scale == 1 || (term.scale == -1 && i);
        tj_print(&text, "%s",
                 stands_alone ? tj_expr_text(term.factor) : operand_text(term.factor, true));
    }
    if (!e->term_count)
        tj_print(&text, "%" PRId64, e->number);
    else if (e->number == INT64_MIN)
        tj_print(&text, " + %" PRId64, e->number);
    else if (e->number)
        tj_print(&text, " %c %lld", e->number < 0 ? '-' : '+', llabs(e->number));
    return text.chars;
}

const char *tj_expr_text(tj_expr e)
{
    tj_arena *arena = e->pool->arena;
    switch (e->kind) {
    case TJ_EXPR_AXIS: return tj_format(arena, "$%d", (int)e->number);
    case TJ_EXPR_SYMBOL: return name_text(arena, e->name);
    case TJ_EXPR_SUM: return sum_text(e);
    case TJ_EXPR_MIN:
    case TJ_EXPR_MAX:
        return tj_format(arena, "%s(%s, %s)", e->kind == TJ_EXPR_MIN ? "min" : "max",
                         tj_expr_text(e->a), tj_expr_text(e->b));
    case TJ_EXPR_PRODUCT:
        return tj_format(arena, "%s*%s", operand_text(e->a, true), operand_text(e->b, true));
    default:
        return tj_format(arena, "%s%c%s", operand_text(e->a, true),
                         e->kind == TJ_EXPR_DIV ? '/' : '%', operand_text(e->b, false));
    }
}

static const char *list_text(tj_arena *arena, const tj_dims *dims, const char *separator)
{
    tj_strings parts = {0};
    for (int i = 0; i < dims->count; i++)
        TJ_PUSH(arena, parts, tj_expr_text(dims->at[i]));
    return tj_format(arena, "[%s]", tj_join(arena, &parts, separator));
}

const char *tj_dims_text(tj_arena *arena, const tj_dims *dims)
{
    return list_text(arena, dims, ", ");
}

const char *tj_type_text(tj_arena *arena, const tj_type *type)
{
    return tj_format(arena, "%s%s%s", type->is_buffer ? "&" : "", tj_elem_text(arena, type->elem),
                     list_text(arena, &type->shape, ","));
}

/* The fewest digits that read back as the same value of the type. */
static const char *float_text(tj_arena *arena, double value, tj_elem elem)
{
    for (int digits = 6;; digits++) {
        const char *text = tj_format(arena, "%.*g", digits, isnan(value) ? NAN : value);
        if (digits == 17 || isnan(value)
            || tj_convert((tj_cell){.f = strtod(text, NULL)}, TJ_ELEM(TJ_F64), elem).f == value)
            return text;
    }
}

const char *tj_attr_text(tj_arena *arena, const tj_attr *attr)
{
    switch (attr->kind) {
    case TJ_ATTR_INT:
    case TJ_ATTR_AXIS: return tj_format(arena, "%" PRId64, attr->i);
    case TJ_ATTR_FLOAT: return float_text(arena, attr->f, TJ_ELEM(TJ_F64));
    case TJ_ATTR_TEXT: return tj_quoted(arena, attr->text);
    case TJ_ATTR_ELEM: return tj_elem_text(arena, attr->elem);
    default: return tj_dims_text(arena, &attr->dims);
    }
}

typedef struct {
    tj_text text;
    int64_t limit;
    int next_number;
} printer;

/* Fixed point is written as its raw integer, which is exact at any width. */
static void print_elements(tj_text *text, const tj_tensor *tensor, int axis, int64_t *position)
{
    if (axis < tensor->rank) {
        for (int64_t i = 0; i < tensor->dims[axis]; i++) {
            tj_print(text, i ? ", " : "[");
            print_elements(text, tensor, axis + 1, position);
        }
        tj_print(text, "]");
        return;
    }
    tj_cell cell;
    tj_load_cells(tensor->elem, tensor->blob->data, (*position)++, 1, 1, &cell);
    if (tj_is_float(tensor->elem))
        tj_print(text, "%s", float_text(text->arena, cell.f, tensor->elem));
    else
        tj_print(text, tensor->elem.kind == TJ_U64 ? "%" PRIu64 : "%" PRId64, cell.i);
}

static void print_constant(printer *p, const tj_value *value)
{
    tj_text *text = &p->text;
    tj_tensor tensor = tj_tensor_of(value);
    int64_t count = tj_tensor_count(&tensor);
    if (count == 0 || count > p->limit) {
        tj_print(text, "%s(", tj_type_text(text->arena, &value->type));
        if (count)
            tj_print(text, "...%08" PRIx32,
                     (uint32_t)tj_hash(tensor.blob->data, tensor.blob->size, 0));
        tj_print(text, ")");
        return;
    }
    if (tensor.elem.kind != TJ_F32)
        tj_print(text, "%s(", tj_elem_text(text->arena, tensor.elem));
    print_elements(text, &tensor, 0, &(int64_t){0});
    tj_print(text, "%s", tensor.elem.kind != TJ_F32 ? ")" : "");
}

static bool is_default(tj_arena *arena, const tj_attr *attr, const tj_attr *spec)
{
    return !spec->required && spec->kind != TJ_ATTR_AXIS
           && !strcmp(tj_attr_text(arena, attr), tj_attr_text(arena, spec));
}

static void print_attrs(tj_text *text, const tj_node *node)
{
    tj_arena *arena = text->arena;
    tj_strings parts = {0};
    for (int i = 0; i < node->op->attr_count; i++)
        if (!is_default(arena, &node->attrs[i], &node->op->attrs[i]))
            TJ_PUSH(arena, parts,
                    tj_format(arena, "%s = %s", node->attrs[i].name,
                              tj_attr_text(arena, &node->attrs[i])));
    for (int i = 0; i < node->notes.count; i++) {
        const tj_attr *note = &node->notes.at[i];
        const char *value = tj_attr_text(arena, note);
        bool looks_whole = note->kind == TJ_ATTR_FLOAT && !strpbrk(value, ".en");
        TJ_PUSH(arena, parts,
                tj_format(arena, "!%s = %s%s", name_text(arena, note->name), value,
                          looks_whole ? ".0" : ""));
    }
    if (parts.count)
        tj_print(text, " {%s}", tj_join(arena, &parts, ", "));
}

static void print_graph(printer *p, const tj_graph *graph, int indent);

static bool is_inline(const tj_node *node)
{
    return node->op == &tj_op_const && !node->notes.count;
}

static void print_node(printer *p, const tj_node *node, int *numbers, int indent)
{
    tj_text *text = &p->text;
    tj_print(text, "%*s", indent, "");
    for (int i = 0; i < node->output_count; i++)
        tj_print(text, "%%%d%s", numbers[node->out[i].id] = p->next_number++,
                 i + 1 < node->output_count ? ", " : " = ");
    tj_print(text, "%s", node->op->name);
    if (node->op == &tj_op_input && node->out->origin.tensor)
        tj_print(text, " %s", tj_quoted(text->arena, node->out->origin.tensor));
    if (node->op == &tj_op_const) {
        tj_print(text, " ");
        print_constant(p, node->out);
    }
    const char **names = node->op == &tj_op_output ? node->graph->output_names : NULL;
    for (int i = 0; i < node->input_count; i++) {
        tj_print(text, i ? ", " : " ");
        if (is_inline(node->in[i]->node))
            print_constant(p, node->in[i]);
        else
            tj_print(text, "%%%d", numbers[node->in[i]->id]);
        if (names && names[i])
            tj_print(text, " %s", tj_quoted(text->arena, names[i]));
    }
    print_attrs(text, node);
    for (int i = 0; i < node->op->region_count; i++) {
        tj_print(text, " (\n");
        print_graph(p, node->regions[i], indent + 2);
        tj_print(text, "%*s)", indent, "");
    }
    for (int i = 0; i < node->output_count; i++)
        tj_print(text, "%s%s", i ? ", " : " : ", tj_type_text(text->arena, &node->out[i].type));
    if (node->layer && node->op != &tj_op_input && node->op != &tj_op_output)
        tj_print(text, " @%s", tj_quoted(text->arena, node->layer));
    tj_print(text, "\n");
}

static void print_graph(printer *p, const tj_graph *graph, int indent)
{
    int *numbers = TJ_NEW(p->text.arena, int, graph->value_count);
    for (int i = 0; i < graph->inputs.count; i++)
        print_node(p, graph->inputs.at[i]->node, numbers, indent);
    for (int i = 0; i < graph->checks.count; i++)
        tj_print(&p->text, "%*srequire %s >= 0 %s\n", indent, "",
                 tj_expr_text(graph->checks.at[i].nonnegative),
                 tj_quoted(p->text.arena, graph->checks.at[i].message));
    TJ_EACH_NODE(node, graph)
        if (!is_inline(node) && node->op != &tj_op_input)
            print_node(p, node, numbers, indent);
}

const char *tj_graph_outline(const tj_graph *graph, int64_t limit)
{
    printer p = {.text = {.arena = graph->module->arena}, .limit = limit};
    print_graph(&p, graph, 0);
    return tj_string(&p.text);
}

const char *tj_graph_text(const tj_graph *graph)
{
    return tj_graph_outline(graph, INT64_MAX);
}
