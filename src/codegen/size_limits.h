/* Open sizes are each below 2^31, and their products may still leave 64 bits. */
#ifndef TJ_CODEGEN_SIZE_LIMITS_H
#define TJ_CODEGEN_SIZE_LIMITS_H

#include "codegen/program.h"

/* Statements that return RT_BAD_SIZE unless every count, offset and condition that follows from the
 * given sizes can be computed. The program's buffers must all be known. */
const char *tj_size_limits(const tj_program *p);

#endif
