/* The arena, and the statuses that live in it. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "trijet/base.h"

/* For fuzzing, ASan is told which bytes were given out, and each allocation gets a border. */
#ifdef TJ_FUZZING
#include <sanitizer/asan_interface.h>
enum { BORDER = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
enum { BORDER = 0 };
#endif

enum { ALIGNMENT = 16, SMALLEST_CHUNK = 4096, HUGE_PAGE = 1 << 21, LARGEST_CHUNK = 1 << 25 };

struct tj_chunk {
    struct tj_chunk *next;
    size_t size;
    _Alignas(ALIGNMENT) char bytes[];
};

struct tj_cleanup {
    struct tj_cleanup *next;
    void (*run)(void *);
    void *resource;
};

static const struct tj_failure out_of_memory = {.message = "out of memory"};

static void add_chunk(tj_arena *arena, size_t needed)
{
    size_t size = arena->chunks ? 2 * arena->chunks->size : SMALLEST_CHUNK;
    size = size < LARGEST_CHUNK ? size : LARGEST_CHUNK;
    size = size > needed ? size : needed;
    struct tj_chunk *chunk =
        size < SIZE_MAX / 2 ? calloc(1, sizeof *chunk + size + ALIGNMENT + BORDER) : NULL;
    if (!chunk && arena->on_exhausted)
        longjmp(*arena->on_exhausted, 1);
    if (!chunk)
        abort();
    if (size >= 2 * (size_t)HUGE_PAGE) { /* page faults would take half the time of a large graph */
        size_t skipped = -(uintptr_t)chunk % HUGE_PAGE;
        madvise((char *)chunk + skipped, size - skipped, MADV_HUGEPAGE);
    }
    chunk->next = arena->chunks;
    chunk->size = size;
    arena->chunks = chunk;
    arena->next = chunk->bytes;
    ASAN_POISON_MEMORY_REGION(chunk->bytes, size);
    arena->end = chunk->bytes + (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

void *tj_alloc(tj_arena *arena, size_t size)
{
    if (!arena->next || arena->next > arena->end || size > (size_t)(arena->end - arena->next))
        add_chunk(arena, size);
    void *memory = arena->next;
    arena->next += (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + BORDER;
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    return memory;
}

void *tj_copy(tj_arena *arena, const void *bytes, size_t size)
{
    void *copy = tj_alloc(arena, size + 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

char *tj_vformat(tj_arena *arena, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = tj_alloc(arena, size);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *tj_format(tj_arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = tj_vformat(arena, format, arguments);
    va_end(arguments);
    return text;
}

void tj_defer(tj_arena *arena, void (*cleanup)(void *), void *resource)
{
    struct tj_cleanup *entry = TJ_NEW(arena, struct tj_cleanup, 1);
    *entry = (struct tj_cleanup){arena->cleanups, cleanup, resource};
    arena->cleanups = entry;
}

void tj_arena_release(tj_arena *arena)
{
    for (struct tj_cleanup *entry = arena->cleanups; entry; entry = entry->next)
        entry->run(entry->resource);
    for (struct tj_chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    *arena = (tj_arena){.on_exhausted = arena->on_exhausted};
}

tj_status tj_fail(tj_arena *arena, const char *format, ...)
{
    struct tj_failure *failure = TJ_NEW(arena, struct tj_failure, 1);
    va_list arguments;
    va_start(arguments, format);
    *failure = (struct tj_failure){arena, tj_vformat(arena, format, arguments)};
    va_end(arguments);
    return failure;
}

tj_status tj_wrap(tj_status cause, const char *format, ...)
{
    if (cause == TJ_OK || cause == &out_of_memory)
        return cause;
    va_list arguments;
    va_start(arguments, format);
    const char *context = tj_vformat(cause->arena, format, arguments);
    va_end(arguments);
    return tj_fail(cause->arena, "%s: %s", context, cause->message);
}

tj_status tj_guard(tj_arena *arena, tj_status (*job)(void *), void *argument)
{
    jmp_buf exhausted;
    jmp_buf *volatile outer = arena->on_exhausted;
    volatile tj_status status = &out_of_memory;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), users = uselocale(plain);
    arena->on_exhausted = &exhausted;
    if (setjmp(exhausted) == 0)
        status = job(argument);
    arena->on_exhausted = outer;
    uselocale(users);
    if (plain)
        freelocale(plain);
    return status;
}
