/* The generator cublaslt takes a bare product. Its fission cuts one out of any kernel that has a
 * product: the prologue or the windows of a convolution are stored first, and the epilogue follows.
 */
#include "targets/cuda/blas.h"

#include <math.h>

#include "ir/view.h"
#include "targets/cuda/passes.h"
#include "tune/fission.h"

static tj_elem factor_type(const tj_node *contract)
{
    tj_elem elem = contract->out->type.elem;
    return tj_is_half(elem) ? elem : tj_working_type(contract->graph->module);
}

/* The library takes any pitch, but was told that addresses are multiples of 16 bytes. */
static bool suits_library(const tj_matrix *matrix, tj_elem elem)
{
    tj_strides s = tj_strides_of(matrix);
    int along = s.is_along_depth ? TJ_AT_DEPTH : TJ_AT_OUTER;
    return tj_can_pack(matrix)
           || (tj_is_aligned(&s, elem)
               && tj_proves_nonnegative(
                   tj_minus(s.strides[TJ_AT_DEPTH + TJ_AT_OUTER - along], matrix->sizes[along])));
}

/* Whether the result is [batch, rows, columns], with aligned rows. */
static bool has_plain_result(const tj_contraction *p, tj_elem elem)
{
    tj_exprs *pool = p->x->exprs;
    tj_dims shape = TJ_DIMS(p->extent[TJ_BATCH], p->extent[TJ_ROWS], p->extent[TJ_COLUMNS]),
            at = tj_axes_over(pool, &shape, 0);
    tj_dims index = tj_contraction_index(p, p->node->out, at.at[0], at.at[1], at.at[2], NULL);
    return tj_flatten(pool, tj_shape(p->node->out), &index) == tj_flatten(pool, &shape, &at)
           && p->extent[TJ_DEPTH]->low > 0
           && tj_equals(tj_modulo(tj_scaled(shape.at[2], tj_elem_size(elem)), tj_number(pool, 16)),
                        0);
}

static bool supports(const tj_generator *self, const tj_node *call)
{
    (void)self;
    tj_gpu_kernel k = tj_gpu_kernel_for(call);
    if (!k.anchor || k.anchor->op != &tj_op_contract)
        return false;
    tj_elem elem = factor_type(k.anchor);
    const tj_value *sum = k.result;
    if (tj_is(sum, &tj_op_map[TJ_CAST]) && tj_elem_equal(sum->type.elem, elem))
        sum = sum->node->in[0];
    while (tj_is_relabel(sum->node))
        sum = sum->node->in[0];
    tj_contraction p = tj_contraction_of(k.anchor);
    tj_matrix x = tj_operand_matrix(&p, TJ_ROWS), w = tj_operand_matrix(&p, TJ_COLUMNS);
    return sum == k.anchor->out && suits_library(&x, elem) && suits_library(&w, elem)
           && has_plain_result(&p, k.result->type.elem);
}

/* `offer` is which of the library's own suggestions to take. */
static void list_configs(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    enum { OFFERS = 3, START = 3000, TENSOR_FLOPS = 1500, PLAIN_FLOPS = 110 }; /* of a processor */
    (void)self;
    tj_gpu_kernel k = tj_gpu_kernel_for(call);
    double rate = (tj_is_half(factor_type(k.anchor)) ? TENSOR_FLOPS : PLAIN_FLOPS)
                  * (1.0 + k.gpu.is_hopper) * k.gpu.processors;
    double cycles = fmax(tj_typical(tj_kernel_flops(call)) / rate,
                         tj_kernel_bytes(&k) / k.gpu.memory_bytes_per_cycle);
    for (int offer = 0; offer < OFFERS; offer++)
        TJ_PUSH(k.arena, *configs,
                (tj_config){tj_format(k.arena, "offer=%d", offer),
                            (TJ_LAUNCH_CYCLES + START + cycles) * (1 + 0.1 * offer)});
}

const tj_generator tj_cuda_cublaslt = {"cublaslt", supports, list_configs, tj_note_config};

tj_status tj_library_product_of(const tj_gpu_kernel *kernel, tj_library_product *product)
{
    tj_contraction p = tj_contraction_of(kernel->anchor);
    tj_elem elem = factor_type(kernel->anchor);
    tj_status status = TJ_OK;
    tj_strides strides[2];
    for (int i = 0; i < 2; i++) {
        tj_matrix matrix = tj_operand_matrix(&p, i ? TJ_COLUMNS : TJ_ROWS);
        matrix = tj_can_pack(&matrix) ? tj_packed(kernel, &matrix, elem, true, &status) : matrix;
        strides[i] = tj_strides_of(&matrix);
    }
    *product = (tj_library_product){
        p.extent[TJ_BATCH], p.extent[TJ_ROWS], p.extent[TJ_COLUMNS], p.extent[TJ_DEPTH], elem,
        strides[0],         strides[1]};
    return status;
}

static bool is_worth_cutting_out(const tj_node *contract)
{
    enum { MOST_ELEMENTS = 1 << 27 };
    return !tj_note(contract, "stored")
           && tj_estimate(tj_count(tj_contraction_of(contract).x)) <= MOST_ELEMENTS;
}

static tj_status cut_out(tj_builder *b, tj_node *contract)
{
    tj_contraction p = tj_contraction_of(contract);
    tj_annotate(contract, TJ_INT("stored", 1));
    for (int kind = TJ_ROWS; kind <= TJ_COLUMNS; kind++) {
        tj_matrix matrix = tj_operand_matrix(&p, kind);
        if (!suits_library(&matrix, factor_type(contract)))
            tj_annotate(matrix.value->node, TJ_INT("stored", 1));
    }
    return b->status;
}

static const tj_pass rewrites[] = {
    {"split-product", "Stores a product's result, and the operands that are no plain matrices.",
     &tj_op_contract, is_worth_cutting_out, cut_out},
};

static const char *const rewrite_flows[] = {"cuda:split-product", NULL};
static const tj_fission fission = {TJ_FISSION("cublaslt"), &tj_cuda_cublaslt, rewrite_flows,
                                   "cuda:regroup", tj_cuda_generators};
const tj_generator *const tj_cuda_challengers[] = {&tj_cuda_cublaslt, &fission.generator, NULL};

tj_status tj_cuda_register_splits(tj_registry *registry)
{
    return tj_register_rewrites(registry, &fission, rewrites, "cuda");
}
