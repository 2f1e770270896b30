/* Building strings. */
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
