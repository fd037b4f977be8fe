/* Kernels for the double's own tests. */
#include "portable.h"

struct wide {
    uchar tag;
    ulong words[15];
};

__global uint counter = 40;

KERNEL void bump(__global uint *out)
{
    *out = ++counter;
}

KERNEL void poke(__global uint *word)
{
    *word = 1;
}

KERNEL void crash(void)
{
    trap();
}

KERNEL void add_at_system_scope(__global uint *word)
{
    atomic_add_system_u32(word, 1);
}

KERNEL void take_wide(__global ulong *out, short small, struct wide wide, float real)
{
    *out = small + wide.tag + wide.words[14] + (ulong)real;
}

/* Each thread adds its number in the grid to the word of that number. */
KERNEL void number_threads(__global uint *words)
{
    ulong i = get_global_id(0) +
              get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2));
    words[i] += i;
}

/* Sums each block's numbers, through static and then dynamic shared memory. */
KERNEL void sum_blocks(__global uint *total)
{
    SHARED_ARRAY(uint, reversed, 256);
    SHARED uint *sums = dynamic_shared();
    uint id = get_local_id(0), size = get_local_size(0);
    reversed[size - 1 - id] = get_global_id(0);
    block_barrier();
    sums[id] = reversed[id];
    for (uint step = size / 2; step; step /= 2) {
        block_barrier();
        if (id < step)
            sums[id] += sums[id + step];
    }
    if (id == 0)
        atomic_add_u32(total, sums[0]);
}

/* Every thread waits for all the others, and then for the CPU. */
KERNEL void gather(__global uint *arrived, __global uint *flags)
{
    atomic_add_u32(arrived, 1);
    while (*(volatile __global uint *)arrived < get_global_size(0))
        short_sleep();
    store_release_u32(&flags[0], 1);
    while (!load_acquire_u32(&flags[1]))
        short_sleep();
}

/* Thread 0 waits for thread 1 and never sleeps, and the other way round. */
KERNEL void spin_hard(volatile __global uint *words)
{
    words[get_local_id(0)] = 1;
    while (!words[1 - get_local_id(0)])
        continue;
}
