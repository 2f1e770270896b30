/* Where the weights of one layer lie.
 *
 * Older files list them by name, in a group for each layer of the outermost model. Newer ones
 * number them, in groups that are called after classes and Python attributes. */
#ifndef TJ_IMPORT_KERAS_STORE_H
#define TJ_IMPORT_KERAS_STORE_H

#include "import/keras/hdf5_file.h"
#include "trijet/builder.h"

typedef struct tj_keras_store tj_keras_store;

tj_keras_store *tj_keras_root_store(tj_builder *b, tj_hdf5 *file);
/* That of a model's layer. `numbered` is its class in snake case, with a number if it repeats. */
tj_keras_store *tj_keras_layer_store(tj_keras_store *model, const char *name, const char *numbered);
/* That of the layer in an attribute of another. Without a name, named weights come in order. */
tj_keras_store *tj_keras_part_store(tj_keras_store *whole, const char *attribute, const char *name);
/* The next weight, which has one of two names; `other_name` may be null. */
tj_value *tj_keras_take(tj_keras_store *store, const char *name, const char *other_name,
                        tj_elem elem);
/* A weight that is left over means that the file and its description do not belong together. */
void tj_keras_refuse_untaken(tj_keras_store *store);

#endif
