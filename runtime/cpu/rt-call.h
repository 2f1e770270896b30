/* What kernels and the code that launches them share. */
#ifndef TRIJET_RT_CALL_H
#define TRIJET_RT_CALL_H

#include <stdint.h>

/* Without an operating system there is no heap, no file and no second thread. */
#if __STDC_HOSTED__ && (defined(__unix__) || defined(__APPLE__)) && !defined(TRIJET_BARE)
#define RT_HAS_SYSTEM 1
#define RT_ATOMIC _Atomic
#else
#define RT_HAS_SYSTEM 0
#define RT_ATOMIC
#endif

#define RT_INLINE static inline __attribute__((always_inline))
#define RT_UNUSED __attribute__((unused))

/* The least work, in cycles, that repays sharing a kernel between threads. */
enum { RT_PARALLEL_WORK = 4000 };
/* So many times less does after a shared kernel, as each thread then has its operands at hand. */
enum { RT_SPREAD_GAIN = 4 };

typedef struct {
    void *const *operands;
    const int64_t *sizes;
    RT_ATOMIC int *fault; /* set for an index out of range */
    int resumes; /* this thread has just run the task before `begin`, so its scratch is valid */
} rt_call;

/* Runs tasks [begin, end). `scratch` is the calling thread's own. */
typedef void rt_kernel(const rt_call *call, int64_t begin, int64_t end, float *scratch);

RT_INLINE int64_t rt_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

RT_INLINE int64_t rt_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* A divisor is a size, and zero only where the result goes unused. These two take a >= 0. */
RT_INLINE int64_t rt_div(int64_t a, int64_t b)
{
    return b > 0 ? (int64_t)((uint64_t)a / (uint64_t)b) : 0;
}

RT_INLINE int64_t rt_mod(int64_t a, int64_t b)
{
    return b > 0 ? (int64_t)((uint64_t)a % (uint64_t)b) : 0;
}

RT_INLINE int64_t rt_floor_div(int64_t a, int64_t b)
{
    return b > 0 ? a / b - (a % b < 0) : 0;
}

RT_INLINE int64_t rt_floor_mod(int64_t a, int64_t b)
{
    return b > 0 ? a - b * rt_floor_div(a, b) : 0;
}

RT_INLINE int rt_within(int64_t index, int64_t size)
{
    return (uint64_t)index < (uint64_t)size;
}

#endif
