/* The shim's counters, and its wrappers of the heap. */
#include "shim.h"

#include "support.h"

#include <errno.h>

struct shim_settings shim;

static _Atomic long countdowns[2], live[RESOURCES];
static const char *_Atomic failed_call;

void shim_fail(enum victim victim, long nth)
{
    failed_call = NULL;
    countdowns[victim] = nth;
}

const char *shim_failed_call(void)
{
    return failed_call;
}

/* Relaxed, so that the shim adds no ordering that would hide a race from TSan. */
bool shim_should_fail(enum victim victim, const char *name)
{
    if (atomic_load_explicit(&countdowns[victim], memory_order_relaxed) <= 0 ||
        atomic_fetch_sub_explicit(&countdowns[victim], 1, memory_order_relaxed) != 1)
        return false;
    failed_call = name;
    return true;
}

void shim_count(enum resource resource, long change)
{
    atomic_fetch_add_explicit(&live[resource], change, memory_order_relaxed);
}

long shim_live(enum resource resource)
{
    return live[resource];
}

static void *counted(void *block)
{
    shim_count(HEAP_BLOCKS, block != NULL);
    return block;
}

static bool heap_fails(const char *name)
{
    if (!shim_should_fail(HEAP_CALL, name))
        return false;
    errno = ENOMEM;
    return true;
}

WRAP(void *, malloc, size_t size)
{
    return heap_fails("malloc") ? NULL : counted(__real_malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return heap_fails("calloc") ? NULL : counted(__real_calloc(count, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
    return heap_fails("aligned_alloc") ? NULL : counted(__real_aligned_alloc(alignment, size));
}

WRAP(void *, realloc, void *block, size_t size)
{
    if (heap_fails("realloc"))
        return NULL;
    return block ? __real_realloc(block, size) : counted(__real_realloc(NULL, size));
}

WRAP(char *, strdup, const char *text)
{
    return heap_fails("strdup") ? NULL : counted(__real_strdup(text));
}

WRAP(char *, strndup, const char *text, size_t size)
{
    return heap_fails("strndup") ? NULL : counted(__real_strndup(text, size));
}

WRAP(void, free, void *block)
{
    shim_count(HEAP_BLOCKS, -(block != NULL));
    __real_free(block);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
     void *(*run)(void *ctx), void *ctx)
{
    return heap_fails("pthread_create") ? EAGAIN
                                        : __real_pthread_create(thread, attributes, run, ctx);
}
