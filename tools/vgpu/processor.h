/* The one thread that does the work of every GPU: it polls doorbells and steps the queues. */
#ifndef KEEL_VGPU_PROCESSOR_H
#define KEEL_VGPU_PROCESSOR_H

#include <stdint.h>

void processor_reset(void);

/* Starts the thread, or wakes it for a new queue. The caller holds the device lock. 0 or -errno. */
int processor_start(void);

/* Ends a long sleep, because there may be work. Any thread may call; it takes no lock. */
void processor_nudge(void);

/* For a queue that is being stepped: it has something to do at that time. */
void processor_wake_at(uint64_t time_ns);

#endif
