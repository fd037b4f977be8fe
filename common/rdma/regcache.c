/* The registration cache's public calls. A hit and its put are the warm path: they take no lock,
 * and write only to cache lines of the calling thread's lane. regcache.h has the design. */
#include "regcache.h"

#include "route.h"

#include <stdlib.h>
#include <string.h>

static THREAD_LOCAL uint32_t lane_plus_one;

static COLD uint32_t assign_lane(void)
{
    static _Atomic uint32_t threads;
    return lane_plus_one = atomic_fetch_add(&threads, 1) % LANES + 1;
}

static inline uint32_t thread_lane(void)
{
    return (likely(lane_plus_one) ? lane_plus_one : assign_lane()) - 1;
}

keel_status keel_regcache_create(const keel_regcache_opts *given, keel_regcache **out)
{
    ENTER();
    REQUIRE(out);
    *out = NULL;
    TRY(process_start());
    keel_regcache_opts opts;
    TRY(opts_read(&opts, sizeof(opts), given, "keel_regcache_opts"));
    if (!opts.reg || !opts.dereg)
        return fail_argument("a registration cache needs a registrar: set both reg and dereg in "
                             "keel_regcache_opts, or give keel_verbs_regcache_create a protection "
                             "domain that is not NULL");
    if (opts.reserved)
        return fail_argument("keel_regcache_opts.reserved is %u, and must be 0", opts.reserved);
    TRY(route_check(opts.route));

    keel_regcache *cache = aligned_alloc(_Alignof(keel_regcache), sizeof(*cache));
    if (!cache)
        return fail_heap("a registration cache");
    memset(cache, 0, sizeof(*cache));
    keel_status status = index_init(&cache->index);
    if (status != KEEL_OK) {
        free(cache);
        return status;
    }
    cache->opts = opts;
    list_init(&cache->parked);
    list_init(&cache->audited);
    *out = cache;
    return KEEL_OK;
}

static bool is_entry_of(const struct hold *hold, const void *cache)
{
    return hold->ops == &entry_ops && entry_of(hold)->cache == cache;
}

/* Deregisters every entry that passes the filter or, if one is in use, none. */
static keel_status drop_entries(const struct hold_filter *filter, const char *action)
{
    keel_status status = KEEL_OK;
    holds_lock();
    const struct hold *hold = holds_find_in_use(filter);
    if (!hold && !holds_drop(filter, DROP_IDLE))
        hold = holds_find(filter);
    if (hold)
        status =
            fail(KEEL_ERR_BUSY,
                 "cannot %s while the registration of %zu bytes at %p is in use: put it first",
                 action, (size_t)(hold->range.end - hold->range.start), (void *)hold->range.start);
    holds_unlock();
    return status;
}

keel_status keel_regcache_destroy(keel_regcache *cache)
{
    ENTER();
    if (!cache)
        return KEEL_OK;
    TRY(drop_entries(&(struct hold_filter){0, UINTPTR_MAX, is_entry_of, cache},
                     "destroy the cache"));
    index_destroy(&cache->index);
    free(cache);
    return KEEL_OK;
}

keel_status keel_regcache_invalidate(keel_regcache *cache, void *ptr, size_t size)
{
    ENTER();
    REQUIRE(cache);
    TRY(target_check_range(ptr, size));
    /* A key reaches whole pages. */
    struct hold_filter filter = {align_down((uintptr_t)ptr, host_page_size()),
                                 align_up((uintptr_t)ptr + size, host_page_size()), is_entry_of,
                                 cache};
    return drop_entries(&filter, "invalidate the range");
}

static inline void count_hit(keel_regcache *cache, uint32_t lane, keel_reg *reg)
{
    uint64_t hits = atomic_fetch_add_explicit(&cache->lanes[lane].hits, 1, memory_order_relaxed);
    store_relaxed(&reg->stamp, load_relaxed(&cache->epoch) | (uint32_t)hits);
}

/* `*out` is NULL, or a use that stands only if its buffer does. */
static __attribute__((noinline)) keel_status get_slowly(keel_regcache *cache, keel_device *device,
                                                        void *ptr, size_t size, uint32_t access,
                                                        keel_reg **out)
{
    keel_reg *reg = *out;
    bool hit = reg && cache_confirm(reg);
    if (!hit) {
        *out = NULL;
        if (!ptr)
            return fail_argument("keel_regcache_get: `ptr` is NULL");
        TRY(cache_find_or_register(cache, device, ptr, size, access, thread_lane(), out, &hit));
    }
    if (hit)
        count_hit(cache, thread_lane(), *out);
    return KEEL_OK;
}

keel_status keel_regcache_get(keel_regcache *cache, keel_device *device, void *ptr, size_t size,
                              uint32_t access, keel_reg **out)
{
    ENTER();
    REQUIRE(cache);
    REQUIRE(out);
    uint32_t lane = thread_lane();
    keel_reg *reg =
        likely(size) ? index_try_use(&cache->index, lane, (uintptr_t)ptr, size, access) : NULL;
    *out = reg;
    if (unlikely(!reg || reg->entry->checks_id))
        return get_slowly(cache, device, ptr, size, access, out);
    count_hit(cache, lane, reg);
    return KEEL_OK;
}

static __attribute__((noinline)) keel_status put_slowly(keel_reg *reg)
{
    holds_lock();
    bool was_in_use = cache_put_locked(reg);
    holds_unlock();
    if (!was_in_use)
        return fail_argument("the registration %p was put more often than it was got", (void *)reg);
    return KEEL_OK;
}

keel_status keel_regcache_put(keel_regcache *cache, keel_reg *reg)
{
    ENTER();
    REQUIRE(cache);
    if (unlikely(!reg))
        return KEEL_OK;
    if (unlikely(reg->entry->cache != cache))
        return fail_argument("the registration %p comes from another cache", (void *)reg);
    /* Release order puts the caller's use of the handle before any deregistration. */
    uint64_t word = load_relaxed(&reg->word);
    do {
        if (unlikely(!(word & REG_USES) ||
                     (word & (REG_USES | REG_NOTIFY)) == (REG_USE | REG_NOTIFY)))
            return put_slowly(reg);
    } while (unlikely(!atomic_compare_exchange_weak_explicit(
        &reg->word, &word, word - REG_USE, memory_order_release, memory_order_relaxed)));
    return KEEL_OK;
}

void *keel_reg_handle(const keel_reg *reg)
{
    return reg ? reg->entry->handle : NULL;
}

keel_route keel_reg_route(const keel_reg *reg)
{
    return reg ? reg->entry->route : KEEL_ROUTE_AUTO;
}

keel_status keel_regcache_get_stats(keel_regcache *cache, keel_regcache_stats *out)
{
    ENTER();
    REQUIRE(cache);
    holds_lock();
    keel_regcache_stats stats = cache->stats;
    holds_unlock();
    for (uint32_t lane = 0; lane < LANES; lane++)
        stats.hits += load_relaxed(&cache->lanes[lane].hits);
    return info_write(out, &stats, sizeof(stats), "keel_regcache_stats");
}
