/* Plays another library in the process, which uses test_device()'s driver directly. This is the
 * only part of the conformance tests that knows which driver that is. */
#ifndef KEEL_TESTS_CONFORMANCE_DRIVER_H
#define KEEL_TESTS_CONFORMANCE_DRIVER_H

#include <keel/keel.h>

#include <stdbool.h>

/* The calling thread's current context; always NULL where the driver has no such thing. */
bool driver_has_contexts(void); /* call it before the other two */
void *driver_context(void);
void driver_set_context(void *context);

/* Device memory, until the case ends. */
void *driver_allocate(size_t size);

/* Launches one thread on a native stream. The launcher's previous kernel must have finished. */
struct driver_launcher;
struct driver_launcher *driver_launcher_create(void);
void driver_launch(struct driver_launcher *launcher, void *native, keel_kernel *kernel,
                   void *const *args, uint32_t arg_count);

#endif
