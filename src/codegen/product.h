/* What a target makes of a graph, before anything is on disk. */
#ifndef TJ_CODEGEN_PRODUCT_H
#define TJ_CODEGEN_PRODUCT_H

#include <jansson.h>

#include "trijet/base.h"

typedef struct {
    const void *bytes;
    size_t size;
} tj_piece;

typedef struct {
    const char *name;        /* with no folder */
    TJ_VEC(tj_piece) pieces; /* so that weights are written from where they lie */
    const char *const
        *flags; /* not null for a source of the library: its compiler flags, ending in null */
} tj_file;

typedef struct {
    TJ_VEC(tj_file) files;
    const char *library;           /* the file to link the sources into */
    const char *const *link_flags; /* ending in null */
    const char *compiler_advice;   /* or null: the likely cure if the C compiler fails */
    json_t *manifest;              /* the target's part of it; the arena releases it */
} tj_product_files;

#endif
