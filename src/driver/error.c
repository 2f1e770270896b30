#include "driver/error.h"

#include <stdio.h>
#include <stdlib.h>

/* An error is its message. */
static const char out_of_memory[] = "out of memory";

const char *trijet_error_message(const trijet_error *error)
{
    return error ? (const char *)error : "no error";
}

void trijet_error_free(trijet_error *error)
{
    if ((const char *)error != out_of_memory)
        free(error);
}

trijet_error *tj_error(const char *format, ...)
{
    char *message;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&message, format, arguments);
    va_end(arguments);
    return (trijet_error *)(length < 0 ? out_of_memory : message);
}

tj_status tj_status_of(tj_arena *arena, trijet_error *error)
{
    tj_status status = error ? tj_fail(arena, "%s", trijet_error_message(error)) : TJ_OK;
    trijet_error_free(error);
    return status;
}

typedef struct {
    tj_arena scratch, *lasting;
    tj_status (*job)(tj_arena *scratch, void *argument);
    void *argument;
} call;

static tj_status make_call(void *argument)
{
    call *c = argument;
    if (c->lasting)
        c->lasting->on_exhausted = c->scratch.on_exhausted;
    return c->job(&c->scratch, c->argument);
}

trijet_error *tj_enter(tj_arena *lasting, tj_status (*job)(tj_arena *scratch, void *argument),
                       void *argument)
{
    call c = {.lasting = lasting, .job = job, .argument = argument};
    jmp_buf *outer = lasting ? lasting->on_exhausted : NULL;
    tj_status status = tj_guard(&c.scratch, make_call, &c);
    if (lasting)
        lasting->on_exhausted = outer;
    trijet_error *error = status ? tj_error("%s", status->message) : NULL;
    tj_arena_release(&c.scratch);
    return error;
}
