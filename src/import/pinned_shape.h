/* What the user may tell any importer. */
#ifndef TJ_IMPORT_PINNED_SHAPE_H
#define TJ_IMPORT_PINNED_SHAPE_H

#include "trijet/expr.h"

/* The sizes that the user gave for one input. */
typedef struct {
    const char *input;
    int rank;
    int64_t dims[TJ_MAX_RANK];
} tj_pinned_shape;

#endif
