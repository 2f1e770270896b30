/* The rules that turn a tile program into a labelling problem, and the answer into notes and
 * relayouts. */
#include "targets/cuda/tiles/inference.h"

#include "targets/cuda/tiles/operators.h"

/* For each byte of a tile. A relayout stores, waits and loads; an index is only arithmetic. */
static const double RELAYOUT_COST = 2, LOAD_COST = 1, INDEX_COST = 0.25;
/* Each loop around a node multiplies its cost by this. */
static const double LOOP_WEIGHT = 8;

/* What is known of a value. */
typedef struct {
    tj_tile *tile; /* null for a splat, a constant or a buffer */
    bool is_splat;
    uint64_t hash;
} fact;

typedef struct {
    tj_node *node;
    tj_site **sites; /* for each result; null for a splat */
    int count;
} decision;

typedef struct {
    tj_layout_problem problem;
    tj_arena *arena;
    tj_table facts;
    TJ_VEC(tj_tile *) tiles;
    TJ_VEC(decision) decisions;
    double weight;
    tj_status status;
} rules;

static fact *fact_of(rules *r, const tj_value *value)
{
    void **slot = tj_table_slot(r->arena, &r->facts, &value, sizeof(tj_value *));
    return *slot ? *slot : (*slot = TJ_NEW(r->arena, fact, 1));
}

static double bytes_of(const rules *r, const tj_value *tile)
{
    return r->weight * tj_tile_size(tile) * tj_elem_size(tile->type.elem);
}

static tj_port *add_port(rules *r, tj_site *site, tj_tile *tile)
{
    tj_port *port = TJ_NEW(r->arena, tj_port, 1);
    *port = (tj_port){.site = site, .tile = tile};
    TJ_PUSH(r->arena, site->ports, port);
    TJ_PUSH(r->arena, tile->ports, port);
    return port;
}

/* The value is made in the site's layout; with no site it is a splat. */
static void makes(rules *r, tj_site *site, tj_value *value)
{
    fact *known = fact_of(r, value);
    known->is_splat = !site;
    if (!site)
        return;
    known->tile = TJ_NEW(r->arena, tj_tile, 1);
    *known->tile = (tj_tile){.value = value, .cost = RELAYOUT_COST * bytes_of(r, value)};
    TJ_PUSH(r->arena, r->tiles, known->tile);
    add_port(r, site, known->tile);
}

static tj_port *uses(rules *r, tj_site *site, tj_node *user, int operand)
{
    tj_tile *tile = fact_of(r, user->in[operand])->tile;
    if (!site || !tile)
        return NULL;
    tj_port *port = add_port(r, site, tile);
    port->user = user;
    port->operand = operand;
    return port;
}

static tj_site *new_site(rules *r, const tj_value *value, uint64_t hash)
{
    tj_site *site = TJ_NEW(r->arena, tj_site, 1);
    *site = (tj_site){.value = value, .hash = hash};
    TJ_PUSH(r->arena, r->problem.sites, site);
    return site;
}

static void fix(rules *r, tj_site *site, tj_layout layout, const char *text)
{
    bool differs = site->is_fixed && !tj_same_layout(site->layout, layout);
    if (!r->status && (differs || !tj_layout_fits(layout, site->value, r->problem.threads)))
        r->status = tj_fail(r->arena, "the tile %s of %d threads %s have the layout %s",
                            tj_type_text(r->arena, &site->value->type), r->problem.threads,
                            differs ? "must" : "cannot", tj_quoted(r->arena, text));
    site->layout = layout;
    site->is_fixed = true;
}

/* The site of a result; null if it is a scalar, or may be a splat and nothing says otherwise. */
static tj_site *site_of_result(rules *r, const decision *d, int result, bool may_be_splat)
{
    const tj_value *tile = tj_tile_of(d->node, result);
    const char *text = tj_stated_layouts(d->node);
    tj_layout stated = text ? tj_parse_layout(text, result, tile) : (tj_layout){TJ_SPLAT};
    if ((tj_tile_size(tile) == 1 && stated.kind) || (may_be_splat && stated.kind == TJ_SPLAT))
        return NULL;
    tj_site *site = d->sites[result] = new_site(r, tile, fact_of(r, tile)->hash);
    if (text)
        fix(r, site, stated, text);
    return site;
}

static bool has_only_splats(rules *r, const tj_node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (!fact_of(r, node->in[i])->is_splat)
            return false;
    return true;
}

static bool is_uniform(rules *r, const tj_node *node)
{
    if (node->op == &tj_op_index)
        return tj_attr_dims(node, "values")->count == 1 && !tj_attr_expr(node, "values")->axes;
    return node->input_count && node->op != &tj_op_wgmma && has_only_splats(r, node);
}

/* One layout for the result and every operand. */
static tj_site *pointwise(rules *r, const decision *d)
{
    tj_node *node = d->node;
    tj_site *site = site_of_result(r, d, 0, is_uniform(r, node));
    if (node->output_count)
        makes(r, site, node->out);
    bool uses_tiles = false;
    for (int i = 0; i < node->input_count && node->op != &tj_op_relayout; i++)
        uses_tiles |= uses(r, site, node, i) != NULL;
    if (site && !uses_tiles && (node->op == &tj_op_tile_load || node->op == &tj_op_index)) {
        tj_tile *tile = fact_of(r, node->out)->tile;
        tile->is_recomputed = true;
        tile->cost = (node->input_count ? LOAD_COST : INDEX_COST) * bytes_of(r, node->out);
    }
    return site;
}

/* The sum and a tile A differ in shape, so each has a site. */
static void product(rules *r, const decision *d)
{
    tj_node *node = d->node;
    tj_site *sum = site_of_result(r, d, 0, false);
    fix(r, sum, tj_wgmma_layout(node->out), "wgmma");
    makes(r, sum, node->out);
    uses(r, sum, node, 0);
    if (node->in[1]->type.is_buffer)
        return;
    tj_site *a = new_site(r, node->in[1], sum->hash + 1);
    fix(r, a, tj_wgmma_layout(node->in[1]), "wgmma");
    uses(r, a, node, 1);
}

/* A reduction or a read. Where the two sides cannot correspond, the operand keeps any layout. */
static void folding(rules *r, const decision *d)
{
    tj_node *node = d->node;
    bool reduces = node->op == &tj_op_reduce;

    tj_site *site = site_of_result(r, d, 0, tj_is_plain_read(node) && has_only_splats(r, node));
    makes(r, site, node->out);
    for (int i = 1; i < node->input_count; i++)
        uses(r, site, node, i);
    tj_folding how = tj_folding_of(node);
    tj_port *port = how.kind == TJ_IRREGULAR ? NULL : uses(r, site, node, 0);
    if (!port && site && reduces && how.kind != TJ_IRREGULAR) {
        /* A splat or a constant is made for this one use, but still has to be reduced. */
        port = add_port(r, site, TJ_NEW(r->arena, tj_tile, 1));
        port->tile->value = node->in[0];
    }
    if (port && how.kind != TJ_SAME_ORDER) {
        port->side = reduces ? TJ_WIDE_SIDE : TJ_NARROW_SIDE;
        site->folding = how;
        site->exchange_cost = RELAYOUT_COST * bytes_of(r, node->in[0]);
    }
}

/* Each operand passes its own layout to its own result. */
static void pass_through(rules *r, const decision *d)
{
    for (int i = 0; i < d->count; i++) {
        tj_site *site = site_of_result(r, d, i, fact_of(r, d->node->in[i])->is_splat);
        makes(r, site, &d->node->out[i]);
        uses(r, site, d->node, i);
        tj_layout wgmma = tj_wgmma_layout(d->node->in[i]);
        bool may_be_sum = site && tj_layout_fits(wgmma, site->value, r->problem.threads);
        if (may_be_sum && d->node->op == &tj_op_wgmma_wait) /* an unfinished one cannot move */
            fix(r, site, wgmma, "wgmma");
    }
}

static void apply_rules(rules *r, tj_graph *graph);

/* A value that a region only looks at is the same tile as outside, and changes layout there. */
static void enter_region(rules *r, const decision *d, tj_graph *region, double weight)
{
    tj_node *node = d->node;
    double outer_weight = r->weight;
    r->weight *= weight;
    for (int i = 0; i < region->inputs.count; i++) {
        int operand = i + node->input_count - region->inputs.count;
        tj_value *input = region->inputs.at[i];
        fact *known = fact_of(r, input);
        *known = operand < 0 ? (fact){.is_splat = true} : *fact_of(r, node->in[operand]);
        known->hash = tj_hash(&i, sizeof i, known->hash);
        if (operand >= 0 && !tj_captured(input)) {
            known->tile = NULL;
            makes(r, d->sites[operand], input);
            uses(r, d->sites[operand], node, operand);
        }
    }
    apply_rules(r, region);
    r->weight = outer_weight;
}

static void control_flow(rules *r, const decision *d)
{
    tj_node *node = d->node;
    bool is_loop = node->op->atom == TJ_ATOM_SCAN || node->op->atom == TJ_ATOM_WHILE;
    for (int i = 0; i < d->count; i++)
        makes(r, site_of_result(r, d, i, false), &node->out[i]);
    for (int k = 0; k < node->op->region_count; k++) {
        enter_region(r, d, node->regions[k], is_loop ? LOOP_WEIGHT : 1);
        for (int i = 0; i < d->count; i++)
            uses(r, d->sites[i], node->regions[k]->output, i);
    }
}

static void hash_results(rules *r, const tj_node *node)
{
    tj_text key = {.arena = r->arena};
    tj_print(&key, "%s", node->op->name);
    for (int i = 0; i < node->op->attr_count; i++)
        tj_append_attr_key(&key, &node->attrs[i]);
    for (int i = 0; i < node->input_count; i++)
        tj_append(&key, &fact_of(r, node->in[i])->hash, sizeof(uint64_t));
    if (node->op == &tj_op_const)
        tj_append(&key, node->out->blob->data, node->out->blob->size);
    for (int i = 0; i < node->output_count; i++)
        fact_of(r, &node->out[i])->hash = tj_hash(key.chars, key.length, (uint64_t)i);
}

static void apply_rule(rules *r, tj_node *node)
{
    int count = node->op == &tj_op_tile_store ? 1 : node->output_count;
    decision d = {node, TJ_NEW(r->arena, tj_site *, count), count};
    if (node->op->region_count)
        control_flow(r, &d);
    else if (!count || tj_tile_of(node, 0)->type.is_buffer)
        return;
    else if (node->op == &tj_op_const)
        fact_of(r, node->out)->is_splat = tj_layout_of(node->out).kind == TJ_SPLAT;
    else if (node->op == &tj_op_wgmma)
        product(r, &d);
    else if (node->op == &tj_op_reduce || tj_read_of(node))
        folding(r, &d);
    else if (node->op == &tj_op_optimization_barrier || node->op == &tj_op_wgmma_wait)
        pass_through(r, &d);
    else
        pointwise(r, &d);
    if (node->op != &tj_op_const && node->op != &tj_op_layout_cast && node->op != &tj_op_relayout)
        TJ_PUSH(r->arena, r->decisions, d);
}

static void apply_rules(rules *r, tj_graph *graph)
{
    int position = 0;
    TJ_EACH_NODE(node, graph) {
        node->mark = position++;
        if (node->op != &tj_op_input)
            hash_results(r, node);
        if (node->op != &tj_op_input || !graph->owner)
            apply_rule(r, node);
    }
}

static void write_note(rules *r, const decision *d)
{
    tj_strings words = {0};
    bool has_tiles = false;
    for (int i = 0; i < d->count; i++) {
        tj_layout layout = d->sites[i] ? d->sites[i]->layout : (tj_layout){TJ_SPLAT};
        TJ_PUSH(r->arena, words, tj_layout_text(r->arena, layout));
        has_tiles |= tj_tile_size(tj_tile_of(d->node, i)) > 1;
    }
    if (has_tiles)
        tj_annotate(d->node, TJ_TEXT("layout", tj_join(r->arena, &words, " ")));
}

static tj_status infer_block(tj_graph *block, int vector)
{
    tj_arena *arena = block->module->arena;
    rules r = {{arena, tj_threads_of(block), vector}, arena, .weight = 1};
    TJ_TRY(tj_normalize_tiles(block));
    for (int i = 0; i < block->inputs.count; i++)
        *fact_of(&r, block->inputs.at[i]) =
            (fact){.is_splat = !block->inputs.at[i]->type.is_buffer, .hash = (uint64_t)i};
    apply_rules(&r, block);
    TJ_TRY(r.status);
    tj_solve_layouts(&r.problem);
    for (int i = 0; i < r.decisions.count; i++)
        write_note(&r, &r.decisions.at[i]);
    for (int i = 0; i < r.tiles.count; i++)
        TJ_TRY(tj_convert_for_users(r.tiles.at[i]));
    return TJ_OK;
}

static bool is_power_of_two_up_to(int64_t number, int64_t limit)
{
    return number > 0 && number <= limit && !(number & (number - 1));
}

static tj_status infer_grid(tj_node *grid)
{
    tj_arena *arena = grid->graph->module->arena;
    int64_t vector = tj_attr_int(grid, "vector");
    if (!is_power_of_two_up_to(tj_attr_int(grid, "warpgroups"), 8))
        return tj_fail(arena, "a grid has 1, 2, 4 or 8 warpgroups");
    if (vector && !is_power_of_two_up_to(vector, TJ_MAX_VECTOR))
        return tj_fail(arena, "a grid's vector width is 1, 2, 4, 8 or 16");
    for (int i = 0; i < grid->input_count; i++)
        if (!grid->in[i]->type.is_buffer || grid->output_count)
            return tj_fail(arena, "a grid takes only buffers, and carries nothing");
    return infer_block(grid->regions[0], (int)vector);
}

/* A graph with no grid is taken as one block of one warpgroup. */
tj_status tj_infer_layouts(tj_graph *program)
{
    bool has_grid = false;
    TJ_EACH_NODE(node, program) {
        has_grid |= node->op == &tj_op_grid;
        if (node->op == &tj_op_grid)
            TJ_TRY(infer_grid(node));
    }
    return has_grid ? TJ_OK : infer_block(program, 0);
}

static tj_status infer_as_pass(tj_builder *b, tj_graph *graph)
{
    (void)b;
    return tj_infer_layouts(graph);
}

tj_status tj_tiles_register(tj_registry *registry)
{
    const tj_pass pass = {
        .name = "infer-layouts",
        .summary = "Decides which thread holds which element, with the cheapest relayouts.",
        .transform_graph = infer_as_pass};
    const tj_flow flow = {.name = "layouts",
                          .summary = "Gives each tile of a tile program its layout.",
                          .passes = TJ_NAMES("cuda:infer-layouts")};
    TJ_TRY(tj_register_tile_ops(registry));
    TJ_TRY(tj_register_pass(registry, &pass, "cuda"));
    return tj_register_flow(registry, &flow, "cuda");
}
