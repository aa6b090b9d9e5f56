/* Starts a program on QEMU's Cortex-M4 board, mps2-an386. Newlib's semihosting does the rest. */
#include <stdint.h>
#include <stdlib.h>

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88u)

void _start(void);

static void on_reset(void) {
    COPROCESSOR_ACCESS |= 0xFu << 20; /* switches the floating-point unit on */
    __asm__ volatile("dsb\n isb");
    _start();
}

static void on_fault(void) { _Exit(99); }

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*handlers[3])(void);
} vectors = {0x20400000u, {on_reset, on_fault, on_fault}};
