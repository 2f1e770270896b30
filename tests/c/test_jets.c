/* The registry of jets, and recognizing each formula from its own body. */
#include <string.h>

#include "support.h"
#include "trijet/jet.h"

static uint64_t hash_of(fixture *f, const tj_jet *jet)
{
    uint64_t hash;
    assert_ok(tj_jet_hash(f->registry, jet, &f->arena, &hash));
    return hash;
}

static void each_jet_is_found_by_its_name_hash_and_nodes(void **state)
{
    fixture *f = *state;
    const tj_jet **jets = tj_sorted_jets(f->registry, &f->arena);
    for (int i = 0; i < f->registry->jets.count; i++) {
        assert_true(i == 0 || strcmp(jets[i - 1]->name, jets[i]->name) < 0);
        assert_ptr_equal(tj_find_jet(f->registry, jets[i]->name), jets[i]);
        assert_ptr_equal(tj_jet_with_hash(f->registry, hash_of(f, jets[i])), jets[i]);
        assert_non_null(tj_find_op(f->registry, jets[i]->name));
        tj_node *node;
        assert_ok(tj_jet_example(f->registry, f->module, jets[i], jets[i]->forms, NULL, &node));
        assert_ptr_equal(tj_jet_of(f->registry, node), jets[i]);
    }
    assert_null(tj_jet_with_hash(f->registry, 0));
    assert_string_equal(tj_jet_of_op(f->registry, &tj_op_conv)->name, "conv");
    assert_string_equal(tj_jet_of_op(f->registry, &tj_op_dense)->name, "matmul");
    assert_null(tj_jet_of_op(f->registry, &tj_op_reshape));
}

static void hashes_do_not_depend_on_the_run(void **state)
{
    fixture *f = *state;
    assert_int_equal(hash_of(f, tj_find_jet(f->registry, "add")), 0x5b6a6b27f9a89e3b);
    assert_int_equal(hash_of(f, tj_find_jet(f->registry, "adaln")), 0x84a35f98d0516895);
}

static tj_value *combine_body(tj_builder *b, const tj_node *node)
{
    int first = (int)tj_attr_int(node, "first");
    tj_value *y = tj_map2(b, tj_attr_int(node, "fn"), node->in[first], node->in[!first]);
    return tj_with_number(b, TJ_MAX, y, tj_attr_float(node, "floor"));
}

static const tj_op combine = {
    "combine", "", 2,
    TJ_SCHEMA({"fn", TJ_ATTR_INT}, {"first", TJ_ATTR_INT}, {"floor", TJ_ATTR_FLOAT}),
    .body = combine_body};

static tj_status add_jet(fixture *f, const char *name, const char *attrs)
{
    tj_form forms[2] = {{tj_format(&f->arena, "f32[A] f32[A] %s", attrs)}};
    tj_jet jet = {name, .op = &combine, .forms = tj_copy(&f->arena, forms, sizeof forms)};
    return tj_register_jet(f->registry, tj_copy(&f->arena, &jet, sizeof jet));
}

static void a_hash_covers_wiring_and_constants_but_not_commutative_order(void **state)
{
    assert_ok(add_jet(*state, "sum", ""));
    assert_ok(add_jet(*state, "raised", "{floor = 1}"));
    assert_ok(add_jet(*state, "difference", "{fn = 1}"));
    assert_ok(add_jet(*state, "opposite", "{fn = 1, first = 1}"));
    assert_fails(add_jet(*state, "swapped", "{first = 1}"), "has the formula of \"sum\"");
    assert_fails(add_jet(*state, "sum", "{floor = 2}"), "already registered");
    assert_fails(add_jet(*state, "odd", "{ceiling = 2}"), "an example of the jet odd");
}

/* On other sizes and parameters than those that the matcher starts from. */
static tj_graph *spelled_out(fixture *f, const tj_jet *jet, const tj_form *form)
{
    tj_node *node;
    assert_ok(tj_jet_example(f->registry, f->module, jet, form, TJ_NAMES("4", "9", "6"), &node));
    tj_op *op = tj_copy(&f->arena, jet->op, sizeof *op);
    op->body = form->spelling ? form->spelling : op->body;
    for (int i = 0; i < op->attr_count; i++)
        if (node->attrs[i].kind == TJ_ATTR_FLOAT)
            node->attrs[i].f *= 3;
    tj_builder b = tj_builder_at(node);
    node = tj_make(&b, op, tj_args_of(node));
    assert_ok(b.status);
    return parse(f, tj_graph_text(node->body));
}

static void each_formula_is_recognized(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < f->registry->jets.count; i++) {
        const tj_jet *jet = f->registry->jets.at[i];
        for (const tj_form *form = jet->forms; form->example; form++) {
            if (!form->is_recognized)
                continue;
            tj_graph *graph = spelled_out(f, jet, form);
            assert_ok(tj_apply_flow(f->registry, graph, "jets", TJ_REAPPLY_ALL));
            if (!tj_is(graph->output->in[0], jet->op))
                fail_msg("%s is not found in\n%s", jet->name, tj_graph_text(graph));
            assert_string_equal(tj_note(graph->output->in[0]->node, "jet")->text, jet->name);
            assert_same_results(f, graph, spelled_out(f, jet, form));
        }
    }
}

/* Gives one node another operand of the same type, or a constant that is a little off. */
static void mutate(fixture *f, tj_graph *graph)
{
    tj_nodes nodes = tj_all_nodes(graph);
    int place = pick(f, graph->inputs.count, nodes.count - 2);
    tj_node *node = nodes.at[place];
    tj_builder b = tj_builder_at(node);
    int operand = pick(f, 0, node->input_count - 1);
    double number;
    if (node->input_count && tj_is_scalar(node->in[operand], &number))
        assert_ok(tj_set_operand(&b, node, operand, tj_like(&b, node->in[operand], number * 1.01)));
    for (int tries = 0; node->input_count && !node->in[operand]->blob && tries < 20; tries++) {
        tj_value *other = nodes.at[pick(f, 0, place - 1)]->out;
        if (other != node->in[operand] && tj_type_equal(&other->type, &node->in[operand]->type)) {
            assert_ok(tj_set_operand(&b, node, operand, other));
            return;
        }
    }
}

static void a_changed_formula_keeps_its_own_results(void **state)
{
    fixture *f = *state;
    for (int i = 0; i < f->registry->jets.count; i++) {
        const tj_jet *jet = f->registry->jets.at[i];
        for (const tj_form *form = jet->forms; form->example; form++) {
            for (int round = 0; form->is_recognized && round < 12; round++) {
                renew(f);
                tj_graph *changed = spelled_out(f, jet, form);
                mutate(f, changed);
                tj_graph *graph = parse(f, tj_graph_text(changed));
                assert_ok(tj_apply_flow(f->registry, graph, "jets", TJ_REAPPLY_ALL));
                assert_same_results(f, graph, changed);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_jet_is_found_by_its_name_hash_and_nodes),
        TEST(hashes_do_not_depend_on_the_run),
        TEST(a_hash_covers_wiring_and_constants_but_not_commutative_order),
        TEST(each_formula_is_recognized),
        TEST(a_changed_formula_keeps_its_own_results),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
