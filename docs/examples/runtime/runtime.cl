/* The two kernels of the runtime's step. */
#include "portable.h"

KERNEL void square(__global const uint *in, __global uint *out, uint count)
{
    ulong i = get_global_id(0);

    if (i < count)
        out[i] = in[i] * in[i];
}

/* Each element less the one before it. */
KERNEL void difference(__global const uint *in, __global uint *out, uint count)
{
    ulong i = get_global_id(0);

    if (i < count)
        out[i] = in[i] - (i > 0 ? in[i - 1] : 0);
}
