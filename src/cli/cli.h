/* The `trijet` command. docs/cli.md is its manual. */
#ifndef TJ_CLI_CLI_H
#define TJ_CLI_CLI_H

#include "driver/pipeline.h"

typedef struct {
    const char *option; /* its long name */
    const char *value;  /* "1" for a flag */
    bool is_own;        /* it is one of the command's own options */
} cli_argument;

typedef struct {
    const char *name, *value; /* a flag has no value */
    const char *help;         /* null while it is refused as not implemented */
    const char *letters;      /* its short form, or null */
} cli_option_spec;

typedef struct cli_call cli_call;

typedef struct {
    const char *name, *operand, *summary;
    const char *options; /* their long names, each between spaces */
    const char *needed;  /* one of them that must be given, or null */
    tj_status (*run)(cli_call *call);
    const cli_option_spec *own; /* null, or options that no other has, ending in one with no name */
} cli_command;

struct cli_call {
    tj_arena *arena;
    const cli_command *command;
    const char *operand;
    TJ_VEC(cli_argument) arguments; /* in the order given */
    trijet_compiler *compiler;
    bool is_wrong; /* the failure lies in the call itself, not in a file */
};

/* arguments.c */

extern const cli_command cli_commands[]; /* ending in one with no name */
/* Leaves `command` null if the call asked for help or the version, which it prints. */
tj_status cli_parse(cli_call *call, int count, char **words);
/* The value that an option was given last, or null. */
const char *cli_option(const cli_call *call, const char *name);
/* Marks a failure as one of the call. */
tj_status cli_wrong(cli_call *call, tj_status failure);

/* setup.c */

tj_status cli_make_compiler(cli_call *call);
/* Both take a model's file or a built folder, and leave the result to the arena. */
tj_status cli_open_model(cli_call *call, trijet_model **model);
tj_status cli_open_folder(cli_call *call, tj_folder *folder);
/* The value of --seconds, which may be 0 only if `allows_zero`. */
tj_status cli_seconds(cli_call *call, bool allows_zero, double *seconds);

/* hardware.c */

extern const cli_option_spec cli_config_options[], cli_convert_options[], cli_build_options[],
    cli_report_options[];
/* Takes the configuration, and as the operand the model that it names. */
tj_status cli_use_configuration(cli_call *call, const char *path);
void cli_print_layers(tj_arena *arena, const json_t *layers);

/* terminal.c. All output goes through it, so no control character of a model's is written raw. */

void cli_print(const char *format, ...) TJ_PRINTF(1);
void cli_print_json(const json_t *value);
void cli_complain(const char *message);
/* Has the compiler's warnings printed and, on a terminal, its progress drawn. */
void cli_listen(trijet_compiler *compiler);
void cli_clear_progress(void);

/* Cells are added row by row. A heading that starts with '>' is set to the right, with its column.
 */
typedef struct {
    tj_arena *arena;
    int columns;
    tj_strings cells;
} cli_table;

cli_table cli_table_new(tj_arena *arena, const char *const *headings);
void cli_cell(cli_table *table, const char *format, ...) TJ_PRINTF(2);
void cli_print_table(const cli_table *table);
/* The strings of a JSON array; more than `most` end in a count of the rest. */
const char *cli_list(tj_arena *arena, const json_t *names, size_t most);

/* The commands. */

tj_status cli_compile(cli_call *call), cli_run(cli_call *call), cli_bench(cli_call *call),
    cli_check(cli_call *call), cli_explain(cli_call *call), cli_opt(cli_call *call),
    cli_flows(cli_call *call), cli_jets(cli_call *call), cli_config(cli_call *call),
    cli_convert(cli_call *call), cli_build(cli_call *call), cli_report(cli_call *call);

#endif
