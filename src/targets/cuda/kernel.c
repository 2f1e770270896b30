#include "targets/cuda/kernel.h"

#include "codegen/program.h"

bool tj_is_anchor(const tj_node *node)
{
    return node->op == &tj_op_write || node->op == &tj_op_contract || node->op == &tj_op_sdpa;
}

/* It is a layer of a chain, and so has no epilogue of its own. */
static bool is_chained(const tj_node *anchor)
{
    return tj_note(anchor, "chained") && !tj_note(anchor, "stored");
}

int tj_count_anchors(const tj_node *call)
{
    int count = 0;
    TJ_EACH_NODE(node, call->regions[0])
        count += tj_is_anchor(node);
    return count;
}

tj_gpu_kernel tj_gpu_kernel_for(const tj_node *call)
{
    tj_module *module = call->graph->module;
    tj_gpu_kernel kernel = {.arena = module->arena,
                            .exprs = &module->exprs,
                            .gpu = tj_gpu_of(module),
                            .call = call,
                            .result = call->regions[0]->output->in[0]};
    TJ_EACH_NODE(node, call->regions[0])
        kernel.anchor = tj_is_anchor(node) && !is_chained(node) ? node : kernel.anchor;
    return kernel;
}

void tj_gpu_configs(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    tj_gpu_kernel kernel = tj_gpu_kernel_for(call);
    ((const tj_gpu_generator *)self)->offer(&kernel, configs);
}

void tj_offer(const tj_gpu_kernel *kernel, tj_configs *configs, tj_demand demand,
              const char *format, ...)
{
    enum { ALIGNMENT_AND_SCRATCH = 3072 };
    if (demand.shared_bytes + ALIGNMENT_AND_SCRATCH > kernel->gpu.shared_bytes)
        return;
    va_list arguments;
    va_start(arguments, format);
    const char *text = tj_vformat(kernel->arena, format, arguments);
    va_end(arguments);
    demand.bytes += tj_kernel_bytes(kernel);
    double samples = kernel->samples ? tj_typical(kernel->samples) : 0;
    TJ_PUSH(kernel->arena, *configs,
            (tj_config){text, tj_gpu_cycles(&kernel->gpu, demand, samples)});
}

double tj_kernel_bytes(const tj_gpu_kernel *kernel)
{
    double bytes = tj_typical(tj_value_bytes(kernel->result));
    for (int i = 0; i < kernel->call->input_count; i++)
        bytes += tj_typical(tj_value_bytes(kernel->call->in[i]));
    return bytes;
}

static tj_expr node_flops(const tj_node *node)
{
    tj_expr count = tj_count(node->out);
    if (node->op == &tj_op_sdpa) {
        const tj_value *keys = node->in[TJ_SDPA_K];
        tj_expr widths = tj_plus(tj_dim(keys, -1), tj_dim(node->out, -1));
        return tj_times(tj_over(count, tj_dim(node->out, -1)),
                        tj_times(tj_dim(keys, -2), tj_scaled(widths, 2)));
    }
    if (node->op == &tj_op_reduce)
        return tj_count(node->in[0]);
    if (node->op != &tj_op_contract)
        return tj_scaled(count, node->op->atom == TJ_ATOM_MAP && tj_fn_of(node) != TJ_CAST);
    for (unsigned axes = tj_attr_axes(node, "axes"); axes; axes &= axes - 1)
        count = tj_times(count, tj_dim(node->in[0], __builtin_ctz(axes)));
    return tj_scaled(count, 2);
}

tj_expr tj_kernel_flops(const tj_node *call)
{
    tj_expr flops = tj_number(call->out->exprs, 0);
    TJ_EACH_NODE(node, call->regions[0])
        flops = node->output_count ? tj_plus(flops, node_flops(node)) : flops;
    return flops;
}

int tj_kernel_vector(const tj_gpu_kernel *kernel)
{
    int64_t size = tj_elem_size(kernel->result->type.elem);
    for (int i = 0; i < kernel->call->input_count; i++)
        size = tj_min(size, tj_elem_size(kernel->call->in[i]->type.elem));
    return (int)(16 / tj_max(size, 2));
}

tj_expr tj_sample_share(const tj_gpu_kernel *kernel, tj_expr extent)
{
    if (!kernel->samples)
        return extent;
    tj_expr share = tj_over(extent, kernel->samples);
    return tj_is_number(share) && tj_times(share, kernel->samples) == extent ? share : NULL;
}

tj_expr tj_in_share(const tj_gpu_kernel *kernel, tj_expr share, tj_expr position)
{
    return kernel->samples && kernel->launch
               ? tj_plus(tj_times(kernel->launch->sample, share), position)
               : position;
}

void tj_await_operands(tj_gpu_kernel *kernel)
{
    if (kernel->samples)
        return; /* the launch has waited */
    tj_grid_wait(kernel->b);
    tj_launch_dependents(kernel->b);
}

tj_value *tj_pass_argument(tj_launch *launch, tj_argument argument, tj_elem elem, tj_dims shape)
{
    TJ_PUSH(launch->b->arena, launch->arguments, argument);
    return tj_global_buffer(launch->b, elem, shape);
}

const tj_value *tj_outer_value(const tj_gpu_kernel *kernel, const tj_value *stored)
{
    if (stored->blob)
        return stored;
    return tj_is(stored, &tj_op_input) ? tj_stored_base(tj_call_argument(kernel->call, stored))
                                       : kernel->call->out;
}

static const tj_made *made_of(const tj_gpu_kernel *kernel, const tj_value *outer)
{
    return kernel->launch ? tj_table_get(&kernel->launch->made, &outer, sizeof(tj_value *)) : NULL;
}

bool tj_is_in_shared_memory(const tj_gpu_kernel *kernel, const tj_value *stored)
{
    const tj_made *made = made_of(kernel, tj_outer_value(kernel, stored));
    return made && made->is_shared;
}

static bool mentions(tj_expr e, tj_expr symbol)
{
    if (!e->symbolic || e->kind == TJ_EXPR_SYMBOL || e->kind == TJ_EXPR_AXIS)
        return e->symbolic && e == symbol;
    for (int i = 0; i < e->term_count; i++)
        if (mentions(e->terms[i].factor, symbol))
            return true;
    return e->kind != TJ_EXPR_SUM && (mentions(e->a, symbol) || mentions(e->b, symbol));
}

/* An access that moves by a share from each sample to the next, under the same conditions, stays
 * inside the share: else the first sample's or the last one's would leave the value. */
static void keep_to_share(tj_launch *launch, const tj_made *made, tj_place *place)
{
    tj_expr own = tj_minus(place->index.at[0], tj_times(launch->sample, made->share));
    launch->mixes_samples |= mentions(own, launch->sample);
    for (int i = 0; i < place->guards.count; i++)
        launch->mixes_samples |= mentions(place->guards.at[i], launch->sample);
    if (made->is_shared)
        place->index.at[0] = own;
}

tj_value *tj_buffer_of(tj_gpu_kernel *kernel, const tj_value *stored, tj_place *place)
{
    tj_launch *launch = kernel->launch;
    const tj_value *outer = tj_outer_value(kernel, stored);
    const tj_made *made = made_of(kernel, outer);
    tj_elem elem = outer->type.elem;
    tj_value **buffer =
        (tj_value **)tj_table_slot(kernel->arena, &launch->buffers, &outer, sizeof(tj_value *));
    if (!*buffer)
        *buffer = tj_pass_argument(launch, (tj_argument){outer->blob ? NULL : outer, outer->blob},
                                   elem, TJ_DIMS(tj_count(outer)));
    if (made && place)
        keep_to_share(launch, made, place);
    launch->mixes_samples |= made && !place;
    return *buffer;
}
