/* The HDF5 library crashes or hangs on some damaged files, and is not safe for threads. So a child
 * process reads each file, and answers questions about it through a socket. */
#include "import/keras/hdf5_file.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "import/keras/hdf5_library.h"

enum { SPARE_SECONDS = 2, BYTES_A_SECOND = 10 << 20, LONGEST_FAILURE = 1 << 16 };

struct tj_hdf5 {
    tj_arena *arena;
    tj_bytes bytes;
    int socket;
    pid_t child;
};

/* The path and the attribute's name follow. */
typedef struct {
    enum { ASK_HAS, ASK_STRINGS, ASK_TENSOR } kind;
    tj_elem elem;
    size_t path_size, attribute_size;
} question;

/* `size` bytes follow: a failure's message, strings that each end in a zero, or the elements. */
typedef struct {
    int has_failed, has_object;
    size_t size;
    tj_tensor tensor;
} answer;

bool tj_is_hdf5(tj_bytes bytes)
{
    return bytes.size >= 4 && !memcmp(bytes.data, "\x89HDF", 4);
}

static bool pass(int socket, bool is_sending, const void *bytes, size_t size)
{
    for (char *at = (char *)bytes; size;) {
        ssize_t done =
            is_sending ? send(socket, at, size, MSG_NOSIGNAL) : recv(socket, at, size, 0);
        if (done <= 0 && (!done || errno != EINTR))
            return false;
        at += tj_max(done, 0);
        size -= (size_t)tj_max(done, 0);
    }
    return true;
}

#define SEND(socket, bytes, size) pass(socket, true, bytes, size)
#define RECEIVE(socket, bytes, size) pass(socket, false, bytes, size)

static bool reply(int socket, tj_status status, answer a, const void *bytes)
{
    a = status ? (answer){true, .size = strnlen(status->message, LONGEST_FAILURE)} : a;
    return SEND(socket, &a, sizeof a) && SEND(socket, status ? status->message : bytes, a.size);
}

static bool answer_one(const tj_hdf5 *h, tj_h5 *file)
{
    question q;
    if (!RECEIVE(h->socket, &q, sizeof q))
        return false;
    char *path = tj_alloc(h->arena, q.path_size + q.attribute_size);
    if (!RECEIVE(h->socket, path, q.path_size + q.attribute_size))
        return false;
    if (q.kind == ASK_HAS)
        return reply(h->socket, TJ_OK, (answer){.has_object = tj_h5_has(file, path)}, NULL);
    if (q.kind == ASK_STRINGS) {
        tj_strings strings = {0};
        tj_text all = {.arena = h->arena};
        tj_status status = tj_h5_strings(file, path, path + q.path_size, &strings);
        for (int i = 0; i < strings.count; i++)
            tj_append(&all, strings.at[i], strlen(strings.at[i]) + 1);
        return reply(h->socket, status, (answer){.size = all.length}, all.chars);
    }
    answer a = {.tensor.elem = q.elem};
    tj_status status = tj_h5_tensor(file, path, &a.tensor);
    if (status)
        return reply(h->socket, status, a, NULL);
    a.size = a.tensor.blob->size;
    bool is_sent = reply(h->socket, TJ_OK, a, a.tensor.blob->data);
    tj_blob_drop(a.tensor.blob);
    return is_sent;
}

static tj_status serve(void *file)
{
    const tj_hdf5 *h = file;
    rlim_t seconds = SPARE_SECONDS + h->bytes.size / BYTES_A_SECOND;
    setrlimit(RLIMIT_CPU, &(struct rlimit){seconds, seconds});
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    for (const int *fault = (const int[]){SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, 0}; *fault;
         fault++)
        (void)signal(*fault, SIG_DFL); /* the host's handlers would report a crash as its own */
    close(STDERR_FILENO);
    tj_h5 *opened;
    tj_status status = tj_h5_open(h->arena, h->bytes, &opened);
    for (bool goes_on = reply(h->socket, status, (answer){0}, NULL) && !status; goes_on;)
        goes_on = answer_one(h, opened);
    return TJ_OK;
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

tj_status tj_hdf5_open(tj_arena *arena, tj_arena *scratch, tj_bytes bytes, tj_hdf5 **file)
{
    int ends[2];
    if (!tj_is_hdf5(bytes))
        return tj_fail(arena, "it is not an HDF5 file");
    tj_hdf5 *h = *file = tj_copy(arena, &(tj_hdf5){arena, bytes, -1}, sizeof(tj_hdf5));
    tj_defer(scratch, close_file, h);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return tj_system_failure(arena, "starting", "a process to read HDF5 in");
    h->child = fork();
    h->socket = ends[h->child == 0];
    close(ends[h->child != 0]);
    if (h->child == 0)
        _exit(tj_guard(arena, serve, h) != TJ_OK);
    return h->child < 0 ? tj_system_failure(arena, "starting", "a process to read HDF5 in")
                        : hear(h, &(answer){0});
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
