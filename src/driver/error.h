/* The border between statuses, which live in arenas, and the errors of trijet.h. */
#ifndef TJ_DRIVER_ERROR_H
#define TJ_DRIVER_ERROR_H

#include "trijet/base.h"
#include "trijet/trijet.h"

/* Runs a job under tj_guard with a scratch arena. `lasting` is a second arena that the job may use,
 * or null. */
trijet_error *tj_enter(tj_arena *lasting, tj_status (*job)(tj_arena *scratch, void *argument),
                       void *argument);
trijet_error *tj_error(const char *format, ...) TJ_PRINTF(1) __attribute__((returns_nonnull));
/* Takes the error over; null gives TJ_OK. */
tj_status tj_status_of(tj_arena *arena, trijet_error *error);

#endif
