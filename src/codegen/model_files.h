/* The source that the folders of all targets with a C interface have in common. */
#ifndef TJ_CODEGEN_MODEL_FILES_H
#define TJ_CODEGEN_MODEL_FILES_H

#include "codegen/program.h"

/* For the holes of a target's model.c.in. */
typedef struct {
    const char *messages;   /* the model's own, as initialisers */
    const char *plan;       /* check_sizes, plan, and the functions of the steps */
    const char *step_calls; /* statements that run those */
    const char *interface;  /* the functions of the header, and the rt_entry */
} tj_model_text;

/* `pool` is the C expression that the header's load function passes for its threads, and
 * `other_message` the one for a `code` that is not in the list. */
tj_model_text tj_model_text_of(const tj_program *p, const char *pool, const char *other_message);
/* `more` declares what the target adds. */
void tj_add_header(const tj_program *p, tj_product_files *product, const char *more);
/* `sizes` are by symbol. A bare example has static arrays, and links the weights in. */
void tj_add_example(const tj_program *p, tj_product_files *product, const int64_t *sizes,
                    bool is_bare);
/* The prefix of the header's constants. */
const char *tj_upper_name(const tj_program *p);
void tj_add_text_file(tj_arena *arena, tj_product_files *product, const char *name,
                      const char *text, const char *const *flags);
/* A list that ends in null, joined by spaces. */
const char *tj_words(tj_arena *arena, const char *const *list);

#endif
