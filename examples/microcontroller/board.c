/* Starts a Cortex-M on QEMU's mps2 boards. A real board's SDK has its own such file. */
#include <stdint.h>
#include <stdlib.h>

void _start(void); /* the C library's, which sets up the stack and calls main */

#define CONFIGURATION (*(volatile uint32_t *)0xe000ed14)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)

static void reset(void)
{
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xf << 20;
    __asm__ volatile("dsb\n\tisb");
#endif
#ifdef __ARM_ARCH_6M__
    CONFIGURATION |= 1 << 3; /* an unaligned access is a fault, as on a real Cortex-M0 */
#endif
    _start();
}

static void fault(void)
{
    _Exit(EXIT_FAILURE);
}

static uint64_t first_stack[32];

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {first_stack + 32, {reset, fault, fault}};
