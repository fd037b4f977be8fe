/* The kernels that test_kernel() gives. */
#include "portable.h"

KERNEL void nothing(void)
{
}

KERNEL void store(__global uint *word, uint value)
{
    *word = value;
}

KERNEL void set_words(__global uint *words, uint count, uint value)
{
    ulong i = get_global_id(0);
    if (i < count)
        words[i] = value;
}

KERNEL void add_words(__global uint *out, const __global uint *in, uint count, uint addend)
{
    ulong i = get_global_id(0);
    if (i < count)
        out[i] = in[i] + addend;
}

KERNEL void saxpy(__global float *y, const __global float *x, float a, uint count)
{
    ulong i = get_global_id(0);
    if (i < count)
        y[i] += a * x[i];
}

/* The result depends on every value, on their order, and on each being applied once. */
KERNEL void mix(__global uint *word, uint value)
{
    *word = *word * 31 + value;
}

KERNEL void count_threads(__global uint *counter)
{
    atomic_add_u32(counter, 1);
}

/* Sets words[0], then stays until words[1] is not 0. Needs fine-grained memory. */
KERNEL void spin(__global uint *words)
{
    store_release_u32(&words[0], 1u);
    while (!load_acquire_u32(&words[1]))
        short_sleep();
}

KERNEL void crash(void)
{
    trap();
}
