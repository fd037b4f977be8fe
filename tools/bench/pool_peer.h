/* The one interface through which Keel's pool and its peers are measured. Each is thread-safe,
 * frees by address, and manages addresses with no memory behind them. */
#ifndef KEEL_BENCH_POOL_PEER_H
#define KEEL_BENCH_POOL_PEER_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define POOL_ALIGNMENT 256

struct allocator {
    const char *name;
    void *(*create)(void); /* NULL on failure */
    void (*destroy)(void *self);
    /* These give 0 on success. */
    int (*allocate)(void *self, size_t size, void **out);
    int (*free)(void *self, void *ptr);
};

/* Each peer is a module of its own, which exports this. So the keel command needs neither the
 * peers' libraries nor a C++ runtime to start. */
__attribute__((visibility("default"))) extern const struct allocator keel_bench_allocator;

#ifdef __cplusplus
}
#endif

#endif
