/* Building a product with the user's C compiler: $CC, which may hold several words, else cc. */
#ifndef TJ_CODEGEN_CC_H
#define TJ_CODEGEN_CC_H

#include "base/process.h"
#include "codegen/product.h"

/* Text that changes when the compiler does, or the CPU under it. It runs nothing. */
tj_status tj_cc_identity(tj_arena *arena, const char **identity);
tj_status tj_write_pieces(tj_arena *arena, const tj_file *file, const char *folder);
/* Writes a product's files into an empty folder, and builds its library there. Adds -c and -fPIC to
 * the flags of a source, and -shared to those of the link. `progress` may be null. */
tj_status tj_cc_build(tj_arena *arena, const tj_product_files *product, const char *folder,
                      const tj_progress *progress);

#endif
