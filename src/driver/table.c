/* Tables of numbers in text. Fields are parted by spaces, tabs or commas; or by semicolons, and
 * then a comma is a decimal point. Lines with no number may come first, as a header. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "driver/samples.h"

#define BLANKS " \t\""
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    double *numbers;
    int64_t count, columns;
    const char *separator;
} table;

/* Adds a line's numbers, and returns its first field that is none, or null. */
static const char *read_fields(table *t, char *line)
{
    const char *wrong = NULL;
    size_t length = strlen(line);
    while (length && (strchr(BLANKS, line[length - 1]) || line[length - 1] == *t->separator))
        line[--length] = '\0';
    for (char *cell; length && (cell = strsep(&line, t->separator));) {
        char *rest, *field = strtok_r(cell, BLANKS, &rest);
        wrong = wrong || field ? wrong : "";
        for (char *end; field; field = strtok_r(NULL, BLANKS, &rest)) {
            if (strchr(field, ','))
                *strchr(field, ',') = '.';
            t->numbers[t->count] = strtod(field, &end);
            bool is_number = !*end && isfinite(t->numbers[t->count]);
            t->count += !*end; /* so a line of NaNs is no header */
            wrong = wrong || is_number ? wrong : field;
        }
    }
    return wrong;
}

/* pandas heads its columns 0, 1, 2, ... */
static bool counts_columns(const table *t)
{
    for (int64_t i = 0; i < t->count; i++)
        if (t->numbers[i] != (double)i)
            return false;
    return t->count > 2;
}

static tj_status read_line(tj_arena *arena, table *t, char *line)
{
    int64_t before = t->count;
    char *comment = strchr(line, '#');
    if (comment && strchr("# \t", comment[1])) /* a spreadsheet's #N/A is none */
        *comment = '\0';
    bool may_count = !before && strchr(line, *t->separator) && !strchr(line, '.');
    const char *wrong = read_fields(t, line);
    if (t->count == before && (!wrong || !before))
        return TJ_OK;
    if (wrong)
        return *wrong ? tj_fail(arena, "\"%.40s\" is not a number", wrong)
                      : tj_fail(arena, "a field is empty");
    if (may_count && counts_columns(t))
        return tj_fail(arena, "0, 1, 2, ... may be a header or a sample: remove it, or write 0.0");
    t->columns = before ? t->columns : t->count;
    if (t->count - before != t->columns)
        return tj_fail(arena, "it has %lld numbers, and the lines before it have %lld",
                       (long long)(t->count - before), (long long)t->columns);
    return TJ_OK;
}

tj_status tj_table_parse(tj_arena *arena, tj_bytes file, tj_tensor *tensor)
{
    char *text = tj_copy(arena, file.data, file.size);
    if (strlen(text) != file.size)
        return tj_fail(arena, "it has zero bytes, so it is not UTF-8 text");
    text += strncmp(text, BYTE_ORDER_MARK, 3) ? 0 : 3;
    table t = {TJ_NEW(arena, double, file.size / 2 + 2), .separator = ","};
    for (int64_t number = 1; *text; number++) {
        char *line = text, *end = line + strcspn(line, "\r\n");
        text = end + (*end != '\0') + (*end == '\r' && end[1] == '\n');
        *end = '\0';
        if (!t.count)
            t.separator = strchr(line, ';') ? ";" : ",";
        TJ_TRY_IN(read_line(arena, &t, line), "line %lld", (long long)number);
    }
    if (!t.count || !t.columns)
        return tj_fail(arena, "it holds no numbers");
    tj_blob *blob = TJ_NEW(arena, tj_blob, 1);
    *blob = (tj_blob){1, (size_t)t.count * sizeof(double), t.numbers};
    *tensor = (tj_tensor){TJ_ELEM(TJ_F64), 2, {t.count / t.columns, t.columns}, blob};
    return TJ_OK;
}
