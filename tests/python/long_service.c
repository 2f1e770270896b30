/* A model in a long-lived program. long_service FOLDER CALLS [SCENARIO]... runs
 * small_models.network from many threads, and then each scenario that is named. It exits with 1 at
 * the first fault. */
#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "trijet/trijet.h"

#define EXPECT(condition) expect(condition, #condition)

enum { THREADS = 8, ROWS = 400, WIDTH_IN = 4, WIDTH_OUT = 2, SLACK_BYTES = 1 << 19 };

typedef struct {
    const char *folder;
    trijet_model *model;
    float x[ROWS][WIDTH_IN], y[ROWS][WIDTH_OUT];
    long calls; /* by each thread */
    atomic_bool goes_on;
} service;

static void expect(int condition, const char *text)
{
    if (!condition) {
        fprintf(stderr, "failed: %s\n", text);
        _exit(1);
    }
}

static void run(trijet_model *model, service *s, int rows, void *y)
{
    EXPECT(!trijet_run(model, &(trijet_array){TRIJET_F32, 2, {rows, WIDTH_IN}, s->x},
                       &(trijet_array){TRIJET_F32, 2, {rows, WIDTH_OUT}, y}));
}

static void check(trijet_model *model, service *s, int rows)
{
    float y[ROWS][WIDTH_OUT] = {0};
    run(model, s, rows, y);
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < WIDTH_OUT; i++)
            EXPECT(__builtin_fabsf(y[row][i] - s->y[row][i]) < 1e-5F);
}

static void *call_repeatedly(void *argument)
{
    service *s = argument;
    for (long i = 0; i < s->calls || s->goes_on; i++)
        check(s->model, s, i % 4 ? 1 + (int)(i % 37) : ROWS);
    return NULL;
}

static void with_callers(service *s, long calls, void (*meanwhile)(service *))
{
    pthread_t threads[THREADS];
    s->calls = calls / THREADS;
    s->goes_on = meanwhile != NULL;
    for (int i = 0; i < THREADS; i++)
        EXPECT(!pthread_create(&threads[i], NULL, call_repeatedly, s));
    if (meanwhile)
        meanwhile(s);
    s->goes_on = 0;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static long entries_in(const char *path)
{
    DIR *folder = opendir(path);
    long count = -2;
    while (folder && readdir(folder))
        count++;
    EXPECT(folder && !closedir(folder));
    return count;
}

static long resident_bytes(void)
{
    char line[256] = "", *rest = line;
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(file && fgets(line, sizeof line, file) && !fclose(file));
    strtol(line, &rest, 10);
    return strtol(rest, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void load_and_free(service *s, int times)
{
    for (int i = 0; i < times; i++) {
        trijet_model *model = NULL;
        EXPECT(!trijet_load(s->folder, &model));
        check(model, s, ROWS);
        trijet_free(model);
    }
}

static void load_a_few(service *s)
{
    load_and_free(s, 5);
}

/* The other threads are in the middle of calls. A child must start workers of its own. */
static void fork_children(service *s)
{
    for (int i = 0; i < 5; i++) {
        int status = -1;
        pid_t child = fork();
        if (!child) {
            alarm(60);
            while (entries_in("/proc/self/task") < 2)
                check(s->model, s, ROWS);
            check(s->model, s, ROWS);
            exit(0);
        }
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
}

static void check_growth(service *s, long calls)
{
    load_and_free(s, 20);
    long bytes = resident_bytes(), files = entries_in("/proc/self/fd");
    with_callers(s, calls, NULL);
    load_and_free(s, 1000);
    printf("grew by %ld bytes\n", resident_bytes() - bytes);
    EXPECT(resident_bytes() < bytes + SLACK_BYTES && entries_in("/proc/self/fd") == files);
}

/* On a busy machine a worker may need a while to get the turn in which it falls asleep. */
static void check_idleness(void)
{
    clock_t used = CLOCKS_PER_SEC;
    for (int i = 0; i < 50 && used > CLOCKS_PER_SEC / 2000; i++) {
        clock_t before = clock();
        usleep(200000);
        used = clock() - before;
    }
    printf("idle for 0.2 s: %ld us of CPU\n", (long)used);
    EXPECT(used <= CLOCKS_PER_SEC / 2000);
}

int main(int count, char **arguments)
{
    static service s;
    setvbuf(stdout, NULL, _IONBF, 0);
    EXPECT(count >= 3 && !trijet_load(s.folder = arguments[1], &s.model));
    for (int i = 0; i < ROWS * WIDTH_IN; i++)
        s.x[i / WIDTH_IN][i % WIDTH_IN] = (float)(i % 101 - 50) / 50;
    run(s.model, &s, ROWS, s.y);
    long calls = strtol(arguments[2], NULL, 10);
    with_callers(&s, calls, NULL);
    with_callers(&s, 0, load_a_few);
    EXPECT(entries_in("/proc/self/task") > 1); /* the pool took part */
    for (int i = 3; i < count; i++) {
        if (!strcmp(arguments[i], "fork"))
            with_callers(&s, 0, fork_children);
        else if (!strcmp(arguments[i], "growth"))
            check_growth(&s, calls);
        else
            check_idleness();
    }
    trijet_free(s.model);
    return 0;
}
