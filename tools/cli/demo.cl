/* The kernel of `keel demo`. */
#include "portable.h"

KERNEL void scale_and_add(__global uint *words, uint count, uint factor, uint addend)
{
    ulong i = get_global_id(0);
    if (i < count)
        words[i] = words[i] * factor + addend;
}
