/* Jets: formulas with a name, which graphs keep whole for a target's kernels. docs/jets.md is the
 * guide. */
#ifndef TRIJET_JET_H
#define TRIJET_JET_H

#include "trijet/flow.h"

/* One way to use a jet's operator. Each is tested against the interpreter. */
typedef struct {
    /* The operands' types, then any attributes, as in the text IR. A, B and C stand for sizes:
     * "f32[A,B] f32[B] {eps = 0.25}". */
    const char *example;
    /* Whether the operator's body, as it is for the example, is looked for in graphs. An attribute
     * is left open wherever its value in the example shows in the body, so choose unusual ones. */
    bool is_recognized;
    /* Another body with the same meaning, to look for in its place. */
    tj_value *(*spelling)(tj_builder *b, const tj_node *node);
} tj_form;
#define TJ_FORMS(...) ((const tj_form[]){__VA_ARGS__, {NULL}})

typedef struct tj_jet {
    const char *name;
    const char *summary; /* the operator's, if null */
    const tj_op *op;
    const tj_form *forms; /* ending in one with no example; the first gives the hash */
    int extra_results;    /* after the first */
    /* Narrows the jet to some of the operator's nodes; the last registered that applies wins. */
    bool (*applies)(const tj_node *node);
    /* Adds the attributes that go without saying when the jet is written under its own name. */
    void (*imply)(tj_builder *b, const tj_node *node, tj_attrs *attrs);
    /* Not recognized where something else uses an inner value, which is too costly to repeat. */
    bool is_exclusive;
    /* Its body joins other jets, which a kernel that computes one of them lists too. */
    bool is_composite;
    /* C statements that compute the node from row-major arrays in0, in1, ... into `out`; or null,
     * to leave it to the cpu target. */
    const char *(*cpu_kernel)(tj_arena *arena, const tj_node *node);
} tj_jet;

/* Also registers the operator if it is new, and the jet's name as an operator if that differs. A
 * name or a hash that is taken is an error. The jet must outlive the registry. */
tj_status tj_register_jet(tj_registry *registry, const tj_jet *jet);

/* Each gives null if there is none. */
const tj_jet *tj_find_jet(const tj_registry *registry, const char *name);
const tj_jet *tj_jet_with_hash(const tj_registry *registry, uint64_t hash);
const tj_jet *tj_jet_of(const tj_registry *registry, const tj_node *node);
/* The most general jet of an operator. */
const tj_jet *tj_jet_of_op(const tj_registry *registry, const tj_op *op);

/* All `registry->jets.count` of them, by name. */
const tj_jet **tj_sorted_jets(const tj_registry *registry, tj_arena *arena);
/* Of the formula in atoms, with its wiring and constants. The same on every run and machine. */
tj_status tj_jet_hash(const tj_registry *registry, const tj_jet *jet, tj_arena *arena,
                      uint64_t *hash);
/* A graph of one node, on inputs. `sizes` are the texts of A, B and C; null gives 2, 3 and 5. */
tj_status tj_jet_example(const tj_registry *registry, tj_module *module, const tj_jet *jet,
                         const tj_form *form, const char *const *sizes, tj_node **node);

#endif
