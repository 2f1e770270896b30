/* What the C tests share: a fresh compiler for each, seeded numbers, and comparing graphs. */
#ifndef TJ_TESTS_SUPPORT_H
#define TJ_TESTS_SUPPORT_H

#include "trijet/flow.h"
#include "trijet/ops.h"
#include "trijet/text.h"

#include <cmocka.h> /* after the standard headers, which it needs */

typedef struct {
    tj_arena arena;
    tj_module *module;
    tj_registry *registry;
    tj_exprs *exprs;
    uint64_t seed;
    const void *parameter; /* the test's initial state */
} fixture;

int set_up(void **state);
int tear_down(void **state);
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
/* Starts again with an empty module, so that a long test stays small. */
void renew(fixture *f);

#define assert_ok(call) assert_string_equal(message_of(call), "")
#define assert_fails(call, words) assert_contains(message_of(call), words)
const char *message_of(tj_status status);
void assert_contains(const char *text, const char *words);

/* In [low, high]. */
int pick(fixture *f, int low, int high);
double uniform(fixture *f, double low, double high);

tj_graph *parse(fixture *f, const char *text);
/* Tensors live as long as the fixture. Floats are in [-2, 2], and integers in [0, 2]. */
tj_tensor random_tensor(fixture *f, const tj_type *type, const int64_t *symbols);
tj_tensor *random_inputs(fixture *f, const tj_graph *graph);
tj_status interpret(fixture *f, const tj_graph *graph, const tj_tensor *inputs,
                    tj_tensor **outputs);
/* Null if the types agree, NaN and infinity are in the same places, and each other element is
 * within `tolerance` of the largest one; else what differs. */
const char *difference(fixture *f, const tj_tensor *got, const tj_tensor *wanted, double tolerance);
void assert_same_results(fixture *f, const tj_graph *got, const tj_graph *wanted);

#endif
