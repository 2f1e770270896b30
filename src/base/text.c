/* Building strings. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "trijet/base.h"

static void reserve(tj_text *text, size_t extra)
{
    if (text->length + extra < text->capacity)
        return;
    text->capacity = 2 * (text->length + extra) + 32;
    char *chars = tj_alloc(text->arena, text->capacity);
    text->chars = text->length ? memcpy(chars, text->chars, text->length) : chars;
}

void tj_append(tj_text *text, const void *bytes, size_t size)
{
    reserve(text, size);
    if (size)
        memcpy(text->chars + text->length, bytes, size);
    text->length += size;
    text->chars[text->length] = '\0';
}

void tj_print(tj_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    reserve(text, size);
    va_start(arguments, format);
    vsnprintf(text->chars + text->length, size + 1, format, arguments);
    va_end(arguments);
    text->length += size;
}

const char *tj_string(const tj_text *text)
{
    return text->length ? text->chars : "";
}

const char *tj_quoted(tj_arena *arena, const char *name)
{
    tj_text text = {.arena = arena};
    tj_append(&text, "\"", 1);
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        /* '?' could start a trigraph, and '*' could open or close a comment. */
        if (*c < ' ' || *c > '~' || strchr("\"\\?*", *c))
            tj_print(&text, "\\%03o", *c);
        else
            tj_append(&text, c, 1);
    }
    tj_append(&text, "\"", 1);
    return text.chars;
}

const char *tj_join(tj_arena *arena, const tj_strings *parts, const char *separator)
{
    tj_text text = {.arena = arena};
    for (int i = 0; i < parts->count; i++)
        tj_print(&text, "%s%s", i ? separator : "", parts->at[i]);
    return tj_string(&text);
}

void tj_add_unique(tj_arena *arena, tj_strings *strings, const char *string)
{
    for (int i = 0; i < strings->count; i++)
        if (!strcmp(strings->at[i], string))
            return;
    TJ_PUSH(arena, *strings, string);
}

enum { LONGEST_COMPARED = 128 };

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The fewest letters to add, drop, change or swap with a neighbour. */
static int64_t edit_distance(const char *a, const char *b)
{
    int rows = (int)strnlen(a, LONGEST_COMPARED), columns = (int)strnlen(b, LONGEST_COMPARED);
    int64_t costs[3][LONGEST_COMPARED + 1] = {{0}};
    for (int i = 0; i <= rows; i++) {
        int64_t *row = costs[i % 3];
        const int64_t *above = costs[(i + 2) % 3], *earlier = costs[(i + 1) % 3];
        for (int j = 0; j <= columns; j++) {
            row[j] = !i || !j ? i + j
                              : tj_min(tj_min(above[j], row[j - 1]) + 1,
                                       above[j - 1] + !alike(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                row[j] = tj_min(row[j], earlier[j - 2] + 1);
        }
    }
    return costs[rows % 3][columns];
}

const char *tj_nearest(const char *word, const tj_strings *choices)
{
    const char *nearest = NULL;
    int64_t least = ((int64_t)strlen(word) + 2) / 3 + 1;
    for (int i = 0; i < choices->count; i++) {
        int64_t distance = edit_distance(word, choices->at[i]);
        if (distance < least)
            nearest = choices->at[i], least = distance;
    }
    return nearest;
}

const char *tj_suggestion(tj_arena *arena, const char *word, const tj_strings *choices)
{
    const char *nearest = tj_nearest(word, choices);
    return nearest ? tj_format(arena, "; did you mean \"%s\"?", nearest) : "";
}
