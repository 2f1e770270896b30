/* The thread pool that the models of a process share.
 *
 * The calling thread runs the model and posts jobs. Each thread has a range of a job's parts, the
 * same one each time, so that data stays in its cache. A thread that finishes takes parts from the
 * back of the others' ranges: a worker that is asleep, descheduled or lost in a fork delays nobody.
 * Idle workers spin, then yield, then sleep. */
#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "rt-entry.h"

enum {
    SPINS = 2000,               /* some tens of microseconds */
    PING_INTERVAL_NS = 1000000, /* of work */
    LONGEST_PING_NS = 2000,
    AWAKE_NS = 1000000,       /* how long an idle worker stays up */
    WORTH_WAKING_NS = 150000, /* a shorter run is over before a sleeper gets to help */
};

/* Parts [begin, end) of a job for `threads` threads, in one word so that a claim is atomic. */
typedef union {
    struct {
        uint16_t begin, end, threads, unused;
    };
    uint64_t word;
} range;

typedef struct {
    _Alignas(128) _Atomic uint64_t range;
    rt_job job; /* read only after a claim, which keeps the job from ending */
    void *context;
    pthread_t worker;
} slot;

static struct {
    slot slots[RT_MAX_THREADS];
    _Alignas(128) _Atomic int64_t unfinished;
    _Alignas(128) atomic_int is_taken, wanted, sleepers, is_closing;
    int started, threads;
    int64_t last_refusal;
    int64_t until_ping;
    int delays[3]; /* the latest round trips of an empty job */
    pthread_mutex_t lock;
    pthread_cond_t bells[RT_MAX_THREADS];
} pool;

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static void wait_a_moment(int spins)
{
    if (spins >= SPINS) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* on most cores, "yield" takes no time */
#endif
}

/* Runs half of what is left in a slot. Returns the job's number of threads, or 0 if it ran none. */
static int claim(int thread, int owner)
{
    slot *s = &pool.slots[owner];
    range seen = {.word = atomic_load_explicit(&s->range, memory_order_relaxed)}, rest, mine;
    do {
        if (seen.begin == seen.end || thread >= seen.threads)
            return 0;
        uint16_t half = (uint16_t)((seen.end - seen.begin + 1) / 2);
        rest = mine = seen;
        if (thread == owner)
            rest.begin = mine.end = (uint16_t)(seen.begin + half);
        else
            rest.end = mine.begin = (uint16_t)(seen.end - half);
    } while (!atomic_compare_exchange_weak(&s->range, &seen.word, rest.word));
    s->job(s->context, mine.begin, mine.end, thread);
    atomic_fetch_sub(&pool.unfinished, mine.end - mine.begin);
    return seen.threads;
}

static void help_others(int thread, int threads)
{
    for (int step = 1; step < threads; step++)
        while (claim(thread, (thread + step) % threads))
            continue;
}

static void sleep_until_rung(int thread)
{
    pthread_mutex_lock(&pool.lock);
    atomic_fetch_add(&pool.sleepers, 1);
    if (!atomic_load(&pool.is_closing) && thread >= atomic_load(&pool.wanted))
        pthread_cond_wait(&pool.bells[thread], &pool.lock);
    atomic_fetch_sub(&pool.sleepers, 1);
    pthread_mutex_unlock(&pool.lock);
}

static void *work(void *own_slot)
{
    int thread = (int)((slot *)own_slot - pool.slots);
    int64_t idle_since = 0;
    for (int spins = 0;; spins += spins <= SPINS) {
        range posted = {.word =
                            atomic_load_explicit(&pool.slots[thread].range, memory_order_relaxed)};
        int threads = 0;
        for (int claimed; posted.begin != posted.end && (claimed = claim(thread, thread));)
            threads = claimed;
        /* Looking at others' slots costs them time, which a job of one part each cannot repay. */
        if (threads && posted.end - posted.begin > 1)
            help_others(thread, threads);
        spins = threads ? 0 : spins;
        wait_a_moment(spins);
        if (spins == SPINS)
            idle_since = now();
        if (spins > SPINS && atomic_load(&pool.is_closing))
            return NULL;
        if (spins > SPINS && now() - idle_since > AWAKE_NS) {
            sleep_until_rung(thread);
            spins = 0;
        }
    }
}

/* The child of a fork has none of the workers, and starts its own. */
static void reset(void)
{
    pthread_mutex_init(&pool.lock, NULL);
    for (int i = 0; i < pool.started; i++)
        atomic_store(&pool.slots[i].range, 0);
    pool.started = 1;
    atomic_store(&pool.sleepers, 0);
    atomic_store(&pool.wanted, 0);
}

static void reset_in_child(void)
{
    reset();
    atomic_store(&pool.is_taken, 0);
}

static void start_workers(int threads)
{
    if (!pool.started) {
        reset();
        pthread_atfork(NULL, NULL, reset_in_child);
    }
    sigset_t all, callers; /* signals belong to the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    for (; pool.started < threads; pool.started++) {
        slot *s = &pool.slots[pool.started];
        pthread_cond_init(&pool.bells[pool.started], NULL);
        if (pthread_create(&s->worker, NULL, work, s))
            break;
    }
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
}

static void ring(int threads)
{
    pthread_mutex_lock(&pool.lock);
    pthread_mutex_unlock(&pool.lock); /* whoever counted itself a sleeper is now waiting */
    for (int i = 1; i < threads; i++)
        pthread_cond_signal(&pool.bells[i]);
}

static void release(void)
{
    atomic_store_explicit(&pool.wanted, 0, memory_order_relaxed);
    atomic_store_explicit(&pool.is_taken, 0, memory_order_release);
}

/* A short run wakes the workers only if another came just before it, as in a stream of calls. */
static int is_worth_waking(int64_t nanoseconds)
{
    int64_t previous = pool.last_refusal;
    return nanoseconds >= WORTH_WAKING_NS || (pool.last_refusal = now()) - previous < AWAKE_NS;
}

static void post(rt_job job, void *context, int64_t parts, int threads)
{
    atomic_store_explicit(&pool.unfinished, parts, memory_order_relaxed);
    for (int i = threads - 1; i >= 0; i--) {
        range share = {{(uint16_t)(parts * i / threads), (uint16_t)(parts * (i + 1) / threads),
                        (uint16_t)threads, 0}};
        pool.slots[i].job = job;
        pool.slots[i].context = context;
        atomic_store_explicit(&pool.slots[i].range, share.word, memory_order_release);
    }
    while (claim(0, 0))
        continue;
}

static void finish(int threads)
{
    if (atomic_load(&pool.unfinished))
        help_others(0, threads);
    for (int spins = 0; atomic_load(&pool.unfinished); spins += spins < SPINS)
        wait_a_moment(spins);
}

static void run(rt_job job, void *context, int64_t parts)
{
    int threads = parts < pool.threads ? (int)parts : pool.threads;
    post(job, context, parts, threads);
    finish(threads);
}

static void do_nothing(void *context, int64_t begin, int64_t end, int thread)
{
    (void)context, (void)begin, (void)end, (void)thread;
}

/* The second of two empty jobs finds the workers spinning, and so shows how far away they are. */
static void ping(void)
{
    int64_t delay = 0;
    for (int i = 0; i < 2 && delay < LONGEST_PING_NS; i++) {
        int64_t start = now();
        post(do_nothing, NULL, pool.threads, pool.threads);
        for (int spins = 1;
             atomic_load(&pool.unfinished) && (spins % 64 || now() - start < LONGEST_PING_NS);)
            spins++;
        delay = now() - start;
        finish(pool.threads);
    }
    pool.delays[2] = pool.delays[1];
    pool.delays[1] = pool.delays[0];
    pool.delays[0] = (int)(delay < LONGEST_PING_NS ? delay : LONGEST_PING_NS);
}

/* Cores may share a cache or not, and a virtual machine's change places, so this is measured. */
static int current_delay(int64_t nanoseconds)
{
    if ((pool.until_ping -= nanoseconds) < 0) {
        pool.until_ping = PING_INTERVAL_NS;
        ping();
    }
    int least = pool.delays[0] < pool.delays[1] ? pool.delays[0] : pool.delays[1];
    return 1 + (least < pool.delays[2] ? least : pool.delays[2]);
}

static int acquire(int threads, int64_t nanoseconds)
{
    if (atomic_exchange(&pool.is_taken, 1))
        return 0;
    atomic_store(&pool.wanted, threads);
    if (pool.started < threads || atomic_load(&pool.sleepers) > pool.started - threads) {
        if (!is_worth_waking(nanoseconds)) {
            release();
            return 0;
        }
        if (pool.started < threads)
            start_workers(threads);
        ring(pool.started < threads ? pool.started : threads);
        pool.until_ping = nanoseconds; /* not while they wake */
    }
    pool.threads = pool.started < threads ? pool.started : threads;
    return current_delay(nanoseconds);
}

/* Workers must not outlive this code when its library is unloaded. */
__attribute__((destructor)) static void stop_workers(void)
{
    if (pool.started < 2)
        return;
    atomic_store(&pool.is_closing, 1);
    ring(pool.started);
    for (int i = 1; i < pool.started; i++)
        pthread_join(pool.slots[i].worker, NULL);
}

/* Weak and visible, so that the linker gives all the models of a program the same one. */
__attribute__((weak, visibility("default"))) const rt_pool trijet_pool_1 = {acquire, run, release};
