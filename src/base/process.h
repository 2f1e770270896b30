/* Running other programs, never through a shell. */
#ifndef TJ_BASE_PROCESS_H
#define TJ_BASE_PROCESS_H

#include "trijet/base.h"

/* Hears how many steps of a job are done. Zero-initialise one to hear nothing. */
typedef struct {
    void (*report)(void *context, const char *stage, int done, int total);
    void *context;
} tj_progress;

void tj_report(const tj_progress *progress, const char *stage, int done, int total);

/* How many CPUs this process may use. */
int tj_cpu_count(void);
/* A program's absolute path, found as a shell finds it; null if there is none. */
const char *tj_find_program(tj_arena *arena, const char *name);
/* Runs commands in a folder, in order and one for each CPU at a time. Each starts with an absolute
 * path and ends in null. After a failure none is started, and the status quotes its output. */
tj_status tj_run_commands(tj_arena *arena, const char *folder, const tj_strings *commands,
                          int count, const tj_progress *progress, const char *stage);
/* One such command. */
tj_status tj_run_command(tj_arena *arena, const char *folder, const char *const *words);

#endif
