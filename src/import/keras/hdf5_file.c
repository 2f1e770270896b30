/* The HDF5 library crashes or hangs on some damaged files, is not safe for threads, and is slow to
 * load. So a program of its own reads each file, and answers questions about it through a socket.
 */
#include "import/keras/hdf5_file.h"

#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/installation.h"
#include "import/keras/hdf5_messages.h"

struct tj_hdf5 {
    tj_arena *arena;
    int socket;
    pid_t child;
};

bool tj_is_hdf5(tj_bytes bytes)
{
    return bytes.size >= 4 && !memcmp(bytes.data, "\x89HDF", 4);
}

static tj_status damaged(const tj_hdf5 *h)
{
    return tj_fail(h->arena, "the HDF5 file is damaged");
}

static tj_status hear(const tj_hdf5 *h, answer *a)
{
    if (!RECEIVE(h->socket, a, sizeof *a) || (a->has_failed && a->size > LONGEST_FAILURE))
        return damaged(h);
    if (!a->has_failed)
        return TJ_OK;
    char *message = tj_alloc(h->arena, a->size + 1);
    return RECEIVE(h->socket, message, a->size) ? tj_fail(h->arena, "%s", message) : damaged(h);
}

static tj_status ask(const tj_hdf5 *h, question q, const char *path, const char *attribute,
                     answer *a)
{
    q.path_size = strlen(path) + 1;
    q.attribute_size = strlen(attribute) + 1;
    if (SEND(h->socket, &q, sizeof q) && SEND(h->socket, path, q.path_size)
        && SEND(h->socket, attribute, q.attribute_size))
        return hear(h, a);
    return damaged(h);
}

static void close_file(void *file)
{
    const tj_hdf5 *h = file;
    if (h->child > 0)
        kill(h->child, SIGKILL);
    close(h->socket);
    while (h->child > 0 && waitpid(h->child, NULL, 0) < 0 && errno == EINTR)
        continue;
}

static int spawn(const char *program, int socket, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, socket, STDERR_FILENO);
    int error =
        posix_spawn(child, program, &actions, NULL, (char *[]){(char *)program, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static tj_status start_reader(tj_hdf5 *h)
{
    const char *program = tj_path(h->arena, tj_library_folder(h->arena), "trijet-hdf5");
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return tj_system_failure(h->arena, "run", program);
    h->socket = ends[0];
    int error = spawn(program, ends[1], &h->child);
    close(ends[1]);
    if ((errno = error))
        return tj_system_failure(h->arena, "run", program);
    /* Whatever comes before the reader's zero byte is the loader's. */
    tj_text said = {.arena = h->arena};
    for (char c = 0; RECEIVE(h->socket, &c, 1); tj_append(&said, c == '\n' ? " " : &c, 1))
        if (!c)
            return TJ_OK;
    return tj_fail(h->arena, "cannot run %s: %s", program, tj_string(&said));
}

tj_status tj_hdf5_open(tj_arena *arena, tj_arena *scratch, tj_bytes bytes, tj_hdf5 **file)
{
    if (!tj_is_hdf5(bytes))
        return tj_fail(arena, "it is not an HDF5 file");
    tj_hdf5 *h = *file = tj_copy(arena, &(tj_hdf5){arena, -1}, sizeof(tj_hdf5));
    tj_defer(scratch, close_file, h);
    TJ_TRY(start_reader(h));
    if (SEND(h->socket, &bytes.size, sizeof bytes.size) && SEND(h->socket, bytes.data, bytes.size))
        return hear(h, &(answer){0});
    return tj_fail(arena, "the HDF5 reader ran out of memory, or was stopped");
}

bool tj_hdf5_has(tj_hdf5 *file, const char *path)
{
    answer a = {0};
    /* After a crash, reading it says so. */
    return ask(file, (question){ASK_HAS}, path, "", &a) || a.has_object;
}

tj_status tj_hdf5_strings(tj_hdf5 *file, const char *path, const char *attribute,
                          tj_strings *strings)
{
    answer a = {0};
    TJ_TRY(ask(file, (question){ASK_STRINGS}, path, attribute, &a));
    char *all = tj_alloc(file->arena, a.size + 1);
    if (!RECEIVE(file->socket, all, a.size))
        return damaged(file);
    for (char *at = all; at < all + a.size; at += strlen(at) + 1)
        TJ_PUSH(file->arena, *strings, at);
    return TJ_OK;
}

tj_status tj_hdf5_tensor(tj_hdf5 *file, const char *path, tj_tensor *tensor)
{
    answer a = {0};
    TJ_TRY(ask(file, (question){ASK_TENSOR, tensor->elem}, path, "", &a));
    if (a.tensor.rank < 0 || a.tensor.rank > TJ_MAX_RANK)
        return damaged(file);
    tensor->rank = a.tensor.rank;
    memcpy(tensor->dims, a.tensor.dims, sizeof tensor->dims);
    TJ_TRY(tj_tensor_allocate(file->arena, tensor));
    if (tensor->blob->size == a.size && RECEIVE(file->socket, tensor->blob->data, a.size))
        return TJ_OK;
    tj_blob_drop(tensor->blob);
    return damaged(file);
}
