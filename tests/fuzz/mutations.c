#include "mutations.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 };

typedef struct {
    tj_bytes whole, payload;
    uint64_t key;
} field;

typedef TJ_VEC(field) fields;

static size_t below(unsigned *random, size_t limit)
{
    return (size_t)rand_r(random) % limit;
}

static int64_t awkward_number(unsigned *random)
{
    static const int64_t edges[] = {16,        17,        64,        65,        1000,
                                    1 << 16,   1 << 20,   1 << 30,   INT32_MAX, INT32_MIN,
                                    1LL << 32, 1LL << 40, 1LL << 62, INT64_MAX, INT64_MIN};
    return below(random, 3) ? (int64_t)below(random, 12) - 3
                            : edges[below(random, TJ_COUNT(edges))];
}

static bool read_varint(const uint8_t **at, const uint8_t *end, uint64_t *number)
{
    *number = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        *number |= (uint64_t)(**at & 0x7F) << shift;
        if (*(*at)++ < 0x80)
            return true;
    }
    return false;
}

static void write_varint(tj_text *out, uint64_t number)
{
    do {
        tj_append(out, &(uint8_t){(number & 0x7F) | (number > 0x7F ? 0x80 : 0)}, 1);
    } while (number >>= 7);
}

/* None if the bytes are not a message. */
static fields fields_of(tj_arena *arena, tj_bytes message)
{
    fields list = {0};
    for (const uint8_t *at = message.data, *end = at + message.size; at < end;) {
        const uint8_t *start = at;
        uint64_t key, size = 0;
        bool is_whole = read_varint(&at, end, &key) && key >= 8;
        uint64_t kind = key % 8;
        is_whole &= kind == FIXED_32 || kind == FIXED_64
                    || ((kind == VARINT || kind == DELIMITED) && read_varint(&at, end, &size));
        size = kind == DELIMITED ? size : kind == VARINT ? 0 : kind == FIXED_32 ? 4 : 8;
        if (!is_whole || size > (size_t)(end - at))
            return (fields){0};
        TJ_PUSH(arena, list, (field){{start, (size_t)(at - start) + size}, {at, size}, key});
        at += size;
    }
    return list;
}

/* Raw data gets one element changed, as an integer or as a float. */
static void mutate_elements(tj_text *out, tj_bytes data, unsigned *random)
{
    int64_t integer = awkward_number(random);
    float real = below(random, 8) ? (float)integer / 2 : __builtin_nanf("");
    size_t size = data.size % sizeof integer || !below(random, 4) ? sizeof real : sizeof integer;
    tj_append(out, data.data, data.size);
    if (data.size >= size)
        memcpy(out->chars + out->length - size * (1 + below(random, data.size / size)),
               size == sizeof real ? (void *)&real : &integer, size);
}

static void mutate_field(tj_text *out, const field *f, unsigned *random)
{
    tj_text payload = {.arena = out->arena};
    write_varint(out, f->key);
    if (f->key % 8 == VARINT) {
        write_varint(out, (uint64_t)awkward_number(random));
    } else if (f->key % 8 == DELIMITED) {
        mutate_protobuf(&payload, f->payload, random);
        write_varint(out, payload.length);
        tj_append(out, payload.chars, payload.length);
    } else {
        mutate_elements(out, f->payload, random);
    }
}

void mutate_protobuf(tj_text *out, tj_bytes message, unsigned *random)
{
    fields list = fields_of(out->arena, message);
    if (!list.count) {
        mutate_elements(out, message, random);
        return;
    }
    const field *chosen = &list.at[below(random, (size_t)list.count)],
                *other = &list.at[below(random, (size_t)list.count)];
    if (other->whole.size > 8 * chosen->whole.size) /* the graph, more often than the version */
        chosen = other;
    size_t action = below(random, 24);
    for (const field *f = list.at; f < list.at + list.count; f++) {
        if (f != chosen || action == 0)
            tj_append(out, f->whole.data, f->whole.size);
        if (f == chosen && action < 2) /* 0 adds a field, 1 replaces it, and 2 drops it */
            tj_append(out, other->whole.data, other->whole.size);
        else if (f == chosen && action > 2)
            mutate_field(out, f, random);
    }
}

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("_.%$-\"", c));
}

static tj_bytes some_word(tj_bytes text, unsigned *random, bool wants_number)
{
    const char *first = text.data, *end = first + text.size, *at = first + below(random, text.size);
    while (at < end && !(wants_number ? isdigit((unsigned char)*at) : is_in_word(*at)))
        at++;
    const char *stop = at;
    while (at > first && is_in_word(at[-1]))
        at--;
    while (stop < end && is_in_word(*stop))
        stop++;
    return (tj_bytes){at, (size_t)(stop - at)};
}

void mutate_text(tj_text *out, tj_bytes text, unsigned *random)
{
    static const char *const values[] = {"null", "[]", "{}", "\"\"", "true", "0.5", "1e300"};
    if (!text.size)
        return;
    size_t action = below(random, 4);
    tj_bytes old = some_word(text, random, action < 2), other = some_word(text, random, false);
    size_t before = (size_t)((const char *)old.data - (const char *)text.data);
    tj_append(out, text.data, before);
    if (action < 2)
        tj_print(out, "%" PRId64, awkward_number(random));
    else if (action == 2)
        tj_append(out, other.data, other.size);
    else
        tj_print(out, "%s", values[below(random, TJ_COUNT(values))]);
    tj_append(out, (const char *)old.data + old.size, text.size - before - old.size);
}
