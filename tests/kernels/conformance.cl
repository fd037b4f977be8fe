/* The kernels that test_kernel() gives. */
#include "portable.h"

#include <keel/channel_kernel.h>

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

/* Tells this module from that of other.cl. */
KERNEL void identify(__global uint *word)
{
    *word = 'A';
}

/* The packed arguments are 10 bytes in PTX and 12 on AMD. */
KERNEL void store_short(__global int *word, short value)
{
    *word = value;
}

KERNEL void widen(__global ulong *out, uchar a, ulong b, ushort c, uint d, uchar e)
{
    out[0] = a;
    out[1] = b;
    out[2] = c;
    out[3] = d;
    out[4] = e;
}

/* sizes[0..2] get the block's size and sizes[3..5] the grid's; each thread adds to its own cell. */
KERNEL void geometry(__global uint *sizes, __global uint *cells)
{
    ulong cell = (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) +
                 get_global_id(0);
    cells[cell] += (uint)cell + 1;
    if (cell == 0) {
        sizes[0] = get_local_size(0);
        sizes[1] = get_local_size(1);
        sizes[2] = get_local_size(2);
        sizes[3] = get_num_groups(0);
        sizes[4] = get_num_groups(1);
        sizes[5] = get_num_groups(2);
    }
}

/* One sum for each block of 256. */
KERNEL void sum_blocks(__global uint *sums, const __global uint *in)
{
    SHARED_ARRAY(uint, partial, 256);
    uint i = get_local_id(0);
    partial[i] = in[get_global_id(0)];
    for (uint step = 128; step; step /= 2) {
        block_barrier();
        if (i < step)
            partial[i] += partial[i + step];
    }
    if (i == 0)
        sums[get_group_id(0)] = partial[0];
}

/* out[i] = count - 1 - i + 1000 * (i % 64), by way of `count` dynamic words and 64 static ones.
 * One block of 64. */
KERNEL void reverse_shared(__global uint *out, uint count)
{
    SHARED_ARRAY(uint, fixed, 64);
    SHARED uint *words = dynamic_shared();
    uint lane = get_local_id(0);
    fixed[63 - lane] = 1000 * (63 - lane);
    for (uint i = lane; i < count; i += 64)
        words[i] = i;
    block_barrier();
    for (uint i = lane; i < count; i += 64)
        out[i] = words[count - 1 - i] + fixed[lane];
}

/* out[i] = i * ((i + pick) % 200), from a table too large for registers. */
KERNEL void use_scratch(__global uint *out, uint pick)
{
    volatile uint table[200];
    uint i = (uint)get_global_id(0);
    for (uint k = 0; k < 200; k++)
        table[k] = i * k;
    out[i] = table[(i + pick) % 200];
}

__global uint tally[4] = {7, 8, 9, 10};

KERNEL void add_to_tally(uint index, uint addend)
{
    tally[index] += addend;
}

/* For each round, waits until words[0] reaches it and answers with twice words[2] in words[3]. */
KERNEL void ping_pong(__global uint *words, uint rounds)
{
    for (uint round = 1; round <= rounds; round++) {
        while (load_acquire_u32(&words[0]) != round)
            short_sleep();
        words[3] = 2 * words[2];
        store_release_u32(&words[1], round);
    }
}

/* Sends each message back with 1 added to every byte, and at the end tells how many it sent. */
KERNEL void echo(__global void *channel, uint size, __global uint *count)
{
    keel_port port;
    uchar message[256];
    uint sent = 0;
    keel_port_open(&port, channel);
    while (keel_port_receive(&port, message, size)) {
        for (uint i = 0; i < size; i++)
            message[i]++;
        if (!keel_port_send(&port, message, size))
            break;
        sent++;
    }
    *count = sent;
}

struct table {
    uint words[750];
};

/* Arguments so large that their space runs out before a stream's depth does. */
KERNEL void store_ends(__global uint *out, struct table table)
{
    out[0] = table.words[0];
    out[1] = table.words[749];
}
