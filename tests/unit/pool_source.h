/* A source of addresses with no memory behind them, which checks how a pool uses it. */
#ifndef KEEL_TESTS_POOL_SOURCE_H
#define KEEL_TESTS_POOL_SOURCE_H

#include "support.h"

#define FAKE_CHUNKS 4096

struct fake {
    pthread_mutex_t lock;
    uintptr_t next;
    size_t held, limit, last_size;
    unsigned acquires, releases, count;
    struct {
        void *base;
        size_t size;
    } chunks[FAKE_CHUNKS];
    void (*before_acquire)(struct fake *fake);
    keel_source source;
    keel_pool *pool;
};

/* Chunks touch, so that a pool which merged across them would be caught. */
static inline keel_status fake_acquire(void *ctx, size_t size, size_t alignment, void **base)
{
    struct fake *fake = ctx;
    if (fake->before_acquire)
        fake->before_acquire(fake);
    pthread_mutex_lock(&fake->lock);
    fake->acquires++;
    bool fits = size <= fake->limit - fake->held && fake->count < FAKE_CHUNKS;
    if (fits) {
        *base = (void *)((fake->next + alignment - 1) & ~(alignment - 1));
        fake->next = (uintptr_t)*base + size;
        fake->held += fake->last_size = size;
        fake->chunks[fake->count].base = *base;
        fake->chunks[fake->count++].size = size;
    }
    pthread_mutex_unlock(&fake->lock);
    return fits ? KEEL_OK : KEEL_ERR_OUT_OF_MEMORY;
}

static inline void fake_release(void *ctx, void *base, size_t size)
{
    struct fake *fake = ctx;
    pthread_mutex_lock(&fake->lock);
    unsigned i = 0;
    while (i < fake->count && fake->chunks[i].base != base)
        i++;
    assert_true(i < fake->count);
    assert_int_equal(fake->chunks[i].size, size);
    fake->chunks[i] = fake->chunks[--fake->count];
    fake->held -= size;
    fake->releases++;
    pthread_mutex_unlock(&fake->lock);
}

/* Whether the range lies within one chunk that the pool holds. */
static inline bool fake_backs(struct fake *fake, const void *ptr, size_t size)
{
    bool found = false;
    pthread_mutex_lock(&fake->lock);
    for (unsigned i = 0; i < fake->count && !found; i++) {
        uintptr_t offset = (uintptr_t)ptr - (uintptr_t)fake->chunks[i].base;
        found = offset < fake->chunks[i].size && size <= fake->chunks[i].size - offset;
    }
    pthread_mutex_unlock(&fake->lock);
    return found;
}

static inline void fake_end(void *ctx)
{
    struct fake *fake = ctx;
    assert_ok(keel_pool_destroy(fake->pool));
    assert_int_equal(fake->held, 0);
    free(fake);
}

/* When the case ends, `pool` is destroyed and must have given everything back. */
static inline struct fake *fake_new(void)
{
    struct fake *fake = calloc(1, sizeof(*fake));
    assert_non_null(fake);
    pthread_mutex_init(&fake->lock, NULL);
    fake->next = (uintptr_t)1 << 40;
    fake->limit = SIZE_MAX;
    fake->source = (keel_source){sizeof(keel_source), fake, fake_acquire, fake_release};
    test_defer(fake_end, fake);
    return fake;
}

static inline keel_status fake_create(struct fake *fake, keel_pool_opts opts)
{
    opts.struct_size = sizeof(opts);
    opts.source = &fake->source;
    return keel_pool_create(NULL, &opts, &fake->pool);
}

static inline struct fake *fake_pool(keel_pool_opts opts)
{
    struct fake *fake = fake_new();
    assert_ok(fake_create(fake, opts));
    return fake;
}

#endif
