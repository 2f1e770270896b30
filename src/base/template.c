#include "base/template.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

extern const char *const tj_embedded_files[]; /* path, contents, path, ..., null */

const char *tj_embedded(const char *path)
{
    const char *const *file = tj_embedded_files;
    while (*file && strcmp(*file, path) != 0)
        file += 2;
    assert(*file);
    return file[1];
}

void tj_append_indented(tj_text *text, const char *lines, int indent)
{
    while (*lines) {
        int length = (int)strcspn(lines, "\n");
        tj_print(text, "%*s%.*s\n", length ? indent : 0, "", length, lines);
        lines += length + (lines[length] == '\n');
    }
}

static void fill(tj_text *text, const tj_hole *hole, int indent)
{
    if (!hole->code) {
        tj_print(text, "%" PRId64, hole->number);
        return;
    }
    for (const char *line = hole->code; *line;) {
        size_t length = strcspn(line, "\n");
        tj_append(text, line, length);
        line += length + (line[length] == '\n');
        if (*line)
            tj_print(text, "\n%*s", *line == '\n' ? 0 : indent, "");
    }
}

const char *tj_render(tj_arena *arena, const char *path, const tj_hole *holes, int count)
{
    const char *source = tj_embedded(path), *rest = source;
    tj_text text = {.arena = arena};
    uint64_t used = 0;
    for (const char *open; (open = strstr(rest, "${"));) {
        size_t length = strcspn(open + 2, "}");
        int i = 0;
        while (i < count
               && (strncmp(holes[i].name, open + 2, length) != 0 || holes[i].name[length]))
            i++;
        assert(i < count);
        used |= UINT64_C(1) << i;
        const char *line = open;
        while (line > source && line[-1] != '\n')
            line--;
        tj_append(&text, rest, (size_t)(open - rest));
        fill(&text, &holes[i], (int)strspn(line, " "));
        rest = open + 3 + length;
    }
    assert(__builtin_popcountll(used) == count);
    tj_append(&text, rest, strlen(rest));
    return tj_string(&text);
}
