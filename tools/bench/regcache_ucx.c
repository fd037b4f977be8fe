/* UCX's registration cache, with a registrar that only counts. It is a module of its own, since
 * loading UCX hooks mmap and signals, and `keel` must start without it. One cache at a time. */
#include "regcache.h"

#include <ucm/api/ucm.h>
#include <ucp/api/ucp_version.h>
#include <ucs/memory/rcache.h>

#include <limits.h>

#define TEXT_(number) #number
#define TEXT(number)  TEXT_(number)

static size_t registrations;

static ucs_status_t count_registration(void *context, ucs_rcache_t *cache, void *argument,
                                       ucs_rcache_region_t *region, uint16_t flags)
{
    (void)context, (void)cache, (void)argument, (void)region, (void)flags;
    registrations++;
    return UCS_OK;
}

static void deregister(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region)
{
    (void)context, (void)cache, (void)region;
}

static void describe(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region, char *text,
                     size_t size)
{
    (void)context, (void)cache, (void)region, (void)size;
    *text = '\0';
}

static inline bool get_and_put(ucs_rcache_t *cache, void *buffer, size_t size)
{
    ucs_rcache_region_t *region;
#ifdef UCX_ALIGNMENT_IN_PARAMS
    if (ucs_rcache_get(cache, buffer, size, PROT_READ | PROT_WRITE, NULL, &region) != UCS_OK)
#else
    if (ucs_rcache_get(cache, buffer, size, size, PROT_READ | PROT_WRITE, NULL, &region) != UCS_OK)
#endif
        return false;
    ucs_rcache_region_put(cache, region);
    return true;
}

static void *create(const struct buffers *buffers)
{
    /* Newer versions also have `merge`, which buffers that lie apart never call. */
    static const ucs_rcache_ops_t ops = {
        .mem_reg = count_registration, .mem_dereg = deregister, .dump_region = describe};
    ucs_rcache_params_t params = {
        .region_struct_size = sizeof(ucs_rcache_region_t),
#ifdef UCX_ALIGNMENT_IN_PARAMS
        .alignment = buffers->size,
        .max_alignment = buffers->size,
#endif
        .ucm_events = UCM_EVENT_VM_UNMAPPED,
        .ops = &ops,
        .max_regions = ULONG_MAX,
        .max_size = SIZE_MAX,
        .max_unreleased = SIZE_MAX,
    };
    ucs_rcache_t *cache;
    if (ucs_rcache_create(&params, "keel bench", NULL, &cache) != UCS_OK)
        return NULL;
    registrations = 0;
    for (size_t i = 0; i < buffers->count; i++) {
        if (!get_and_put(cache, buffer_at(buffers, i), buffers->size)) {
            ucs_rcache_destroy(cache);
            return NULL;
        }
    }
    return cache;
}

static bool run(void *cache, const struct buffers *buffers, uint32_t seed, size_t gets)
{
    for (; gets; gets--)
        if (!get_and_put(cache, random_buffer(buffers, &seed), buffers->size))
            return false;
    return true;
}

static size_t destroy(void *cache)
{
    ucs_rcache_destroy(cache);
    return registrations;
}

__attribute__((visibility("default"))) const struct ucx_peer keel_bench_ucx = {
    "UCX " TEXT(UCP_API_MAJOR) "." TEXT(UCP_API_MINOR), create, run, destroy};
