/* The kinds of layer that a configuration speaks of, and what it may set for each. */
#ifndef TJ_TARGETS_FPGA_KINDS_H
#define TJ_TARGETS_FPGA_KINDS_H

#include "trijet/flow.h"

typedef struct {
    const char *name;    /* hls4ml's */
    const char *classes; /* these three are words with spaces between: the front ends' classes, */
    const char *roles;   /* its types, */
    const char *keys;    /* and its attributes */
} tj_layer_kind;

typedef struct {
    const char *name;
    const char *fallback; /* as JSON */
    const char *choices;  /* words; null for a whole number above 0, or a flag */
    bool is_ignored;      /* hls4ml writes it, but it changes nothing there either */
} tj_layer_key;

/* Each ends with a row that has no name. */
extern const tj_layer_kind tj_layer_kinds[];
extern const tj_layer_key tj_layer_keys[];

typedef struct {
    const char *name, *class_name;
    const char *part_of; /* the layer that a configuration may name in its stead, or null */
    const char *part;    /* "depthwise", "backward", ...: what the roles there start with */
    const tj_layer_kind *kind;
    int index;
} tj_layer;
typedef TJ_VEC(tj_layer) tj_layers;

/* Those of an imported graph. Each node gets notes, so that its layer is known after passes. */
tj_layers tj_name_layers(const tj_graph *graph);
tj_layer tj_layer_of(const tj_node *node);
/* A kind by its own name or that of a class, in any case; null if there is none. */
const tj_layer_kind *tj_find_kind(const char *name);
bool tj_is_kind(const tj_layer *layer, const char *names);

/* Whether two names are equal but for case and underscores, as TableSize and table_size are. */
bool tj_same_key(const char *a, const char *b);
bool tj_has_word(const char *words, const char *word);
void tj_add_words(tj_arena *arena, tj_strings *list, const char *words);
/* It is no input, constant or output. */
bool tj_is_computed(const tj_node *node);
bool tj_same_layer(const tj_node *a, const tj_node *b);

#endif
