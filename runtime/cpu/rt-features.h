/* What not every compiler's __builtin_cpu_supports knows. */
#ifndef TRIJET_RT_FEATURES_H
#define TRIJET_RT_FEATURES_H

#ifdef __x86_64__
#include <cpuid.h>

static inline int rt_has_avx_vnni(void)
{
    unsigned eax = 0, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax >> 4 & 1;
}
#endif

#endif
