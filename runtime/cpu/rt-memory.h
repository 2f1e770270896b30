/* A workspace's memory, which comes from the system or from a block that the caller gave. */
#ifndef TRIJET_RT_MEMORY_H
#define TRIJET_RT_MEMORY_H

#include <stddef.h>
#include <string.h>

#include "rt-call.h"

#if RT_HAS_SYSTEM
#include <stdlib.h>
#include <sys/mman.h>
#endif

enum { RT_LINE = 64 };
#define RT_HUGE_PAGE ((size_t)1 << 21)

/* The caller's block. It is handed out from the start on, and taken back only as a whole. */
typedef struct {
    char *start, *next, *end;
} rt_store;

typedef struct {
    char *bytes;
    size_t size;
    rt_store *store; /* or null for the system's memory */
} rt_memory;

static inline int64_t rt_aligned(int64_t bytes)
{
    return (rt_max(bytes, 0) + RT_LINE - 1) / RT_LINE * RT_LINE;
}

#if RT_HAS_SYSTEM
static inline int rt_is_large(size_t size)
{
    return size >= RT_HUGE_PAGE / 4;
}

/* Huge pages spare the TLB, and spread evenly over physically indexed caches. */
static inline char *rt_map_huge(size_t size)
{
    char *area =
        mmap(NULL, size + RT_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)area % RT_HUGE_PAGE;
    if (lead)
        munmap(area, lead);
    munmap(area + lead + size, RT_HUGE_PAGE - lead);
#ifdef MADV_HUGEPAGE
    madvise(area + lead, size, MADV_HUGEPAGE);
#endif
    return area + lead;
}
#endif

static inline void rt_free(rt_memory *memory)
{
#if RT_HAS_SYSTEM
    if (!memory->store && rt_is_large(memory->size))
        munmap(memory->bytes, memory->size);
    else if (!memory->store)
        free(memory->bytes);
#endif
    memory->bytes = NULL;
    memory->size = 0;
}

/* Makes room for so many bytes, forgetting the contents. Returns whether there was. */
static inline int rt_reserve(rt_memory *memory, int64_t bytes)
{
    if (memory->bytes && (uint64_t)bytes <= memory->size)
        return 1;
    rt_free(memory);
    if ((uint64_t)bytes > SIZE_MAX / 2)
        return 0;
    size_t size = (size_t)rt_aligned(bytes + 1);
    rt_store *store = memory->store;
    if (store && size <= (size_t)(store->end - store->next)) {
        memory->bytes = store->next;
        store->next += size;
    }
#if RT_HAS_SYSTEM
    if (!store) {
        size = rt_is_large(size) ? (size + RT_HUGE_PAGE - 1) / RT_HUGE_PAGE * RT_HUGE_PAGE : size;
        memory->bytes = rt_is_large(size) ? rt_map_huge(size) : aligned_alloc(RT_LINE, size);
    }
#endif
    memory->size = memory->bytes ? size : 0;
    return memory->bytes != NULL;
}

/* The same for a late buffer, with some to spare. Its bytes are the product of the factors. */
static inline int rt_make_room(rt_memory *memory, const int64_t *factors, size_t count)
{
    double size = 1;
    for (size_t i = 0; i < count; i++)
        size *= (double)rt_max(factors[i], 0);
    if (memory->bytes && size <= (double)memory->size)
        return 1;
    return size <= 0x1p40 && rt_reserve(memory, (int64_t)(size * 1.25));
}
#define RT_MAKE_ROOM(memory, ...)                        \
    rt_make_room(memory, (const int64_t[]){__VA_ARGS__}, \
                 sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* The same for some rows, keeping the contents. */
static inline int rt_extend(rt_memory *memory, int64_t rows, int64_t row_bytes)
{
    rt_memory larger = {NULL, 0, memory->store};
    if ((double)rows * (double)row_bytes <= (double)memory->size)
        return 1;
    if (!RT_MAKE_ROOM(&larger, 2, rows, row_bytes))
        return 0;
    memcpy(larger.bytes, memory->bytes, memory->size);
    rt_free(memory);
    *memory = larger;
    return 1;
}

#endif
