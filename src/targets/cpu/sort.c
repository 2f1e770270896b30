/* The generator for argsort. A task is a row. */
#include "codegen/c_text.h"
#include "cpu/rt-sort.h"
#include "targets/cpu/kernel.h"

static const char *key_code(tj_kernel *kernel)
{
    const tj_value *x = kernel->anchor->in[0];
    tj_elem elem = x->type.elem;
    const char *element =
        tj_format(kernel->arena, "%s[row * size + i]", tj_kernel_operand_name(kernel, x));
    return tj_format(kernel->arena,
                     tj_is_float(elem)      ? "%srt_float_key(%s)"
                     : tj_is_unsigned(elem) ? "%s(uint64_t)(%s)"
                                            : "%s((uint64_t)%s ^ UINT64_C(1) << 63)",
                     tj_attr_int(kernel->anchor, "descending") ? "UINT64_MAX - " : "",
                     tj_c_from_storage(kernel->arena, elem, element));
}

static tj_status write_sort(tj_kernel *kernel, const char *config)
{
    (void)config;
    const tj_value *x = kernel->anchor->in[0];
    tj_expr size = tj_dim(x, -1), count = tj_dim(kernel->anchor->out, -1);
    tj_dims rows = tj_dims_range(tj_shape(x), 0, tj_rank(x) - 1);
    bool is_short = count->high <= RT_SHORT_LIST;
    kernel->tasks = tj_product(kernel->exprs, &rows);
    kernel->scratch_floats =
        tj_scaled(is_short ? count : tj_scaled(size, 2), sizeof(rt_item) / sizeof(float));
    kernel->flops = tj_count(x);
    kernel->work = tj_scaled(tj_count(x), is_short ? 4 : 30);
    const tj_hole holes[] = {
        tj_size_hole("size", size), tj_size_hole("count", count), {"key", key_code(kernel)}};
    tj_kernel_render(kernel, "sort", holes, TJ_COUNT(holes));
    return TJ_OK;
}

static bool supports(const tj_generator *self, const tj_node *call)
{
    (void)self;
    const tj_node *anchor = tj_cpu_anchor(call);
    return anchor && anchor->op == &tj_op_argsort && !tj_note(anchor, "cpu_kernel");
}

static void one_config(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    (void)self;
    double cost = tj_estimate(tj_count(tj_cpu_anchor(call)->in[0]));
    TJ_PUSH(call->graph->module->arena, *configs, (tj_config){"", cost});
}

const tj_cpu_generator tj_cpu_sort = {{"sort", supports, one_config, tj_note_config}, write_sort};
