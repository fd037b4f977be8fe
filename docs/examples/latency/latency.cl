/* The same work, adding one to a number, as a kernel per request and as one that stays. */
#include "portable.h"

#include <keel/channel_kernel.h>

KERNEL void answer_once(__global ulong *answer, ulong question)
{
    *answer = question + 1;
}

/* Runs on one thread, until the CPU closes the channel. */
KERNEL void answer_all(__global void *channel)
{
    keel_port port;
    ulong number;

    keel_port_open(&port, channel);
    while (keel_port_receive(&port, &number, sizeof(number))) {
        number++;
        keel_port_send(&port, &number, sizeof(number));
    }
}
