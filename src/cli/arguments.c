/* The commands and their options: one table of each drives parsing and help. */
#include <getopt.h>
#include <string.h>

#include "cli/cli.h"

#define REGISTRY " plugin set "
#define BUILD                                                                              \
    REGISTRY "target shape threads tune tune-seconds tuning cpu precision config samples " \
             "tolerance name "

const cli_command cli_commands[] = {
    {"compile", "MODEL", "Write the built model into a folder.", BUILD "output ", "output",
     cli_compile},
    {"run", "MODEL|DIR", "Run a model on arrays from a file.", BUILD "input output ", "output",
     cli_run},
    {"bench", "MODEL|DIR", "Measure latency percentiles, and the time in each kernel.",
     BUILD "input seconds json ", NULL, cli_bench},
    {"check", "MODEL", "Compare with the interpreter, and name the first layer that differs.",
     BUILD "input ", NULL, cli_check},
    {"explain", "MODEL|DIR", "Show the passes applied, and the kernels, types and costs.",
     BUILD "json html ", NULL, cli_explain},
    {"opt", "MODEL", "Print the IR after the given passes and flows.", BUILD "pass flow full ",
     NULL, cli_opt},
    {"flows", NULL, "List the registered flows, passes and operators.", REGISTRY "json ", NULL,
     cli_flows},
    {"jets", NULL, "List the registered jets, with their hashes.", REGISTRY "json ", NULL,
     cli_jets},
    {NULL},
};

static const struct {
    const char *name, *value; /* a flag has no value */
    const char *help;         /* null while it is refused as not implemented */
    char letter;
} options[] = {
    {"input", "FILE", "arrays by tensor name in a .npz file, or one in a .npy file", 'i'},
    {"output", "PATH", "where the result goes", 'o'},
    {"seconds", "S", "how long to measure (default 2)"},
    {"json", NULL, "print JSON"},
    {"pass", "PASS", "apply a pass; passes and flows run in the order given"},
    {"flow", "FLOW", "apply a flow"},
    {"full", NULL, "print large constants too, so that the text can be read back"},
    {"target", "TARGET", "cpu (the default)"},
    {"shape", "NAME=1,3,224,224", "pin the sizes of an input"},
    {"threads", "N", "threads in one run (default: the CPUs that trijet may use)"},
    {"cpu", "SET", "native (the default), avx2, avx512, neon or generic"},
    {"precision", "TYPE", "fp32"},
    {"tune", NULL, "choose kernels by measuring them"},
    {"tune-seconds", "S", "the time that --tune may take (default: 120)"},
    {"tuning", "FILE", "replay the choices in a file; with --tune, also save them there"},
    {"name", "NAME", "the prefix of the generated files and C names (default: model)"},
    {"plugin", "FILE|DIR", "load a plugin, or each one in a folder"},
    {"set", "PASS.OPTION=VALUE", "set an option of a pass"},
    {"config", "FILE", "an hls4ml configuration, in YAML or JSON"},
    {"samples", "FILE", "typical inputs, to choose types by: .npz, .npy, .dat or .csv"},
    {"tolerance", "T", "the error allowed, as a fraction of the outputs' spread (default: 0.01)"},
    {"html", "FILE"},
};

enum { FIRST_CODE = 256 };

const char *cli_option(const cli_call *call, const char *name)
{
    for (int i = call->arguments.count - 1; i >= 0; i--)
        if (!strcmp(call->arguments.at[i].option, name))
            return call->arguments.at[i].value;
    return NULL;
}

tj_status cli_wrong(cli_call *call, tj_status failure)
{
    call->is_wrong = failure != TJ_OK;
    return failure;
}

static bool takes(tj_arena *arena, const cli_command *command, int option)
{
    return strstr(command->options, tj_format(arena, " %s ", options[option].name));
}

static void print_overview(void)
{
    cli_print("usage: trijet COMMAND [OPTIONS]\n\n"
              "trijet compiles a neural network into low-latency code.\n\n");
    for (const cli_command *c = cli_commands; c->name; c++)
        cli_print("  %-8s %-10s %s\n", c->name, c->operand ? c->operand : "", c->summary);
    cli_print("\nMODEL is an ONNX file, or the text IR in a .tj file. DIR is a built model.\n"
              "`trijet COMMAND --help` lists a command's options; `trijet --version` prints the "
              "version.\n");
}

static void print_help(tj_arena *arena, const cli_command *command)
{
    cli_print("usage: trijet %s %s%s%s[OPTIONS]\n\n%s\n\n", command->name,
              command->operand ? command->operand : "", command->operand ? " " : "",
              command->needed ? tj_format(arena, "--%s PATH ", command->needed) : "",
              command->summary);
    for (int i = 0; i < TJ_COUNT(options); i++)
        if (options[i].help && takes(arena, command, i))
            cli_print("  %-3s %-25s %s\n",
                      options[i].letter ? tj_format(arena, "-%c,", options[i].letter) : "",
                      tj_format(arena, "--%s %s", options[i].name,
                                options[i].value ? options[i].value : ""),
                      options[i].help);
}

static tj_status add_option(cli_call *call, int code, const char *word)
{
    int i = 0;
    while (i < TJ_COUNT(options) && code != FIRST_CODE + i && code != options[i].letter)
        i++;
    if (code == ':')
        return tj_fail(call->arena, "%s needs a value", word);
    if (i == TJ_COUNT(options))
        return tj_fail(call->arena, "unknown option %s",
                       optopt && optopt < FIRST_CODE ? tj_format(call->arena, "-%c", optopt)
                                                     : word);
    if (!takes(call->arena, call->command, i))
        return tj_fail(call->arena, "%s takes no --%s", call->command->name, options[i].name);
    if (!options[i].help)
        return tj_fail(call->arena, "--%s is not available in this version", options[i].name);
    if (optarg && !*optarg)
        return tj_fail(call->arena, "--%s needs a value", options[i].name);
    TJ_PUSH(call->arena, call->arguments, (cli_argument){options[i].name, optarg ? optarg : "1"});
    return TJ_OK;
}

static tj_status parse_options(cli_call *call, int count, char **words)
{
    const cli_command *command = call->command;
    struct option known[TJ_COUNT(options) + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; i < TJ_COUNT(options); i++)
        known[i + 1] =
            (struct option){options[i].name, options[i].value ? required_argument : no_argument,
                            NULL, FIRST_CODE + i};
    for (int code; (code = getopt_long(count, words, ":hi:o:", known, NULL)) != -1;) {
        if (code == 'h') {
            print_help(call->arena, command);
            call->command = NULL;
            return TJ_OK;
        }
        TJ_TRY(add_option(call, code, words[optind - 1]));
    }
    if (command->operand && optind == count)
        return tj_fail(call->arena, "%s needs a %s", command->name, command->operand);
    call->operand = command->operand ? words[optind++] : NULL;
    if (optind < count)
        return tj_fail(call->arena, "unexpected argument \"%s\"", words[optind]);
    if (command->needed && !cli_option(call, command->needed))
        return tj_fail(call->arena, "%s needs --%s", command->name, command->needed);
    return TJ_OK;
}

tj_status cli_parse(cli_call *call, int count, char **words)
{
    if (count < 2)
        return tj_fail(call->arena, "no command was given; see trijet --help");
    if (!strcmp(words[1], "--help") || !strcmp(words[1], "-h")) {
        print_overview();
        return TJ_OK;
    }
    if (!strcmp(words[1], "--version")) {
        cli_print("trijet " TRIJET_VERSION "\n");
        return TJ_OK;
    }
    for (call->command = cli_commands; call->command->name; call->command++) {
        if (strcmp(call->command->name, words[1]) != 0)
            continue;
        const char *name = call->command->name;
        tj_status status = parse_options(call, count - 1, words + 1);
        return status ? tj_fail(call->arena, "%s; see trijet %s --help", status->message, name)
                      : TJ_OK;
    }
    return tj_fail(call->arena, "unknown command \"%s\"; see trijet --help", words[1]);
}
