/* The verifier, on graphs that are damaged behind the builder's back. */
#include "support.h"

/* Its nodes are input, neg, reshape, call and output. */
static tj_node *node_at(fixture *f, int position)
{
    tj_node *node = parse(f, "%0 = input : f32[2]  %1 = neg %0  %2 = reshape %1 {shape = [1, 2]}"
                             "%3 = call %2 (%0 = input : f32[1,2]  %1 = abs %0  output %1)"
                             "output %3")
                        ->first;
    assert_ok(tj_verify(node->graph));
    while (position--)
        node = node->next;
    return node;
}

static void finds_wrong_types(void **state)
{
    tj_node *node = node_at(*state, 1);
    node->out->type.elem = TJ_ELEM(TJ_I8);
    assert_fails(tj_verify(node->graph), "node 1 (neg): result 0 should have the type f32[2]");
    node->in[0]->type.elem = TJ_ELEM(TJ_I8);
    assert_fails(tj_verify(node->graph), "node 2 (reshape): operand 0 has changed its type");
}

static void finds_wrong_use_lists(void **state)
{
    tj_node *node = node_at(*state, 1);
    node->out->use_count++;
    assert_fails(tj_verify(node->graph), "use count");
    node->in[0] = node->out;
    assert_fails(tj_verify(node->graph), "use list");
}

static void looks_into_regions(void **state)
{
    tj_node *call = node_at(*state, 3);
    call->regions[0]->first->next->out->type.shape.count = 1;
    assert_fails(tj_verify(call->graph), "node 3 (call): region 0: node 1 (abs)");
    call->regions[0]->owner = NULL;
    assert_fails(tj_verify(call->graph), "belongs to another node");
}

static void finds_a_cycle(void **state)
{
    tj_node *node = node_at(*state, 1);
    tj_builder b = tj_builder_for(node->graph);
    assert_ok(tj_set_operand(&b, node, 0, tj_map(&b, TJ_ABS, node->out)));
    assert_fails(tj_verify(node->graph), "not defined before it");
    assert_fails(tj_sort(node->graph), "cycle");
}

static void needs_an_output(void **state)
{
    const fixture *f = *state;
    assert_fails(tj_verify(tj_graph_new(f->module)), "does not end with its output");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(finds_wrong_types), TEST(finds_wrong_use_lists),
                                       TEST(looks_into_regions), TEST(finds_a_cycle),
                                       TEST(needs_an_output)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
