/* Runs a model on the threads of PyTorch's OpenMP. They spin for milliseconds after each of its
 * operators, and would take the cores from threads of our own. */
#include "extension.h"

#include <dlfcn.h>

#include "driver/model.h"

enum {
    SHORTEST_RUN_NS = 150000, /* a job waits for the whole team, which may be asleep */
    EMPTY_JOB_NS = 400,
};

static void (*parallel)(void (*work)(void *), void *data, unsigned threads, unsigned flags);
static int (*thread_number)(void);
/* Each calling thread would get a team, so only one may; and a team does not survive a fork. */
static _Thread_local bool has_team;
static _Thread_local int team_size; /* in a run; 0 if that uses our own pool */
static bool is_forked;

typedef struct {
    rt_job job;
    void *context;
    int threads;
    struct {
        _Alignas(128) _Atomic int64_t next;
        int64_t end;
    } shares[RT_MAX_THREADS];
} posting;

/* A thread takes its own share, by halves, and then helps with the others. */
static void work(void *data)
{
    posting *p = data;
    int thread = thread_number();
    for (int step = 0; step < p->threads; step++) {
        int owner = (thread + step) % p->threads;
        int64_t end = p->shares[owner].end, begin;
        while ((begin = p->shares[owner].next) < end) {
            int64_t middle = (begin + end + 1) / 2;
            if (atomic_compare_exchange_strong(&p->shares[owner].next, &begin, middle))
                p->job(p->context, begin, middle, thread);
        }
    }
}

static void run(rt_job job, void *context, int64_t parts)
{
    if (!team_size) {
        trijet_pool_1.run(job, context, parts);
        return;
    }
    posting p;
    p.job = job, p.context = context, p.threads = team_size;
    for (int i = 0; i < team_size; i++) {
        atomic_init(&p.shares[i].next, parts * i / team_size);
        p.shares[i].end = parts * (i + 1) / team_size;
    }
    parallel(work, &p, (unsigned)team_size, 0);
}

static int acquire(int threads, int64_t nanoseconds)
{
    team_size = has_team && !is_forked && nanoseconds >= SHORTEST_RUN_NS ? threads : 0;
    return team_size ? EMPTY_JOB_NS : trijet_pool_1.acquire(threads, nanoseconds);
}

static void release(void)
{
    if (!team_size)
        trijet_pool_1.release();
}

static void note_fork(void)
{
    is_forked = true;
}

PyObject *py_use_openmp(PyObject *self, PyObject *unused)
{
    (void)unused;
    void *library = parallel ? NULL : dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        *(void **)&thread_number = dlsym(library, "omp_get_thread_num");
        *(void **)&parallel = dlsym(library, "GOMP_parallel");
        has_team = parallel;
        pthread_atfork(NULL, NULL, note_fork);
    }
    ((py_model *)self)->model->pool = (rt_pool){acquire, run, release};
    Py_RETURN_NONE;
}
