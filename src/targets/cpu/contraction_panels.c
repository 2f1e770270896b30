/* Packing the operand that owns a product's columns: ahead if it is constant, else in each task. */
#include <string.h>

#include "codegen/c_text.h"
#include "targets/cpu/contraction.h"
#include "targets/cpu/element.h"

static const char *packing_code(tj_kernel *k, const tj_contraction *p, const tj_reading *r,
                                tj_expr offset)
{
    tj_emitter *e = tj_emitter_new(k);
    tj_expr batch = tj_variable(e, "batch", p->extent[TJ_BATCH]),
            depth = tj_variable(e, "k", p->extent[TJ_DEPTH]);
    tj_dims index = tj_contraction_index(p, p->w, batch, NULL,
                                         tj_lane_variable(e, "n", p->extent[TJ_COLUMNS]), depth);
    bool has_bytes = tj_elements_in_word(p) > 1;
    const tj_hole holes[] = {
        tj_size_hole("offset", offset),
        {"element", tj_vector_code(e, has_bytes ? "const vi element =" : "element =", p->w, index)},
        tj_size_hole("length", r->run)};
    return tj_render(k->arena,
                     has_bytes ? "cpu/templates/pack_bytes.c.in" : "cpu/templates/pack.c.in", holes,
                     TJ_COUNT(holes) - !has_bytes);
}

/* Swaps the last two axes of a constant. Its rows are too short for the interpreter to be quick. */
static tj_value *interleaved(tj_builder *b, const tj_value *panels)
{
    tj_tensor from = tj_tensor_of(panels), to = from;
    if (b->status || (b->status = tj_tensor_allocate(b->arena, &to)))
        return (tj_value *)panels;
    int64_t group = from.dims[from.rank - 2], pitch = from.dims[from.rank - 1],
            size = tj_elem_size(from.elem);
    const char *source = from.blob->data;
    for (char *words = to.blob->data, *end = words + to.blob->size; words < end; words += 4 * pitch)
        for (int64_t member = 0; member < group; member++)
            for (int64_t column = 0; column < pitch; column++, source += size)
                memcpy(words + 4 * column + member * size, source, size == 1 ? 1 : 2);
    tj_value *constant = tj_constant(b, &to);
    tj_blob_drop(to.blob);
    return constant;
}

/* As tj_kernel_add_panels, with a word in place of each element. Each run starts a new word. */
static tj_status add_word_panels(tj_kernel *k, tj_builder *b, const tj_contraction *p,
                                 const tj_reading *r, tj_value *matrices, int pitch,
                                 const char **name)
{
    int group = tj_elements_in_word(p);
    tj_expr batch = p->extent[TJ_BATCH], columns = p->extent[TJ_COLUMNS];
    tj_value *runs = tj_reshape(b, matrices, TJ_DIMS(batch, r->taps, r->run, columns));
    tj_dims shape = TJ_DIMS(batch, tj_ceil_over(columns, pitch), r->taps, tj_words_for(p, r->run),
                            tj_number(b->exprs, group), tj_number(b->exprs, pitch));
    tj_dims index =
        TJ_DIMS(tj_at(b, 0), tj_at(b, 2), tj_plus(tj_scaled(tj_at(b, 3), group), tj_at(b, 4)),
                tj_plus(tj_scaled(tj_at(b, 1), pitch), tj_at(b, 5)));
    tj_value *panels = tj_computed(b, tj_read_padded(b, runs, shape, index, 0));
    TJ_TRY(b->status);
    *name =
        tj_format(k->arena, "(const float *)%s", tj_kernel_operand_name(k, interleaved(b, panels)));
    return b->status;
}

tj_status tj_panel_code(tj_kernel *k, const tj_contraction *p, const tj_reading *r, int pitch,
                        tj_expr partial_floats, const char **code)
{
    if (!tj_is_packed_ahead(p)) {
        *code = packing_code(k, p, r, partial_floats);
        k->scratch_floats =
            tj_plus(partial_floats, tj_scaled(tj_times(r->taps, tj_words_for(p, r->run)), pitch));
        return TJ_OK;
    }
    tj_builder b = tj_scratch_builder(k);
    tj_dims index = tj_contraction_index(p, p->w, tj_at(&b, 0), NULL, tj_at(&b, 3), tj_at(&b, 2));
    tj_dims shape = TJ_DIMS(p->extent[TJ_BATCH], tj_number(b.exprs, 1), p->extent[TJ_DEPTH],
                            p->extent[TJ_COLUMNS]);
    tj_value *matrices = tj_read(&b, tj_copy_constant_view(&b, p->w), shape, index);
    const char *name;
    TJ_TRY(tj_elements_in_word(p) > 1 ? add_word_panels(k, &b, p, r, matrices, pitch, &name)
                                      : tj_kernel_add_panels(k, &b, matrices, pitch, &name));
    *code = tj_format(k->arena, "const float *w = %s + (batch * %s + panel) * depth * PITCH;", name,
                      tj_c_expr(tj_ceil_over(p->extent[TJ_COLUMNS], pitch), NULL));
    k->scratch_floats = partial_floats;
    return TJ_OK;
}
