/* The kernels of `keel bench`. */
#include "portable.h"

#include <keel/channel_kernel.h>

/* As little work as still proves that it ran, with all four arguments. */
KERNEL void tally(__global uint *counter, uint a, uint b, ulong c)
{
    atomic_add_u32(counter, a + b + (uint)c);
}

KERNEL void echo(__global void *channel)
{
    keel_port port;
    ulong message;
    keel_port_open(&port, channel);
    while (keel_port_receive(&port, &message, sizeof(message)) &&
           keel_port_send(&port, &message, sizeof(message)))
        ;
}
