/* The instructions that this CPU has, and those that the C compiler was allowed to use. */
#ifndef TRIJET_RT_FEATURES_H
#define TRIJET_RT_FEATURES_H

#include "rt-call.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

/* X(name, the compiler's macro for it, word, bit): all that compilers use without being asked. */
#if defined(__x86_64__)
#define RT_EACH_FEATURE(X)                         \
    X(SSE3, __SSE3__, 0, 0)                        \
    X(SSSE3, __SSSE3__, 0, 9)                      \
    X(FMA, __FMA__, 0, 12)                         \
    X(SSE4_1, __SSE4_1__, 0, 19)                   \
    X(SSE4_2, __SSE4_2__, 0, 20)                   \
    X(MOVBE, __MOVBE__, 0, 22)                     \
    X(POPCNT, __POPCNT__, 0, 23)                   \
    X(AVX, __AVX__, 0, 28)                         \
    X(F16C, __F16C__, 0, 29)                       \
    X(BMI, __BMI__, 1, 3)                          \
    X(AVX2, __AVX2__, 1, 5)                        \
    X(BMI2, __BMI2__, 1, 8)                        \
    X(AVX512F, __AVX512F__, 1, 16)                 \
    X(AVX512DQ, __AVX512DQ__, 1, 17)               \
    X(AVX512IFMA, __AVX512IFMA__, 1, 21)           \
    X(AVX512CD, __AVX512CD__, 1, 28)               \
    X(AVX512BW, __AVX512BW__, 1, 30)               \
    X(AVX512VL, __AVX512VL__, 1, 31)               \
    X(AVX512VBMI, __AVX512VBMI__, 2, 1)            \
    X(AVX512VBMI2, __AVX512VBMI2__, 2, 6)          \
    X(GFNI, __GFNI__, 2, 8)                        \
    X(AVX512VNNI, __AVX512VNNI__, 2, 11)           \
    X(AVX512BITALG, __AVX512BITALG__, 2, 12)       \
    X(AVX512VPOPCNTDQ, __AVX512VPOPCNTDQ__, 2, 14) \
    X(AVX512FP16, __AVX512FP16__, 3, 23)           \
    X(AVXVNNI, __AVXVNNI__, 4, 4)                  \
    X(AVX512BF16, __AVX512BF16__, 4, 5)            \
    X(LZCNT, __LZCNT__, 5, 5)                      \
    X(SSE4A, __SSE4A__, 5, 6)                      \
    X(XOP, __XOP__, 5, 11)                         \
    X(FMA4, __FMA4__, 5, 16)                       \
    X(TBM, __TBM__, 5, 21)                         \
    X(APX, __APX_F__, 6, 21)
/* For the code that asks, whatever the flags. */
#define RT_ON_ANY_CPU __attribute__((noinline, target("no-sse3,no-bmi,no-bmi2")))
#elif defined(__aarch64__)
#define RT_EACH_FEATURE(X)                               \
    X(ATOMICS, __ARM_FEATURE_ATOMICS, 0, 8)              \
    X(FP16, __ARM_FEATURE_FP16_VECTOR_ARITHMETIC, 0, 10) \
    X(RDM, __ARM_FEATURE_QRDMX, 0, 12)                   \
    X(FCMA, __ARM_FEATURE_COMPLEX, 0, 14)                \
    X(RCPC, __ARM_FEATURE_RCPC, 0, 15)                   \
    X(SHA3, __ARM_FEATURE_SHA3, 0, 17)                   \
    X(DOTPROD, __ARM_FEATURE_DOTPROD, 0, 20)             \
    X(SVE, __ARM_FEATURE_SVE, 0, 22)                     \
    X(SVE2, __ARM_FEATURE_SVE2, 1, 1)                    \
    X(I8MM, __ARM_FEATURE_MATMUL_INT8, 1, 13)            \
    X(ARM_BF16, __ARM_FEATURE_BF16, 1, 14)
#define RT_ON_ANY_CPU __attribute__((noinline))
#else
#define RT_EACH_FEATURE(X)
#define RT_ON_ANY_CPU
#endif

#define RT_TEXT(words) #words
#define RT_FEATURE_NUMBER(name, macro, word, bit) RT_FEATURE_##name,
enum { RT_EACH_FEATURE(RT_FEATURE_NUMBER) RT_FEATURE_COUNT };
#define RT_HAS(name) (UINT64_C(1) << RT_FEATURE_##name)

RT_INLINE uint64_t rt_compiler_features(void)
{
#define RT_IF_DEFINED(name, macro, word, bit) \
    | (uint64_t)(RT_TEXT(macro)[0] == '1') << RT_FEATURE_##name
    return 0 RT_EACH_FEATURE(RT_IF_DEFINED);
}

#define RT_CPUID(leaf, part, a, b, c, d) \
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(leaf), "c"(part))

static RT_ON_ANY_CPU RT_UNUSED uint64_t rt_cpu_features(void)
{
    uint32_t words[7] RT_UNUSED = {0};
    uint64_t unusable = 0;
#if defined(__x86_64__)
    enum { XGETBV = 1 << 27, AVX_STATE = 0x6, AVX512_STATE = 0xe6 };
    uint32_t leaves, parts = 0, saved = 0, a, b, c, d;
    RT_CPUID(0, 0, leaves, b, c, d);
    RT_CPUID(1, 0, a, b, words[0], d);
    RT_CPUID(0x80000001, 0, a, b, words[5], d);
    if (leaves >= 7)
        RT_CPUID(7, 0, parts, words[1], words[2], words[3]);
    if (parts >= 1)
        RT_CPUID(7, 1, words[4], b, c, words[6]);
    /* Wide registers are of use only if the system saves them. */
    if (words[0] & XGETBV)
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    unusable |= (saved & AVX_STATE) == AVX_STATE ? 0 : RT_HAS(AVX) | RT_HAS(AVX2);
    unusable |= (saved & AVX512_STATE) == AVX512_STATE ? 0 : RT_HAS(AVX512F);
#elif defined(__aarch64__) && defined(__linux__)
    words[0] = (uint32_t)getauxval(AT_HWCAP);
    words[1] = (uint32_t)getauxval(AT_HWCAP2);
#else
    words[0] = words[1] = UINT32_MAX; /* there is nobody to ask */
#endif
#define RT_IF_PRESENT(name, macro, word, bit) \
    | (uint64_t)(words[word] >> bit & 1) << RT_FEATURE_##name
    return (0 RT_EACH_FEATURE(RT_IF_PRESENT)) & ~unusable;
}

#endif
