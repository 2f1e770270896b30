/* The program trijet-hdf5, which hdf5_file.c starts for each file. */
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "import/keras/hdf5_messages.h"
#include "import/keras/hdf5_reader/library.h"

enum { SPARE_SECONDS = 2, BYTES_A_SECOND = 10 << 20 };

static bool reply(tj_status status, answer a, const void *bytes)
{
    a = status ? (answer){true, .size = strnlen(status->message, LONGEST_FAILURE)} : a;
    return SEND(STDIN_FILENO, &a, sizeof a)
           && SEND(STDIN_FILENO, status ? status->message : bytes, a.size);
}

static bool answer_one(tj_arena *arena, tj_h5 *file)
{
    question q = {0};
    if (!RECEIVE(STDIN_FILENO, &q, sizeof q))
        return false;
    char *path = tj_alloc(arena, q.path_size + q.attribute_size);
    if (!RECEIVE(STDIN_FILENO, path, q.path_size + q.attribute_size))
        return false;
    if (q.kind == ASK_HAS)
        return reply(TJ_OK, (answer){.has_object = tj_h5_has(file, path)}, NULL);
    if (q.kind == ASK_STRINGS) {
        tj_strings strings = {0};
        tj_text all = {.arena = arena};
        tj_status status = tj_h5_strings(file, path, path + q.path_size, &strings);
        for (int i = 0; i < strings.count; i++)
            tj_append(&all, strings.at[i], strlen(strings.at[i]) + 1);
        return reply(status, (answer){.size = all.length}, all.chars);
    }
    answer a = {.tensor.elem = q.elem};
    tj_status status = tj_h5_tensor(file, path, &a.tensor);
    if (status)
        return reply(status, a, NULL);
    a.size = a.tensor.blob->size;
    bool is_sent = reply(TJ_OK, a, a.tensor.blob->data);
    tj_blob_drop(a.tensor.blob);
    return is_sent;
}

static tj_status serve(void *arena)
{
    size_t size = 0;
    if (!SEND(STDIN_FILENO, "", 1) || !RECEIVE(STDIN_FILENO, &size, sizeof size))
        return TJ_OK;
    rlim_t seconds = SPARE_SECONDS + size / BYTES_A_SECOND;
    setrlimit(RLIMIT_CPU, &(struct rlimit){seconds, seconds});
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    tj_bytes bytes = {tj_alloc(arena, size), size};
    if (!RECEIVE(STDIN_FILENO, bytes.data, size))
        return TJ_OK;
    tj_h5 *file;
    tj_status status = tj_h5_open(arena, bytes, &file);
    for (bool goes_on = reply(status, (answer){0}, NULL) && !status; goes_on;)
        goes_on = answer_one(arena, file);
    return TJ_OK;
}

int main(void)
{
    tj_arena arena = {0};
    close(STDERR_FILENO); /* it is the socket too, for the loader's complaints alone */
    _exit(tj_guard(&arena, serve, &arena) != TJ_OK);
}
