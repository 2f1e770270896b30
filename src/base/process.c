#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"

enum { KEPT_OUTPUT = 2000 };

typedef struct {
    pid_t id; /* 0 while the place is free */
    int pipe;
    const char *program;
    char output[KEPT_OUTPUT];
    int length;
} child;

void tj_report(const tj_progress *progress, const char *stage, int done, int total)
{
    if (progress && progress->report)
        progress->report(progress->context, stage, done, total);
}

int tj_cpu_count(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
    return (int)tj_max(1, sysconf(_SC_NPROCESSORS_ONLN));
}

/* Links stay unresolved, because some programs act on the name that they are called by. */
static const char *as_program(tj_arena *arena, const char *path)
{
    char here[4096];
    if (access(path, X_OK) != 0 || tj_is_folder(path))
        return NULL;
    return *path != '/' && getcwd(here, sizeof here) ? tj_path(arena, here, path) : path;
}

const char *tj_find_program(tj_arena *arena, const char *name)
{
    if (strchr(name, '/'))
        return as_program(arena, name);
    const char *folders = getenv("PATH"), *found = NULL;
    for (folders = folders ? folders : "/bin:/usr/bin"; *folders && !found;) {
        int length = (int)strcspn(folders, ":");
        if (length)
            found = as_program(arena, tj_format(arena, "%.*s/%s", length, folders, name));
        folders += length + (folders[length] == ':');
    }
    return found;
}

static int spawn(const char *folder, const tj_strings *command, int output, pid_t *id)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    int error = posix_spawn_file_actions_addchdir_np(&actions, folder);
    if (!error)
        error = posix_spawn(id, command->at[0], &actions, NULL, (char **)command->at, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static tj_status start(tj_arena *arena, const char *folder, const tj_strings *command, child *c)
{
    int ends[2];
    pid_t id = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return tj_system_failure(arena, "run", command->at[0]);
    int error = spawn(folder, command, ends[1], &id);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        errno = error;
        return tj_system_failure(arena, "run", command->at[0]);
    }
    *c = (child){.id = id, .pipe = ends[0], .program = command->at[0]};
    return TJ_OK;
}

/* Takes what a child has printed. False once it has closed its output. */
static bool listen_to(child *c)
{
    char text[4096];
    ssize_t count = read(c->pipe, text, sizeof text);
    if (count <= 0)
        return count < 0 && errno == EINTR;
    count = tj_min(count, KEPT_OUTPUT - c->length);
    memcpy(c->output + c->length, text, (size_t)count);
    c->length += (int)count;
    return true;
}

static tj_status finish(tj_arena *arena, child *c)
{
    int result = 0; /* stays so in a program that ignores SIGCHLD, where files tell the rest */
    close(c->pipe);
    while (waitpid(c->id, &result, 0) < 0 && errno == EINTR)
        continue;
    c->id = 0;
    if (WIFSIGNALED(result))
        return tj_fail(arena, "%s was stopped: %s", c->program, strsignal(WTERMSIG(result)));
    while (c->length && c->output[c->length - 1] == '\n')
        c->length--;
    return result ? tj_fail(arena, "%s exited with status %d%s%.*s", c->program,
                            WEXITSTATUS(result), c->length ? ":\n" : "", c->length, c->output)
                  : TJ_OK;
}

tj_status tj_run_commands(tj_arena *arena, const char *folder, const tj_strings *commands,
                          int count, const tj_progress *progress, const char *stage)
{
    int width = (int)tj_min(count, tj_cpu_count()), started = 0, done = 0;
    child *children = TJ_NEW(arena, child, width);
    struct pollfd *pipes = TJ_NEW(arena, struct pollfd, width);
    tj_status status = TJ_OK;
    tj_report(progress, stage, 0, count);
    for (;;) {
        for (int i = 0; i < width; i++) {
            if (!children[i].id && started < count && !status) {
                status = start(arena, folder, &commands[started], &children[i]);
                started += !status;
            }
            pipes[i] = (struct pollfd){children[i].id ? children[i].pipe : -1, POLLIN};
        }
        if (done == started)
            return status;
        poll(pipes, (nfds_t)width, -1);
        for (int i = 0; i < width; i++) {
            if (!pipes[i].revents || listen_to(&children[i]))
                continue;
            tj_status result = finish(arena, &children[i]);
            status = status ? status : result;
            tj_report(progress, stage, ++done, count);
        }
    }
}

tj_status tj_run_command(tj_arena *arena, const char *folder, const char *const *words)
{
    tj_strings command = {0};
    do
        TJ_PUSH(arena, command, *words);
    while (*words++);
    return tj_run_commands(arena, folder, &command, 1, NULL, "");
}
