/* The registration cache: memory registered with a NIC once, and never stale. */
#ifndef KEEL_REGCACHE_H
#define KEEL_REGCACHE_H

#include <keel/pin.h>

KEEL_BEGIN_DECLS

/* the same values as libibverbs' */
enum {
    KEEL_ACCESS_LOCAL_WRITE = 1,
    KEEL_ACCESS_REMOTE_WRITE = 2,
    KEEL_ACCESS_REMOTE_READ = 4,
    KEEL_ACCESS_REMOTE_ATOMIC = 8,
    KEEL_ACCESS_RELAXED_ORDERING = 1 << 20
};

typedef struct keel_regcache_opts {
    size_t struct_size;
    /* Called with no Keel lock held. KEEL_ERR_UNSUPPORTED moves on to the next route;
     * KEEL_ERR_LIMIT evicts idle entries and tries again. */
    keel_status (*reg)(void *ctx, const keel_pin_info *pin, uint32_t access, void **handle);
    void (*dereg)(void *ctx, void *handle);
    void *ctx;
    size_t max_entries, max_bytes; /* of idle entries; 0 for no bound */
    keel_route route;
    uint32_t reserved;
} keel_regcache_opts;

typedef struct keel_regcache_stats {
    size_t struct_size;
    uint64_t hits, misses, evictions, invalidations, entries, bytes;
} keel_regcache_stats;

/* One cache per NIC domain; it serves every device. */
KEEL_API keel_status keel_regcache_create(const keel_regcache_opts *opts, keel_regcache **out);
KEEL_API keel_status keel_regcache_destroy(keel_regcache *cache);
/* A shareable pool is registered a chunk at a time. An idle entry is kept only where Keel
 * can tell when its memory goes away. A hit never grants remote rights beyond `access`. */
KEEL_API keel_status keel_regcache_get(keel_regcache *cache, keel_device *device, void *ptr,
                                       size_t size, uint32_t access, keel_reg **out);
KEEL_API keel_status keel_regcache_put(keel_regcache *cache, keel_reg *reg);
/* Deregisters whatever overlaps the range, so its keys stop working. KEEL_ERR_BUSY if in use. */
KEEL_API keel_status keel_regcache_invalidate(keel_regcache *cache, void *ptr, size_t size);
KEEL_API void *keel_reg_handle(const keel_reg *reg);
KEEL_API keel_status keel_regcache_get_stats(keel_regcache *cache, keel_regcache_stats *stats);

KEEL_END_DECLS

#endif
