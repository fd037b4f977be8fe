/* A second module, whose kernel has the name of one in conformance.cl. */
#include "portable.h"

KERNEL void identify(__global uint *word)
{
    *word = 'B';
}
