/* The kernels of the virtual GPU's own tests. Every argument is 8 bytes wide. */
#include "portable.h"

KERNEL void store(__global uint *word, ulong value)
{
    *word = value;
}

KERNEL void copy_word(__global uint *to, const __global uint *from)
{
    *to = *from;
}

KERNEL void count(__global uint *counter)
{
    atomic_add_u32(counter, 1);
}

/* Takes the next ticket, and so records when it ran. */
KERNEL void take_ticket(__global uint *counter, __global uint *ticket)
{
    *ticket = atomic_add_u32(counter, 1);
}

KERNEL void report_size(__global uint *size)
{
    *size = get_global_size(0);
}

KERNEL void wait_for(__global uint *flag)
{
    while (!load_acquire_u32(flag))
        short_sleep();
}

/* Polls with no fence, which is enough for fine-grained memory only. */
KERNEL void poll_unfenced(volatile __global uint *flag, __global uint *started)
{
    while (!*flag)
        *(volatile __global uint *)started = 1;
}

/* Releases its write itself, and stays until the host has answered. */
KERNEL void publish(__global uint *word, __global uint *flags)
{
    *word = 7;
    fence_system();
    store_release_u32(&flags[0], 1u);
    while (!load_acquire_u32(&flags[1]))
        short_sleep();
}

/* The same with no release. */
KERNEL void linger(volatile __global uint *word, volatile __global uint *flags)
{
    *word = 7;
    flags[0] = 1;
    while (!flags[1])
        short_sleep();
}

KERNEL void use_scratch(__global uint *out, ulong step)
{
    volatile uint table[64];
    for (uint i = 0; i < 64; i++)
        table[i] = i + get_global_id(0);
    out[get_global_id(0)] = table[step % 64];
}

KERNEL void crash(void)
{
    trap();
}

KERNEL void unknown_instruction(void)
{
    __asm__ volatile(".long 0xbfff0000");
}
