/* A peer: the Unified Memory Framework's disjoint pool, with no limit on what it keeps. */
#include <stdatomic.h>
#include <stdint.h>

#include <umf/memory_pool.h>
#include <umf/memory_provider.h>
#include <umf/pools/pool_disjoint.h>

#include "pool_peer.h"

#define SLAB_SIZE ((size_t)2 << 20)

/* UMF tracks all its pools in one table, so addresses never repeat in a process. */
static _Atomic uintptr_t next_address = (uintptr_t)1 << 52;

static umf_result_t provider_open(const void *params, void **provider)
{
    (void)params;
    *provider = (void *)&next_address;
    return UMF_RESULT_SUCCESS;
}

static umf_result_t provider_close(void *provider)
{
    (void)provider;
    return UMF_RESULT_SUCCESS;
}

static umf_result_t provider_allocate(void *provider, size_t size, size_t alignment, void **ptr)
{
    (void)provider, (void)alignment;
    *ptr = (void *)atomic_fetch_add(&next_address, (size + SLAB_SIZE - 1) / SLAB_SIZE * SLAB_SIZE);
    return UMF_RESULT_SUCCESS;
}

static umf_result_t provider_free(void *provider, void *ptr, size_t size)
{
    (void)provider, (void)ptr, (void)size;
    return UMF_RESULT_SUCCESS;
}

static umf_result_t provider_error(void *provider, const char **message, int32_t *error)
{
    (void)provider;
    *message = "";
    *error = 0;
    return UMF_RESULT_SUCCESS;
}

static umf_result_t provider_page_size(void *provider, size_t size, size_t *page_size)
{
    (void)provider, (void)size;
    *page_size = SLAB_SIZE;
    return UMF_RESULT_SUCCESS;
}

static umf_result_t provider_least_page_size(void *provider, const void *ptr, size_t *page_size)
{
    (void)ptr;
    return provider_page_size(provider, 0, page_size);
}

static umf_result_t provider_name(void *provider, const char **name)
{
    (void)provider;
    *name = "addresses";
    return UMF_RESULT_SUCCESS;
}

static const umf_memory_provider_ops_t provider_ops = {
    .version = UMF_PROVIDER_OPS_VERSION_CURRENT,
    .initialize = provider_open,
    .finalize = provider_close,
    .alloc = provider_allocate,
    .free = provider_free,
    .get_last_native_error = provider_error,
    .get_recommended_page_size = provider_page_size,
    .get_min_page_size = provider_least_page_size,
    .get_name = provider_name,
};

static void *create(void)
{
    umf_disjoint_pool_params_handle_t params;
    umf_memory_provider_handle_t provider;
    umf_memory_pool_handle_t pool = NULL;
    if (umfDisjointPoolParamsCreate(&params))
        return NULL;
    if (!umfDisjointPoolParamsSetSlabMinSize(params, SLAB_SIZE) &&
        !umfDisjointPoolParamsSetMinBucketSize(params, POOL_ALIGNMENT) &&
        !umfDisjointPoolParamsSetMaxPoolableSize(params, (size_t)1 << 32) &&
        !umfDisjointPoolParamsSetCapacity(params, SIZE_MAX) &&
        !umfMemoryProviderCreate(&provider_ops, NULL, &provider) &&
        umfPoolCreate(umfDisjointPoolOps(), provider, params, UMF_POOL_CREATE_FLAG_OWN_PROVIDER,
                      &pool))
        umfMemoryProviderDestroy(provider);
    umfDisjointPoolParamsDestroy(params);
    return pool;
}

static void destroy(void *self)
{
    umfPoolDestroy(self);
}

static int allocate(void *self, size_t size, void **out)
{
    *out = umfPoolMalloc(self, size);
    return !*out;
}

static int release(void *self, void *ptr)
{
    return umfPoolFree(self, ptr);
}

const struct allocator keel_bench_allocator = {"UMF", create, destroy, allocate, release};
