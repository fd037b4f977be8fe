/* The interpreter's test kernels. Each takes an input and an output array. */
#include "formulas.h"

#define KERNEL(name) kernel void name(global u64 *in, global u64 *out)
#define LOCAL_ID     __builtin_amdgcn_workitem_id_x()
#define GROUP_ID     __builtin_amdgcn_workgroup_id_x()
#define ORDER        __ATOMIC_SEQ_CST

static void barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/* Inputs that vary by lane need vector instructions; those that vary by group get scalar ones. */
#define BOTH_WAYS(name)                                                                            \
    KERNEL(name##_by_lane)                                                                         \
    {                                                                                              \
        u32 i = GROUP_ID * 64 + LOCAL_ID;                                                          \
        name(in[3 * i], in[3 * i + 1], in[3 * i + 2], out + RESULTS * i);                          \
    }                                                                                              \
    KERNEL(name##_by_group)                                                                        \
    {                                                                                              \
        u32 i = GROUP_ID;                                                                          \
        name(in[3 * i], in[3 * i + 1], in[3 * i + 2], out + RESULTS * i);                          \
    }
FORMULAS(BOTH_WAYS)

/* The grid's size and the groups' come from the dispatch packet. */
KERNEL(coordinates)
{
    constant u16 *size = (constant u16 *)__builtin_amdgcn_dispatch_ptr() + 2;
    constant u32 *grid = (constant u32 *)__builtin_amdgcn_dispatch_ptr() + 3;
    u32 x = GROUP_ID * size[0] + LOCAL_ID;
    u32 y = __builtin_amdgcn_workgroup_id_y() * size[1] + __builtin_amdgcn_workitem_id_y();
    u32 z = __builtin_amdgcn_workgroup_id_z() * size[2] + __builtin_amdgcn_workitem_id_z();

    out[(z * grid[1] + y) * grid[0] + x] += x | y << 8 | z << 16;
}

KERNEL(sum_of_256)
{
    local u64 sums[256];

    sums[LOCAL_ID] = in[GROUP_ID * 256 + LOCAL_ID];
    for (u32 step = 128; step; step /= 2) {
        barrier();
        if (LOCAL_ID < step)
            sums[LOCAL_ID] += sums[LOCAL_ID + step];
    }
    if (LOCAL_ID == 0)
        out[GROUP_ID] = sums[0];
}

static __attribute__((noinline)) void add_to(u32 *anywhere, u32 amount)
{
    *anywhere += amount;
}

/* One flat instruction whose lanes go to all three address spaces. */
KERNEL(three_spaces)
{
    local u32 shared[64];
    u32 own = 100, id = LOCAL_ID;

    shared[id] = 200;
    add_to(id % 3 == 0 ? (u32 *)&own : id % 3 == 1 ? (u32 *)&shared[id] : (u32 *)&in[id], id);
    out[id] = own | (u64)shared[id] << 32;
}

#define APPLY_ATOMICS(space, words, value)                                                         \
    do {                                                                                           \
        __atomic_fetch_add(&(words)[0], value, ORDER);                                             \
        __atomic_fetch_xor(&(words)[1], value, ORDER);                                             \
        __atomic_fetch_max(&(words)[2], value, ORDER);                                             \
        __atomic_fetch_min((space i64 *)&(words)[3], (i64)(value), ORDER);                         \
        __atomic_fetch_sub((space u32 *)&(words)[4], (u32)(value), ORDER);                         \
        __atomic_fetch_or((space u32 *)&(words)[5], 1U << (value) % 29, ORDER);                    \
        u64 seen = 0;                                                                              \
        while (!__atomic_compare_exchange_n(&(words)[6], &seen, seen + 3, 0, ORDER, ORDER))        \
            ;                                                                                      \
        __atomic_fetch_add(&(words)[7], __atomic_fetch_add(&(words)[8], 1, ORDER), ORDER);         \
    } while (0)

/* Nine results in global memory, and then the same nine by way of the LDS. */
KERNEL(atomics)
{
    local u64 shared[9];
    u64 value = in[LOCAL_ID];

    if (LOCAL_ID < 9)
        shared[LOCAL_ID] = 0;
    barrier();
    APPLY_ATOMICS(global, out, value);
    APPLY_ATOMICS(local, shared, value);
    barrier();
    if (LOCAL_ID < 9)
        out[9 + LOCAL_ID] = shared[LOCAL_ID];
}

KERNEL(count_up)
{
    for (u64 i = 0; i < in[0]; i++)
        __atomic_fetch_add(out, 1 + (LOCAL_ID & 1), ORDER);
}

/* Spins without s_sleep, while the group's other waves are at a barrier. */
KERNEL(wait_for_flag)
{
    if (LOCAL_ID == 0) {
        while (!__atomic_load_n(in, __ATOMIC_ACQUIRE))
            ;
    }
    barrier();
    __builtin_amdgcn_fence(ORDER, ""); /* system scope */
    __atomic_fetch_add(out, 1, __ATOMIC_RELAXED);
}

/* No group ends before all in[0] have started. */
KERNEL(meet)
{
    __atomic_fetch_add(out, 1, ORDER);
    while (__atomic_load_n(out, ORDER) < in[0])
        __builtin_amdgcn_s_sleep(1);
}

KERNEL(copy_word)
{
    *out = *in;
}

KERNEL(trap)
{
    __builtin_trap();
}

KERNEL(index_shared)
{
    volatile local u32 shared[16];

    shared[in[0]] = 1;
}

KERNEL(index_private)
{
    volatile u32 own[16];

    own[in[0]] = 1;
}
