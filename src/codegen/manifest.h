/* A program's part of manifest.json. */
#ifndef TJ_CODEGEN_MANIFEST_H
#define TJ_CODEGEN_MANIFEST_H

#include "codegen/program.h"

/* Jansson refuses text that is not UTF-8; such a name appears in its quoted form. */
json_t *tj_name_json(tj_arena *arena, const char *name);
/* An entry of "inputs" or "outputs". */
json_t *tj_port_json(tj_arena *arena, const char *name, const tj_type *type);
/* The key "rows", of a graph as it was imported. */
json_t *tj_rows_json(const tj_graph *graph);
/* An entry of "kernels". */
json_t *tj_kernel_json(const tj_program *p, const tj_node *call, const char *name, tj_expr flops);
/* Makes an entry stand for several kernels that run as one, with the lists of all. Takes `parts`.
 */
void tj_merge_parts(tj_arena *arena, json_t *kernel, json_t *parts, const char *generator);
/* Takes the list of kernels, and an object of the target's own keys. The arena owns the result. */
json_t *tj_program_manifest(const tj_program *p, json_t *machine, json_t *kernels);

#endif
