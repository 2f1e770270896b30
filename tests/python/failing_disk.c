/* Preloaded into the command, this counts the calls that change files. From the call that FAIL_AT
 * gives, the disk is full; at the one that KILL_AT gives, the process is killed. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/types.h>

#define REAL(function) ((__typeof__(failing_##function) *)dlsym(RTLD_NEXT, #function))

static long calls;

__attribute__((constructor)) static void spare_children(void)
{
    unsetenv("LD_PRELOAD");
}

static int is_reached(const char *variable)
{
    const char *number = getenv(variable);
    return number && calls >= strtol(number, NULL, 10);
}

static int fails(void)
{
    calls++;
    if (is_reached("KILL_AT"))
        raise(SIGKILL);
    if (is_reached("FAIL_AT"))
        errno = ENOSPC;
    return is_reached("FAIL_AT");
}

ssize_t failing_write(int file, const void *bytes, size_t size) __asm__("write");
int failing_mkdir(const char *path, mode_t mode) __asm__("mkdir");
int failing_rename(const char *from, const char *to) __asm__("rename");

ssize_t failing_write(int file, const void *bytes, size_t size)
{
    return file > 2 && fails() ? -1 : REAL(write)(file, bytes, size);
}

int failing_mkdir(const char *path, mode_t mode)
{
    return fails() ? -1 : REAL(mkdir)(path, mode);
}

/* A rename needs no room. */
int failing_rename(const char *from, const char *to)
{
    return getenv("KILL_AT") && fails() ? -1 : REAL(rename)(from, to);
}
