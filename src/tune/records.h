/* What tuning found, as one JSON document: the form of both tuning files and the tuning cache.
 * docs/tuning.md describes it. */
#ifndef TJ_TUNE_RECORDS_H
#define TJ_TUNE_RECORDS_H

#include <jansson.h>

#include "trijet/graph.h"

/* A kernel's operators, wiring and shapes, but not its weights or names; with the machine that it
 * is written for. The same on every run. */
const char *tj_kernel_key(const tj_node *kernel, const char *machine);

/* Adds a file's entries to `kernels`, an object by key. `device`, unless null, gets the processor
 * that the file names, or null. */
tj_status tj_records_read(tj_arena *arena, const char *path, json_t *kernels, const char **device);
/* Replaces a file all at once, keeping those of its entries that `kernels` lacks. */
tj_status tj_records_write(tj_arena *arena, const char *path, json_t *kernels);
/* This machine's processor, by name. */
const char *tj_device_name(tj_arena *arena);

#endif
