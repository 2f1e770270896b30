/* The commands and their options: one table of each drives parsing and help. */
#include <getopt.h>
#include <string.h>

#include "base/installation.h"
#include "cli/cli.h"

#define REGISTRY " plugin set "
#define BUILD                                                                                 \
    REGISTRY                                                                                  \
    "target shape constant untie threads tune tune-seconds tuning weights cpu gpu precision " \
    "config "                                                                                 \
    "samples "                                                                                \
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
     BUILD "json html input seconds ", NULL, cli_explain},
    {"opt", "MODEL", "Print the IR after the given passes and flows.", BUILD "pass flow full ",
     NULL, cli_opt},
    {"flows", NULL, "List the registered flows, passes and operators.", REGISTRY "json ", NULL,
     cli_flows},
    {"jets", NULL, "List the registered jets, with their hashes.", REGISTRY "json ", NULL,
     cli_jets},
    {"config", NULL, "Write an hls4ml configuration for a model.", " plugin shape constant ",
     "model", cli_config, cli_config_options},
    {"convert", NULL, "Write the project that an hls4ml configuration describes.",
     REGISTRY "target shape constant untie threads cpu samples tolerance name output ", "config",
     cli_convert, cli_convert_options},
    {"build", NULL, "Run the vendor's tool on a project.", " ", "project", cli_build,
     cli_build_options},
    {"report", NULL, "Show the reports that the vendor's tool left in a project.", " json ",
     "project", cli_report, cli_report_options},
    {NULL},
};

static const cli_option_spec options[] = {
    {"input", "FILE",
     "arrays by tensor name in a .npz file, one in a .npy file, or a .dat or .csv table", "i"},
    {"output", "PATH", "where the result goes", "o"},
    {"seconds", "S", "how long to measure (default: 2, or 1 for --html)"},
    {"json", NULL, "print JSON"},
    {"pass", "PASS", "apply a pass; passes and flows run in the order given"},
    {"flow", "FLOW", "apply a flow"},
    {"full", NULL, "print large constants too, so that the text can be read back"},
    {"target", "TARGET", "the first is the default: "},
    {"shape", "NAME=1,3,224,224", "pin the sizes of an input"},
    {"constant", "NAME=1,2", "make a constant of an input"},
    {"untie", "SIZE", "let the axes that share this name differ in size"},
    {"threads", "N", "threads in one run (default: the CPUs that trijet may use)"},
    {"cpu", "SET",
     "native (the default), avx2[-vnni], avx512[-vnni|-bf16], neon[-dotprod] or generic"},
    {"gpu", "ARCH", "native (the default), sm_90a, sm_80, or a later one such as sm_89"},
    {"precision", "TYPE", "fp32, bf16, or on a GPU fp16"},
    {"tune", NULL, "choose kernels by measuring them"},
    {"tune-seconds", "S", "the time that --tune may take (default: 120)"},
    {"weights", "FILE", "the weights of a Keras model in JSON (default: the file beside it)"},
    {"tuning", "FILE", "replay the choices in a file; with --tune, also save them there"},
    {"name", "NAME", "the prefix of the generated files and C names (default: model)"},
    {"plugin", "FILE|DIR", "load a plugin, or each one in a folder"},
    {"set", "PASS.OPTION=VALUE", "set an option of a pass"},
    {"config", "FILE", "an hls4ml configuration, in YAML or JSON"},
    {"samples", "FILE", "typical inputs, to choose types by: .npz, .npy, .dat or .csv"},
    {"tolerance", "T", "the error allowed, as a fraction of the outputs' spread (default: 0.01)"},
    {"html", "FILE", "write a report as one web page"},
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

/* The command's own options, and then all the shared ones that those do not hide. */
typedef struct {
    TJ_VEC(const cli_option_spec *) specs;
    int own_count;
} option_list;

static option_list list_options(tj_arena *arena, const cli_command *command)
{
    option_list list = {0};
    for (const cli_option_spec *own = command->own; own && own->name; own++)
        TJ_PUSH(arena, list.specs, own);
    list.own_count = list.specs.count;
    for (int i = 0; i < TJ_COUNT(options); i++) {
        bool is_hidden = false;
        for (int k = 0; k < list.own_count; k++)
            is_hidden |= !strcmp(list.specs.at[k]->name, options[i].name);
        if (!is_hidden)
            TJ_PUSH(arena, list.specs, &options[i]);
    }
    return list;
}

static bool takes(const cli_call *call, const option_list *list, int option)
{
    const char *name = tj_format(call->arena, " %s ", list->specs.at[option]->name);
    return option < list->own_count || strstr(call->command->options, name);
}

static void print_overview(void)
{
    cli_print("usage: trijet COMMAND [OPTIONS]\n\n"
              "trijet compiles a neural network into low-latency code.\n\n");
    for (const cli_command *c = cli_commands; c->name; c++)
        cli_print("  %-8s %-10s %s\n", c->name, c->operand ? c->operand : "", c->summary);
    cli_print("\nMODEL is an ONNX or Keras file, an hls4ml configuration that names one, or the\n"
              "text IR in a .tj file. DIR is a built model.\n"
              "`trijet COMMAND --help` lists a command's options; `trijet --version` prints the "
              "version,\nand `trijet --library-dir` the folder of libtrijet.\n");
}

static const char *help_of(tj_arena *arena, const cli_option_spec *option)
{
    return strcmp(option->name, "target")
               ? option->help
               : tj_format(arena, "%s%s", option->help, tj_target_names(arena));
}

static void print_help(const cli_call *call, const option_list *list)
{
    tj_arena *arena = call->arena;
    const cli_command *command = call->command;
    cli_print("usage: trijet %s %s%s%s[OPTIONS]\n\n%s\n\n", command->name,
              command->operand ? command->operand : "", command->operand ? " " : "",
              command->needed ? tj_format(arena, "--%s PATH ", command->needed) : "",
              command->summary);
    for (int i = 0; i < list->specs.count; i++) {
        const cli_option_spec *o = list->specs.at[i];
        if (o->help && takes(call, list, i))
            cli_print("  %-4s %-25s %s\n", o->letters ? tj_format(arena, "-%s,", o->letters) : "",
                      tj_format(arena, "--%s %s", o->name, o->value ? o->value : ""),
                      help_of(arena, o));
    }
}

static bool has_letter(const cli_option_spec *option, int letter)
{
    return option->letters && option->letters[0] == letter && !option->letters[1];
}

static tj_status add_option(cli_call *call, const option_list *list, int code, const char *word)
{
    int i = 0;
    while (i < list->specs.count && code != FIRST_CODE + i && !has_letter(list->specs.at[i], code))
        i++;
    if (code == ':')
        return tj_fail(call->arena, "%s needs a value", word);
    if (i == list->specs.count)
        return tj_fail(call->arena, "unknown option %s",
                       optopt && optopt < FIRST_CODE ? tj_format(call->arena, "-%c", optopt)
                                                     : word);
    const char *name = list->specs.at[i]->name;
    if (!takes(call, list, i))
        return tj_fail(call->arena, "%s takes no --%s", call->command->name, name);
    if (!list->specs.at[i]->help)
        return tj_fail(call->arena, "--%s is not available in this version", name);
    if (optarg && !*optarg)
        return tj_fail(call->arena, "--%s needs a value", name);
    TJ_PUSH(call->arena, call->arguments,
            (cli_argument){name, optarg ? optarg : "1", i < list->own_count});
    return TJ_OK;
}

/* getopt knows no short form of two letters, such as hls4ml's -ba. */
static void spell_out(tj_arena *arena, const cli_option_spec *option, int count, char **words)
{
    for (int i = 0; i < count; i++)
        if (words[i][0] == '-' && !strcmp(words[i] + 1, option->letters))
            words[i] = tj_format(arena, "--%s", option->name);
}

static tj_status parse_options(cli_call *call, int count, char **words)
{
    const cli_command *command = call->command;
    option_list list = list_options(call->arena, command);
    struct option *known = TJ_NEW(call->arena, struct option, list.specs.count + 2);
    tj_text letters = {.arena = call->arena};
    known[0] = (struct option){"help", no_argument, NULL, 'h'};
    tj_print(&letters, ":h");
    for (int i = 0; i < list.specs.count; i++) {
        const cli_option_spec *o = list.specs.at[i];
        known[i + 1] = (struct option){o->name, o->value ? required_argument : no_argument, NULL,
                                       FIRST_CODE + i};
        if (o->letters && o->letters[1])
            spell_out(call->arena, o, count, words);
        else if (o->letters)
            tj_print(&letters, "%s%s", o->letters, o->value ? ":" : "");
    }
    for (int code; (code = getopt_long(count, words, tj_string(&letters), known, NULL)) != -1;) {
        if (code == 'h') {
            print_help(call, &list);
            call->command = NULL;
            return TJ_OK;
        }
        TJ_TRY(add_option(call, &list, code, words[optind - 1]));
    }
    if (command->operand && optind == count)
        return tj_fail(call->arena, "%s needs a %s", command->name, command->operand);
    call->operand = command->operand ? words[optind++] : NULL;
    if (command->needed && !cli_option(call, command->needed))
        return tj_fail(call->arena, "%s needs --%s", command->name, command->needed);
    if (optind < count)
        return tj_fail(call->arena, "unexpected argument \"%s\"", words[optind]);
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
    if (!strcmp(words[1], "--library-dir")) {
        cli_print("%s\n", tj_library_folder(call->arena));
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
