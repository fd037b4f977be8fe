/* Stands between the library and what it calls: the heap, and either driver.
 *
 * The programs here link the library's objects with --wrap, so its dlsym gives forwarding functions
 * in place of the driver's. The shim can fail a call, misbehave as drivers may, and count what is
 * live. Any thread may call into it; set `shim` while no other thread is inside Keel. */
#ifndef KEEL_TESTS_SHIM_H
#define KEEL_TESTS_SHIM_H

#include <stdbool.h>

enum victim {
    DRIVER_CALL,
    HEAP_CALL /* an allocation, or the start of a thread */
};

/* Fails the nth such call from now, counting from 1; 0 fails none. */
void shim_fail(enum victim victim, long nth);

/* The function that was made to fail since then, or NULL. */
const char *shim_failed_call(void);

enum resource {
    HEAP_BLOCKS,
    DRIVER_MEMORY, /* allocations, pages, mappings, address ranges, locks and imports */
    DRIVER_SIGNALS,
    DRIVER_QUEUES,
    DRIVER_OBJECTS, /* modules, graphs, contexts */
    RESOURCES
};

long shim_live(enum resource resource);

/* Of all driver functions, by this thread. */
long shim_driver_calls(void);

struct shim_settings {
    bool early_waits;              /* every wait of the driver returns at once */
    long signal_limit;             /* of live signals or events; 0 for none */
    const char *missing_functions; /* a pattern of names that dlsym does not find */
    const char *missing_libraries; /* likewise, for dlopen */
};

extern struct shim_settings shim;

/* The real dlsym, for a program's own use of a library. */
void *__real_dlsym(void *library, const char *name);

/* For the shim's own parts. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAP(result, name, ...)                                                                    \
    result __real_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__)
/* NOLINTEND(bugprone-macro-parentheses) */

bool shim_should_fail(enum victim victim, const char *name);
void shim_count(enum resource resource, long change);

#endif
