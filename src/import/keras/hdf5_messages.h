/* What trijet and its HDF5 reader say to each other, over the reader's standard input. The reader
 * begins with a zero byte, gets the file's size and bytes, and answers whether it could open them.
 * Questions and answers follow in turn. */
#ifndef TJ_IMPORT_KERAS_HDF5_MESSAGES_H
#define TJ_IMPORT_KERAS_HDF5_MESSAGES_H

#include <errno.h>
#include <sys/socket.h>

#include "trijet/tensor.h"

enum { LONGEST_FAILURE = 1 << 16 };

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

static inline bool pass(int socket, bool is_sending, const void *bytes, size_t size)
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

#endif
