/* Edits that keep a file well formed, so that they get past its parser. */
#ifndef TJ_FUZZ_MUTATIONS_H
#define TJ_FUZZ_MUTATIONS_H

#include "base/files.h"

/* Each appends the edited bytes to `out`. `random` is a state for rand_r. */
void mutate_protobuf(tj_text *out, tj_bytes message, unsigned *random);
void mutate_text(tj_text *out, tj_bytes text, unsigned *random);

#endif
