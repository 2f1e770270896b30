/* Growing arrays and hash tables. */
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "trijet/base.h"

struct tj_entry {
    const void *key;
    size_t size;
    uint64_t hash;
    void *value;
};

void *tj_grow(tj_arena *arena, void *items, int count, int *capacity, size_t item_size)
{
    if (count < *capacity)
        return items;
    *capacity = count ? 2 * count : 4;
    void *larger = tj_alloc(arena, (size_t)*capacity * item_size);
    return count ? memcpy(larger, items, (size_t)count * item_size) : larger;
}

uint64_t tj_hash(const void *bytes, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

static struct tj_entry *probe(const tj_table *table, const void *key, size_t size, uint64_t hash)
{
    for (size_t at = hash;; at++) {
        struct tj_entry *entry = &table->entries[at & (table->capacity - 1)];
        if (!entry->key
            || (entry->hash == hash && entry->size == size && !memcmp(entry->key, key, size)))
            return entry;
    }
}

static void enlarge(tj_arena *arena, tj_table *table)
{
    tj_table larger = {.count = table->count,
                       .capacity = table->capacity ? 2 * table->capacity : 8};
    larger.entries = TJ_NEW(arena, struct tj_entry, larger.capacity);
    for (size_t i = 0; i < table->capacity; i++) {
        const struct tj_entry *entry = &table->entries[i];
        if (entry->key)
            *probe(&larger, entry->key, entry->size, entry->hash) = *entry;
    }
    *table = larger;
}

void **tj_table_slot(tj_arena *arena, tj_table *table, const void *key, size_t size)
{
    if (2 * table->count >= table->capacity)
        enlarge(arena, table);
    uint64_t hash = tj_hash(key, size, 0);
    struct tj_entry *entry = probe(table, key, size, hash);
    if (!entry->key) {
        *entry = (struct tj_entry){.key = tj_copy(arena, key, size), .size = size, .hash = hash};
        table->count++;
    }
    return &entry->value;
}

void *tj_table_get(const tj_table *table, const void *key, size_t size)
{
    return table->count ? probe(table, key, size, tj_hash(key, size, 0))->value : NULL;
}
