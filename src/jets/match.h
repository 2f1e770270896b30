/* Finding a formula that ends in a given node. */
#ifndef TJ_JETS_MATCH_H
#define TJ_JETS_MATCH_H

#include "trijet/jet.h"

enum { TJ_MOST_OPERANDS = 8, TJ_MOST_RESULTS = 4 };

/* A form of a jet, ready to be looked for. */
typedef struct {
    const tj_jet *jet;
    const tj_node *example; /* its operator has the form's spelling as its body */
    int size;               /* operators in that body */
} tj_formula;

typedef struct {
    tj_value *operands[TJ_MOST_OPERANDS];
    bool is_swapped[TJ_MOST_OPERANDS];  /* the value is the operand with its last axes swapped */
    tj_value *results[TJ_MOST_RESULTS]; /* the graph's values that the jet gives too */
    tj_attr *attrs;
} tj_match;

bool tj_match_formula(const tj_formula *formula, tj_node *root, tj_match *match);
/* Why a node that almost ends the formula does not, as a clause; null if it is not that close. */
const char *tj_near_miss(const tj_formula *formula, tj_node *root);

#endif
