/* Memory, errors and containers. An arena owns everything a job allocates, so an early return
 * leaks nothing and no container needs a destructor. */
#ifndef TRIJET_BASE_H
#define TRIJET_BASE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TJ_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define TJ_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

static inline int64_t tj_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t tj_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t tj_ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

/* Zero-initialise one to start it. */
typedef struct {
    struct tj_chunk *chunks;
    struct tj_cleanup *cleanups;
    char *next, *end;
    jmp_buf *on_exhausted;
} tj_arena;

/* Zeroed memory. Never null: running out leaves through the enclosing tj_guard. */
void *tj_alloc(tj_arena *arena, size_t size) __attribute__((returns_nonnull));
#define TJ_NEW(arena, type, count) ((type *)tj_alloc(arena, sizeof(type) * (size_t)(count)))
void *tj_copy(tj_arena *arena, const void *bytes, size_t size); /* with a zero byte after it */
char *tj_format(tj_arena *arena, const char *format, ...) TJ_PRINTF(2);
char *tj_vformat(tj_arena *arena, const char *format, va_list arguments);
/* Calls cleanup(resource) when the arena is released, latest first. */
void tj_defer(tj_arena *arena, void (*cleanup)(void *), void *resource);
void tj_arena_release(tj_arena *arena);

/* TJ_OK, or a message that reads from the outside in. It lives as long as its arena. */
typedef const struct tj_failure {
    tj_arena *arena;
    const char *message;
} * tj_status;
#define TJ_OK ((tj_status)NULL)

tj_status tj_fail(tj_arena *arena, const char *format, ...) TJ_PRINTF(2)
    __attribute__((returns_nonnull));
/* Puts "context: " before a failure; TJ_OK stays TJ_OK. */
tj_status tj_wrap(tj_status cause, const char *format, ...) TJ_PRINTF(2);
/* Runs a job in the C locale, so that numbers print and parse alike everywhere, and turns the
 * arena's exhaustion into a status. */
tj_status tj_guard(tj_arena *arena, tj_status (*job)(void *), void *argument);

/* Returns a failure to the caller; TJ_TRY_IN adds what was being done. */
#define TJ_TRY(call)                  \
    do {                              \
        tj_status tj_cause_ = (call); \
        if (tj_cause_ != TJ_OK)       \
            return tj_cause_;         \
    } while (0)
#define TJ_TRY_IN(call, ...)                        \
    do {                                            \
        tj_status tj_cause_ = (call);               \
        if (tj_cause_ != TJ_OK)                     \
            return tj_wrap(tj_cause_, __VA_ARGS__); \
    } while (0)

/* A growing array. */
#define TJ_VEC(type)         \
    struct {                 \
        type *at;            \
        int count, capacity; \
    }
void *tj_grow(tj_arena *arena, void *items, int count, int *capacity, size_t item_size)
    __attribute__((returns_nonnull));
#define TJ_PUSH(arena, vec, ...)                                                            \
    do {                                                                                    \
        __typeof__(*(vec).at) tj_item_ = __VA_ARGS__;                                       \
        (vec).at = tj_grow(arena, (vec).at, (vec).count, &(vec).capacity, sizeof tj_item_); \
        (vec).at[(vec).count++] = tj_item_;                                                 \
    } while (0)

typedef TJ_VEC(const char *) tj_strings;

/* A hash table from bytes to pointers. */
typedef struct {
    struct tj_entry *entries;
    size_t count, capacity;
} tj_table;

/* The place of a key's value, null if the key is new. Valid until the next new key. */
void **tj_table_slot(tj_arena *arena, tj_table *table, const void *key, size_t size);
void *tj_table_get(const tj_table *table, const void *key, size_t size);
/* The same on every run and machine. */
uint64_t tj_hash(const void *bytes, size_t size, uint64_t seed);

/* Growing text or bytes: `tj_text text = {.arena = arena}`. */
typedef struct {
    tj_arena *arena;
    char *chars;
    size_t length, capacity;
} tj_text;

void tj_append(tj_text *text, const void *bytes, size_t size);
void tj_print(tj_text *text, const char *format, ...) TJ_PRINTF(2);
const char *tj_string(const tj_text *text);
/* A double-quoted C literal that is also safe inside a comment. The only way for a name from a
 * model to reach generated code or the text form. */
const char *tj_quoted(tj_arena *arena, const char *name);
const char *tj_join(tj_arena *arena, const tj_strings *parts, const char *separator);
/* Adds a string unless an equal one is there. */
void tj_add_unique(tj_arena *arena, tj_strings *strings, const char *string);
/* The choice that a word is most likely a misspelling of, in any case; null if none is near. */
const char *tj_nearest(const char *word, const tj_strings *choices);
/* To end a message about such a word: `; did you mean "..."?`, or nothing. */
const char *tj_suggestion(tj_arena *arena, const char *word, const tj_strings *choices);

#endif
