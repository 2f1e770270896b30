/* The simulator's threads: a fiber for each, which runs until it has to wait for another. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "rt-sim-block.h"

/* Only the pages in use take memory. The odd size keeps the stacks' tops on different cache lines.
 */
enum { STACK_BYTES = (2 << 20) + 17 * 64 };

static void run_thread(rt_sim_thread *thread);

#if defined(__x86_64__) && !defined(RT_SIM_PORTABLE)

/* swapcontext makes a system call, which would take most of the simulator's time. */
__attribute__((visibility("hidden"))) void rt_sim_switch(void **save, void *resume);
__attribute__((visibility("hidden"))) void rt_sim_start(void);
__asm__(".pushsection .text\n"
        "rt_sim_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        "rt_sim_start:\n"
        "    mov %r15, %rdi; call *%r14\n"
        ".popsection");

static void *new_context(rt_sim_thread *thread, char *stack)
{
    uintptr_t *registers = (uintptr_t *)(stack + STACK_BYTES) - 7;
    registers[0] = (uintptr_t)thread;
    registers[1] = (uintptr_t)run_thread;
    registers[6] = (uintptr_t)rt_sim_start;
    return registers;
}

#else
#include <ucontext.h>

static void rt_sim_switch(void **save, void *resume)
{
    ucontext_t here;
    *save = &here;
    swapcontext(&here, resume);
}

static void start_thread(unsigned high, unsigned low)
{
    run_thread((rt_sim_thread *)(uintptr_t)((uint64_t)high << 32 | low));
}

static void *new_context(rt_sim_thread *thread, char *stack)
{
    ucontext_t *context = (ucontext_t *)(stack + STACK_BYTES) - 1;
    uint64_t address = (uintptr_t)thread;
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES - sizeof *context};
    makecontext(context, (void (*)(void))start_thread, 2, (unsigned)(address >> 32),
                (unsigned)address);
    return context;
}

#endif

void rt_sim_fail(rt_sim_thread *thread, const char *format, ...)
{
    rt_sim_block *block = thread->block;
    int length = snprintf(block->message, sizeof block->message,
                          "block %lld, thread %d, line %d: ", (long long)block->number,
                          thread->number, thread->line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(block->message + length, sizeof block->message - (size_t)length, format, arguments);
    va_end(arguments);
    rt_sim_switch(&thread->context, block->context);
    abort(); /* nothing resumes it */
}

void *rt_sim_resize(rt_sim_thread *thread, void *memory, size_t bytes)
{
    void *larger = realloc(memory, bytes);
    if (!larger)
        rt_sim_fail(thread, "out of memory");
    return larger;
}

/* Runs the next thread that can; returns at once if all have ended. */
static void yield(rt_sim_thread *thread)
{
    rt_sim_block *block = thread->block;
    rt_sim_thread *next = thread, *end = block->threads + block->launch->threads, *stuck = NULL;
    do {
        next = next + 1 == end ? block->threads : next + 1;
        if (next->has_ended)
            continue;
        if (!next->awaited || *next->awaited >= next->until) {
            rt_sim_switch(&thread->context, next->context);
            return;
        }
        stuck = stuck && stuck < next ? stuck : next;
    } while (next != thread);
    if (stuck)
        rt_sim_fail(stuck, "deadlock: every thread that has not ended is waiting");
}

static void run_thread(rt_sim_thread *thread)
{
    const rt_sim_launch *launch = thread->block->launch;
    launch->kernel(thread, launch->parameters);
    thread->has_ended = true;
    yield(thread);
    rt_sim_expect_no_copies(thread);
    rt_sim_expect_no_products(thread);
    rt_sim_switch(&thread->context, thread->block->context);
}

void rt_sim_await(rt_sim_thread *thread, const uint32_t *counter, uint32_t value)
{
    thread->awaited = counter;
    thread->until = value;
    if (*counter < value)
        yield(thread);
    thread->awaited = NULL;
}

bool rt_sim_meet(rt_sim_thread *thread, rt_sim_meeting *meeting, uint32_t count)
{
    if (++meeting->arrived < count) {
        rt_sim_await(thread, &meeting->rounds, meeting->rounds + 1);
        return false;
    }
    meeting->arrived = 0;
    meeting->rounds++;
    meeting->released = meeting->gathered;
    return true;
}

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static uint32_t greatest(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

void rt_sim_release(rt_sim_thread *thread, rt_sim_meeting *meeting, bool is_first)
{
    rt_sim_clock own = thread->own, all = is_first ? own : meeting->gathered;
    meeting->gathered = (rt_sim_clock){least(all.time, own.time), least(all.fenced, own.fenced),
                                       least(all.retired, own.retired)};
    thread->own.time++;
}

void rt_sim_acquire(rt_sim_thread *thread, const rt_sim_meeting *meeting)
{
    rt_sim_clock old = thread->known, all = meeting->released;
    thread->known = (rt_sim_clock){greatest(old.time, all.time), greatest(old.fenced, all.fenced),
                                   greatest(old.retired, all.retired)};
}

void rt_sim_sync(rt_sim_thread *thread, int name, int count)
{
    rt_sim_meeting *meeting = &thread->block->named[name];
    rt_sim_release(thread, meeting, !meeting->arrived);
    rt_sim_meet(thread, meeting, (uint32_t)count);
    rt_sim_acquire(thread, meeting);
}

/* The last lane to come makes every lane's copy. */
void rt_sim_shuffle(rt_sim_thread *thread, void *to, const void *from, size_t bytes, int bit)
{
    const struct {
        void *to;
        const void *from;
    } own = {to, from}, *lanes[RT_SIM_WARP];
    int warp = thread->number / RT_SIM_WARP;
    thread->offered = &own;
    if (!rt_sim_meet(thread, &thread->block->warps[warp], RT_SIM_WARP))
        return;
    for (int i = 0; i < RT_SIM_WARP; i++)
        lanes[i] = thread->block->threads[warp * RT_SIM_WARP + i].offered;
    for (int i = 0; i < RT_SIM_WARP; i++)
        memcpy(lanes[i]->to, lanes[i ^ bit]->from, bytes);
}

bool rt_sim_arrives_last(uint32_t *counter, uint32_t arrivals)
{
    if (__atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL) != arrivals)
        return false;
    __atomic_store_n(counter, 0, __ATOMIC_RELAXED);
    return true;
}

static size_t chunk_count(const rt_sim_launch *launch)
{
    return (size_t)launch->shared_bytes / RT_SIM_CHUNK + 1;
}

static void run_block(rt_sim_block *block, int64_t number)
{
    const rt_sim_launch *launch = block->launch;
    block->number = number;
    block->barrier_count = 0;
    memset(block->shared, 0xff, (size_t)launch->shared_bytes); /* NaN in every type */
    memset(block->chunks, 0, chunk_count(launch) * sizeof *block->chunks);
    for (int i = 0; i < launch->threads; i++) {
        rt_sim_thread *thread = &block->threads[i];
        *thread =
            (rt_sim_thread){.block = block,
                            .number = i,
                            .context = new_context(thread, block->stacks + (size_t)i * STACK_BYTES),
                            .own.time = 1,
                            .copies = thread->copies,
                            .copy_room = thread->copy_room};
    }
    rt_sim_switch(&block->context, block->threads[0].context);
}

typedef struct {
    const rt_sim_launch *launch;
    int64_t next_block;
    bool has_failed;
    char *message;
} shared_work;

static void report(shared_work *work, const char *message)
{
    if (!__atomic_exchange_n(&work->has_failed, true, __ATOMIC_RELAXED))
        snprintf(work->message, RT_SIM_MESSAGE_BYTES, "%s", message);
}

static void run_blocks(shared_work *work, rt_sim_block *block)
{
    while (!__atomic_load_n(&work->has_failed, __ATOMIC_RELAXED)) {
        int64_t number = __atomic_fetch_add(&work->next_block, 1, __ATOMIC_RELAXED);
        if (number >= work->launch->blocks)
            return;
        run_block(block, number);
        if (*block->message)
            report(work, block->message);
    }
}

static void *work_on(void *argument)
{
    shared_work *work = argument;
    const rt_sim_launch *launch = work->launch;
    size_t threads = (size_t)launch->threads, chunks = chunk_count(launch);
    rt_sim_block *block = calloc(1, sizeof *block + threads * sizeof(rt_sim_thread));
    if (!block)
        return report(work, "out of memory"), NULL;
    block->launch = launch;
    block->shared = malloc(chunks * RT_SIM_CHUNK);
    block->chunks = malloc(chunks * sizeof *block->chunks);
    block->stacks = mmap(NULL, threads * STACK_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (block->shared && block->chunks && block->stacks != MAP_FAILED) {
        madvise(block->stacks, threads * STACK_BYTES, MADV_NOHUGEPAGE);
        run_blocks(work, block);
    } else {
        report(work, "out of memory");
    }
    if (block->stacks != MAP_FAILED)
        munmap(block->stacks, threads * STACK_BYTES);
    for (size_t i = 0; i < threads; i++)
        free(block->threads[i].copies);
    rt_sim_free_sums(block);
    free(block->barriers);
    free(block->chunks);
    free(block->shared);
    free(block);
    return NULL;
}

bool rt_sim_run(const rt_sim_launch *launch, char message[RT_SIM_MESSAGE_BYTES])
{
    enum { MAX_WORKERS = 64, BLOCKS_PER_WORKER = 4 };
    shared_work work = {launch, .message = message};
    *message = 0;
    if (launch->threads < 1 || launch->threads > RT_SIM_MAX_THREADS || launch->shared_bytes < 0
        || launch->shared_bytes > RT_SIM_MAX_SHARED_BYTES || launch->blocks > INT32_MAX) {
        report(&work, "the launch has more threads, shared memory or blocks than a GPU allows");
        return false;
    }
    pthread_t helpers[MAX_WORKERS];
    int count = 0;
    while (count + 1 < launch->workers && count < MAX_WORKERS
           && (count + 1) * BLOCKS_PER_WORKER < launch->blocks
           && !pthread_create(&helpers[count], NULL, work_on, &work))
        count++;
    work_on(&work);
    while (count)
        pthread_join(helpers[--count], NULL);
    return !work.has_failed;
}
