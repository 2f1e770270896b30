#include <stdio.h>

#include "cli/cli.h"

typedef struct {
    cli_call call;
    int count;
    char **words;
} invocation;

static tj_status obey(void *argument)
{
    invocation *in = argument;
    cli_call *call = &in->call;
    TJ_TRY(cli_wrong(call, cli_parse(call, in->count, in->words)));
    if (call->command) {
        TJ_TRY(cli_make_compiler(call));
        TJ_TRY(call->command->run(call));
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return tj_system_failure(call->arena, "write", "to standard output");
    return TJ_OK;
}

int main(int count, char **words)
{
    tj_arena arena = {0};
    invocation in = {{&arena}, count, words};
    tj_status status = tj_guard(&arena, obey, &in);
    int code = !status ? 0 : in.call.is_wrong ? 2 : 1;
    cli_clear_progress();
    if (status)
        cli_complain(status->message);
    tj_arena_release(&arena);
    return code;
}
