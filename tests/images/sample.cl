/* A small module with one of everything that a loader has to handle: arguments of mixed sizes,
 * hidden arguments, a required block, variables and a relocation. */
#include "portable.h"

__global int counter = 5;
__global int zeroes[100];
__global int *__global pointer = &counter;

KERNEL void mixed(__global int *out, short value)
{
    out[get_global_id(0)] = value + *pointer + zeroes[value];
}

KERNEL __attribute__((reqd_work_group_size(64, 2, 1))) void shaped(char index, __global int *out)
{
    out[(int)index] = 1;
}

KERNEL void empty(void)
{
}
