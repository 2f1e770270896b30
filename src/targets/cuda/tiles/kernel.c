/* A tile program as one kernel: its parameters, its roles, and the prelude that it needs. */
#include "base/template.h"
#include "targets/cuda/tiles/emitter.h"

enum {
    MAP_BYTES = 128,
    MAP_ALIGNMENT = 64,
    MAX_PARAMETER_BYTES = 4096,
    MAX_THREADS = 1024,
    /* Three warpgroups start with 168 registers each. With sums this large, the two that compute
     * need those that the producer can spare. */
    LARGE_SUM = 96,
    PRODUCER_REGISTERS = 40,
    CONSUMER_REGISTERS = 232,
};

enum { LARGE_SHARED = 8192 }; /* bytes, which mark a product or attention */

const char *const tj_simulator_files[] = {
    "cpu/rt-convert.h",     "cuda/rt-kernel.h",    "cuda/rt-kernel-sim.h",
    "cuda/rt-sim.h",        "cuda/rt-sim-block.h", "cuda/rt-sim.c",
    "cuda/rt-sim-memory.c", "cuda/rt-sim-wgmma.c", NULL};
const char *const tj_simulator_flags[] = {"-std=gnu11", "-O1", "-fno-math-errno",
                                          "-fno-strict-aliasing", NULL};

const char *tj_tile_prelude(tj_arena *arena, bool simulated)
{
    if (simulated)
        return "#include \"rt-kernel-sim.h\"\n";
    return tj_format(arena, "%s\n%s\n%s", tj_embedded("cuda/rt-kernel-gpu.h"),
                     tj_embedded("cpu/rt-convert.h"), tj_embedded("cuda/rt-kernel.h"));
}

static bool moves_registers(const tj_tile_emitter *e, const tj_nodes *nodes)
{
    int sums = 0;
    for (int i = 0; i < nodes->count; i++)
        if (nodes->at[i]->op == &tj_op_wgmma)
            sums += tj_tile_size(nodes->at[i]->out) / e->threads;
    return e->threads == 2 * TJ_WARPGROUP && sums >= LARGE_SUM;
}

static void write_roles(tj_tile_emitter *e, const tj_nodes *nodes)
{
    bool has_producer = tj_holds(e->grid, &tj_op_producer);
    if (has_producer || (e->threads > TJ_WARPGROUP && tj_holds(e->grid, &tj_op_wgmma)))
        tj_line(e, "const int warpgroup = RT_WARPGROUP();");
    if (!has_producer) {
        tj_emit_block(e, false);
        return;
    }
    bool moves = moves_registers(e, nodes);
    e->kernel->threads += moves ? TJ_WARPGROUP : TJ_WARP;
    if (e->kernel->threads > MAX_THREADS)
        tj_refuse(e, "8 warpgroups leave no room for a producer");
    tj_open_block(e, "if (warpgroup == %d)", e->threads / TJ_WARPGROUP);
    if (moves)
        tj_line(e, "RT_RELEASE_REGISTERS(%d);", PRODUCER_REGISTERS);
    tj_open_block(e, "if (thread == %d)", e->threads);
    tj_emit_block(e, true);
    tj_close_block(e);
    e->indent--;
    tj_open_block(e, "} else");
    if (moves)
        tj_line(e, "RT_CLAIM_REGISTERS(%d);", CONSUMER_REGISTERS);
    tj_emit_block(e, false);
    tj_close_block(e);
}

static void add_parameter(tj_tile_emitter *e, tj_parameter_kind kind, int number)
{
    TJ_PUSH(e->arena, e->kernel->parameters, (tj_tile_parameter){kind, number});
}

/* Writes the statements that name the parameters, and returns the fields of their struct. */
static const char *write_parameters(tj_tile_emitter *e)
{
    tj_text fields = {.arena = e->arena};
    const char **bytes = TJ_NEW(e->arena, const char *, e->globals.count);
    int maps = e->kernel->parameters.count;
    for (int i = 0; i < maps; i++) {
        tj_print(&fields, "rt_tensor_map map%d;\n", i);
        tj_line(e, "if (thread == 0) RT_PREFETCH_MAP(&parameters->map%d);", i);
    }
    for (int i = 0; i < e->globals.count; i++)
        bytes[i] = tj_code(e, tj_scaled(tj_product(e->exprs, &e->globals.at[i]->shape),
                                        tj_elem_size(e->globals.at[i]->elem)));
    for (int i = 0; i < e->exprs->symbols.count; i++) {
        if (!e->is_parameter[i])
            continue;
        add_parameter(e, TJ_PARAMETER_SYMBOL, i);
        tj_print(&fields, "int64_t s%d;\n", i);
        tj_line(e, "const int s%d = (int)parameters->s%d;", i, i);
    }
    for (int i = 0; i < e->globals.count; i++) {
        const tj_memory *memory = e->globals.at[i];
        const char *name = memory->name;
        if (memory->input >= 0) {
            add_parameter(e, TJ_PARAMETER_BUFFER, memory->input);
            tj_print(&fields, "uint%d_t *%s;\n", 8 * tj_elem_size(memory->elem), name);
            tj_line(e, "uint%d_t *const %s = parameters->%s;", 8 * tj_elem_size(memory->elem), name,
                    name);
        }
        tj_line(e, "RT_%s(%s, %d, %s);", memory->input >= 0 ? "BUFFER" : "TABLE", name, i,
                bytes[i]);
    }
    if (e->can_fault) {
        add_parameter(e, TJ_PARAMETER_FAULT, 0);
        tj_print(&fields, "int32_t *fault;\n");
        tj_line(e, "bool has_fault = false;");
    }
    return fields.length ? fields.chars : "int64_t unused;";
}

static void lay_out_parameters(tj_tile_emitter *e)
{
    int offset = 0, alignment = sizeof(int64_t);
    for (int i = 0; i < e->kernel->parameters.count; i++) {
        tj_tile_parameter *parameter = &e->kernel->parameters.at[i];
        bool is_map = parameter->kind == TJ_PARAMETER_TENSOR_MAP;
        parameter->offset = offset;
        offset += is_map ? MAP_BYTES : (int)sizeof(int64_t);
        alignment = is_map ? MAP_ALIGNMENT : alignment;
    }
    e->kernel->parameter_bytes = (int)tj_ceil_div(tj_max(offset, 1), alignment) * alignment;
    if (offset > MAX_PARAMETER_BYTES)
        tj_refuse(e, "its parameters take %d bytes; the limit is %d", offset, MAX_PARAMETER_BYTES);
}

static tj_status find_grid(const tj_graph *program, const tj_node **grid)
{
    int count = 0;
    TJ_EACH_NODE(node, program) {
        count += node->op == &tj_op_grid ? 1 : 2 * (node->op != &tj_op_input && node->next);
        *grid = node->op == &tj_op_grid ? node : *grid;
    }
    return count == 1 ? TJ_OK
                      : tj_fail(program->module->arena,
                                "a tile program holds its inputs, one grid, and nothing else");
}

static void write_source(tj_tile_emitter *e)
{
    const char *body = tj_string(&e->code);
    e->code = (tj_text){.arena = e->arena};
    e->node = e->grid;
    const char *fields = write_parameters(e);
    lay_out_parameters(e);
    if (!tj_is_known(e, e->kernel->blocks, 0))
        tj_refuse(e, "the number of blocks may depend only on the model's sizes");
    if (e->exprs->overflowed)
        tj_refuse(e, "an index overflows 64 bits, or has too many terms");
    e->exprs->overflowed = false;
    tj_print(&e->code, "%s", body);
    if (e->can_fault)
        tj_line(e, "if (has_fault) *parameters->fault = 1;");
    const tj_hole holes[] = {
        {"preamble", tj_string(&e->preamble)},
        {"name", e->name},
        {"fields", fields},
        /* Asking for one block on each multiprocessor frees all its registers for the sums. */
        {"bounds",
         tj_format(e->arena,
                   tj_holds(e->grid, &tj_op_wgmma) || e->kernel->shared_bytes > LARGE_SHARED
                       ? "%d, 1"
                       : "%d",
                   e->kernel->threads)},
        {"body", tj_string(&e->code)},
    };
    e->kernel->source = tj_render(e->arena, "cuda/kernel.cu.in", holes, TJ_COUNT(holes));
}

tj_status tj_emit_tile_kernel(tj_graph *program, const char *name, tj_tile_kernel *kernel)
{
    tj_arena *arena = program->module->arena;
    tj_tile_emitter e = {arena,           &program->module->exprs, .name = name, .kernel = kernel,
                         .code = {arena}, .preamble = {arena}};
    TJ_TRY(find_grid(program, &e.grid));
    TJ_TRY(tj_infer_layouts(program));
    e.node = e.grid;
    e.threads = tj_threads_of(e.grid->regions[0]);
    e.is_bound = TJ_NEW(arena, bool, e.exprs->symbols.count);
    e.is_parameter = TJ_NEW(arena, bool, e.exprs->symbols.count);
    tj_nodes nodes = tj_all_nodes(program);
    *kernel = (tj_tile_kernel){.blocks = tj_attr_expr(e.grid, "steps"),
                               .threads = e.threads,
                               .relayouts = tj_count_relayouts(program)};
    for (int i = 0; i < nodes.count; i++) {
        const tj_op *op = nodes.at[i]->op;
        kernel->needs_hopper |=
            op == &tj_op_barriers || op == &tj_op_wgmma || op == &tj_op_wgmma_wait;
        if (op == &tj_op_bind)
            e.is_bound[tj_attr_expr(nodes.at[i], "symbol")->number] = true;
    }
    tj_plan_tile_memory(&e);
    tj_emit_barrier_setup(&e);
    write_roles(&e, &nodes);
    write_source(&e);
    return e.status;
}
