/* Text for people: safe printing, tables and the progress bar. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

enum { BAR_WIDTH = 30 };

static bool bar_is_drawn;

void cli_clear_progress(void)
{
    if (bar_is_drawn)
        fputs("\r\033[K", stderr);
    bar_is_drawn = false;
}

/* Control characters are spelled as JSON spells them, so JSON stays valid. */
static void put_safely(FILE *stream, const char *text)
{
    cli_clear_progress();
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool upper_control = *c == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0; /* in UTF-8 */
        c += upper_control;
        if (upper_control || (*c < ' ' && *c != '\n') || *c == 0x7f)
            fprintf(stream, "\\u%04x", *c);
        else
            putc(*c, stream);
    }
}

void cli_print(const char *format, ...)
{
    tj_arena arena = {0};
    va_list arguments;
    va_start(arguments, format);
    put_safely(stdout, tj_vformat(&arena, format, arguments));
    va_end(arguments);
    tj_arena_release(&arena);
}

void cli_print_json(const json_t *value)
{
    char *text = json_dumps(value, JSON_INDENT(2));
    cli_print("%s\n", text ? text : "null");
    free(text);
}

void cli_complain(const char *message)
{
    fflush(stdout);
    put_safely(stderr, "trijet: ");
    put_safely(stderr, message);
    put_safely(stderr, "\n");
}

static void warn(void *context, const char *message)
{
    (void)context;
    cli_complain(message);
}

static void draw_progress(void *context, const char *stage, int done, int total)
{
    (void)context;
    char bar[BAR_WIDTH + 1] = "";
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i * total < done * BAR_WIDTH ? '#' : '-';
    if (total > 1)
        fprintf(stderr, "\r%-10s [%s] %d/%d\033[K", stage, bar, done, total);
    else
        fprintf(stderr, "\r%s\033[K", stage);
    bar_is_drawn = true;
}

void cli_listen(trijet_compiler *compiler)
{
    trijet_on_warning(compiler, warn, NULL);
    if (isatty(STDERR_FILENO))
        trijet_on_progress(compiler, draw_progress, NULL);
}

cli_table cli_table_new(tj_arena *arena, const char *const *headings)
{
    cli_table table = {arena};
    for (; headings[table.columns]; table.columns++)
        TJ_PUSH(arena, table.cells, headings[table.columns]);
    return table;
}

void cli_cell(cli_table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = tj_vformat(table->arena, format, arguments);
    va_end(arguments);
    for (char *line_break = text; (line_break = strchr(line_break, '\n'));)
        *line_break = ' ';
    TJ_PUSH(table->arena, table->cells, text);
}

void cli_print_table(const cli_table *table)
{
    const char *const *cells = table->cells.at;
    int *widths = TJ_NEW(table->arena, int, table->columns);
    for (int i = 0; i < table->cells.count; i++)
        widths[i % table->columns] =
            (int)tj_max(widths[i % table->columns], (int64_t)strlen(cells[i]));
    for (int i = 0; i < table->cells.count; i++) {
        int column = i % table->columns;
        bool to_right = cells[column][0] == '>', last = column == table->columns - 1;
        int width = to_right ? widths[column] : last ? 0 : -widths[column];
        cli_print("%*s%s", width, cells[i] + (to_right && i == column), last ? "\n" : "  ");
    }
}

const char *cli_list(tj_arena *arena, const json_t *names, size_t most)
{
    tj_strings parts = {0};
    size_t count = json_array_size(names);
    for (size_t i = 0; i < count && i < most; i++)
        if (json_is_string(json_array_get(names, i)))
            TJ_PUSH(arena, parts, json_string_value(json_array_get(names, i)));
    if (count > most)
        TJ_PUSH(arena, parts, tj_format(arena, "and %zu more", count - most));
    return tj_join(arena, &parts, ", ");
}
