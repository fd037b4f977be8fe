/* What the rest of the library asks of a pool. Any thread may call. */
#ifndef KEEL_COMMON_POOL_POOL_H
#define KEEL_COMMON_POOL_POOL_H

#include <keel/pool.h>

#include <stdbool.h>

/* The live block around `ptr`. False if that part of the pool is free. */
bool pool_find_block(keel_pool *pool, const void *ptr, void **base, size_t *size);

#endif
