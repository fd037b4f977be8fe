/* Growth by remapping: one range of addresses, with pages wherever blocks need them. Only pages
 * that lie wholly in free blocks move. Called under the pool's lock, which is left for the driver;
 * a thread touches only the pages of blocks that it has claimed. */
#include <inttypes.h>
#include <stdlib.h>

#include "rdma/hold.h"
#include "state.h"

/* Live blocks pin their addresses, so the range must be much larger than the memory in it. */
#define ADDRESS_FACTOR 8
#define MIN_RANGE      (4 * GIB)
#define MAX_RANGE      (4096 * GIB)

struct page {
    size_t position;
    block_id block; /* of a page that was claimed by itself */
};

/* Gives pages to some holes: the first `moves` come from `idle`, and the rest are new. */
struct plan {
    struct page *holes, *idle;
    size_t count, moves;
    uint64_t calls;
};

static size_t position_of(const keel_pool *pool, uint64_t address)
{
    return (address - (uintptr_t)pool->range->base) / pool->granule;
}

static void *address_of(const keel_pool *pool, size_t position)
{
    return (char *)pool->range->base + position * pool->granule;
}

static keel_status reserve_range(keel_pool *pool, struct span **range)
{
    uint64_t memory = MIN(MIN(pool->max_size, pool->region->info.size), MAX_RANGE / ADDRESS_FACTOR);
    uint64_t size = align_up(MAX(memory * ADDRESS_FACTOR, MIN_RANGE), pool->granule);
    for (;;) {
        keel_status status = span_reserve(pool->device, pool->region, size, pool->granule,
                                          pool->span_flags, pool, range);
        size = align_down(size / 2, pool->granule);
        /* Drivers differ in how they refuse a range. */
        if (status == KEEL_OK || status == KEEL_ERR_DEVICE_LOST ||
            size < MAX(pool->granule, 2 * (pool->alignment_mask + 1)))
            return status;
    }
}

keel_status remap_open(keel_pool *pool)
{
    pool->holes = calloc(1, sizeof(*pool->holes));
    if (!pool->holes)
        return fail_heap("a pool");
    struct span *range;
    TRY(reserve_range(pool, &range));
    block_id id;
    struct chunk chunk = {.base = (uintptr_t)range->base, .size = range->size, .span = range};
    keel_status status = chunk_adopt(pool, &chunk, &id);
    if (status != KEEL_OK) {
        span_free(range);
        return status;
    }
    pool->range = range;
    claim_end(pool, id, TAG_HOLE);
    return KEEL_OK;
}

/* ---- Idle pages ---- */

/* Claims pages of a free block from its end, until there are `wanted`. Needs two spares each. */
static void claim_pages_of(keel_pool *pool, block_id id, struct page *pages, size_t wanted,
                           size_t *count)
{
    const struct block *block = block_at(&pool->heap, id);
    uint64_t start = block->address, end = align_down(block_end(block), pool->granule);
    for (; *count < wanted && end >= start + pool->granule; end -= pool->granule) {
        size_t position = position_of(pool, end - pool->granule);
        if (!holds_busy(address_of(pool, position), pool->granule))
            pages[(*count)++] =
                (struct page){position, claim_range(pool, id, end - pool->granule, end)};
    }
}

/* Claims up to `wanted` pages that nothing uses or holds, from the smallest free blocks: the large
 * ones are the likeliest to serve a request where they are. */
static keel_status claim_idle(keel_pool *pool, struct page *pages, size_t wanted, size_t *count)
{
    struct heap *heap = &pool->heap;
    *count = 0;
    if (!heap_reserve(heap, 2 * wanted))
        return fail_heap("a pool's bookkeeping");
    /* What is left of a block goes to the front of its bin or to an earlier one, behind the walk.
     */
    bins_for_each(id, heap, &heap->free, pool->granule) {
        if (*count == wanted)
            break;
        claim_pages_of(pool, id, pages, wanted, count);
    }
    return KEEL_OK;
}

/* Ends the claims, by where the pages are now. Gives how many have left. */
static size_t settle_idle(keel_pool *pool, const struct page *pages, size_t count)
{
    size_t gone = 0;
    for (size_t i = 0; i < count; i++) {
        bool mapped = pool->range->pages[pages[i].position];
        claim_end(pool, pages[i].block, mapped ? TAG_FREE : TAG_HOLE);
        gone += !mapped;
    }
    return gone;
}

keel_status remap_trim(keel_pool *pool, uint64_t keep_bytes)
{
    uint64_t reserved = pool->reserved - pool->leaving;
    size_t wanted = (reserved - MIN(reserved, keep_bytes)) / pool->granule, count;
    if (!wanted)
        return KEEL_OK;
    struct page *pages = malloc(wanted * sizeof(*pages));
    if (!pages)
        return fail_heap("a list of a pool's pages");
    keel_status status = claim_idle(pool, pages, wanted, &count);
    pool->leaving += count * pool->granule;
    errand_begin(pool);
    for (size_t i = 0; i < count; i++)
        if (holds_evict(address_of(pool, pages[i].position), pool->granule))
            span_drop_page(pool->range, pages[i].position);
    errand_end(pool);
    pool->leaving -= count * pool->granule;
    size_t gone = settle_idle(pool, pages, count);
    pool->source_calls += gone;
    pool_note_reserved(pool, -(int64_t)(gone * pool->granule));
    free(pages);
    return status;
}

/* ---- Filling holes ---- */

/* Without the lock. Empties the holes again. A page that cannot go back is dropped. */
static void undo(keel_pool *pool, struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        size_t position = plan->holes[i].position;
        if (!pool->range->pages[position])
            continue;
        plan->calls++;
        if (i >= plan->moves ||
            span_move_page(pool->range, position, plan->idle[i].position) != KEEL_OK)
            span_drop_page(pool->range, position);
    }
}

/* Without the lock. New pages come first, since they are what usually fails. */
static keel_status carry_out(keel_pool *pool, struct plan *plan)
{
    for (size_t i = plan->count; i-- > 0;) {
        size_t position = plan->holes[i].position;
        plan->calls++;
        if (i >= plan->moves) {
            TRY(span_add_page(pool->range, position));
        } else if (holds_evict(address_of(pool, plan->idle[i].position), pool->granule)) {
            TRY(span_move_page(pool->range, plan->idle[i].position, position));
        } else {
            return fail(KEEL_ERR_OUT_OF_MEMORY,
                        "an idle page was pinned just as it was to move; pin live blocks only");
        }
    }
    return KEEL_OK;
}

/* Moves up to `moves` idle pages, and makes the rest. */
static keel_status fill(keel_pool *pool, struct plan *plan, size_t moves)
{
    TRY(claim_idle(pool, plan->idle, moves, &plan->moves));
    uint64_t new_bytes = (plan->count - plan->moves) * pool->granule;
    if (new_bytes > pool_room(pool)) {
        settle_idle(pool, plan->idle, plan->moves);
        return fail(KEEL_ERR_OUT_OF_MEMORY,
                    "%" PRIu64 " more bytes of pages would pass the cap; free blocks, or raise "
                    "max_size",
                    new_bytes);
    }
    plan->calls = 0;
    pool->arriving += new_bytes;
    errand_begin(pool);
    keel_status status = carry_out(pool, plan);
    if (status != KEEL_OK)
        undo(pool, plan);
    errand_end(pool);
    pool->arriving -= new_bytes;
    pool->source_calls += plan->calls;

    uint64_t gone_bytes = settle_idle(pool, plan->idle, plan->moves) * pool->granule;
    if (status == KEEL_OK)
        pool->remapped += gone_bytes;
    pool_note_reserved(pool, status == KEEL_OK ? (int64_t)new_bytes : -(int64_t)gone_bytes);
    return status;
}

/* Counts the pages that start in the claimed holes, and lists them if `pages` is given. */
static size_t list_holes(const keel_pool *pool, block_id first, block_id last, struct page *pages)
{
    size_t count = 0;
    for (block_id id = first, done = 0; done != last;
         done = id, id = block_at(&pool->heap, id)->right) {
        const struct block *block = block_at(&pool->heap, id);
        if (block->tag != (TAG_HOLE | TAG_CLAIMED))
            continue;
        size_t from = position_of(pool, align_up(block->address, pool->granule));
        size_t to = position_of(pool, align_up(block_end(block), pool->granule));
        for (size_t position = from; pages && position < to; position++)
            pages[count + position - from].position = position;
        count += to - from;
    }
    return count;
}

static keel_status fill_holes(keel_pool *pool, block_id first, block_id last, bool may_move,
                              uint64_t *new_bytes)
{
    struct plan plan = {.count = list_holes(pool, first, last, NULL)};
    *new_bytes = 0;
    if (!plan.count)
        return KEEL_OK;
    if (plan.count * pool->granule > pool->region->info.size)
        return fail(KEEL_ERR_OUT_OF_MEMORY, "the whole region has only %" PRIu64 " bytes",
                    pool->region->info.size);
    plan.holes = calloc(2 * plan.count, sizeof(*plan.holes));
    if (!plan.holes)
        return fail_heap("a list of a pool's pages");
    plan.idle = plan.holes + plan.count;
    list_holes(pool, first, last, plan.holes);

    bool moves_first = may_move && !(pool->flags & KEEL_POOL_KEEP);
    keel_status status = fill(pool, &plan, moves_first ? plan.count : 0);
    if (may_move && !moves_first && is_shortage(status))
        status = fill(pool, &plan, plan.count);
    *new_bytes = (plan.count - plan.moves) * pool->granule;
    free(plan.holes);
    return status;
}

keel_status remap_prefill(keel_pool *pool, uint64_t size)
{
    struct heap *heap = &pool->heap;
    size = align_up(size, pool->granule);
    block_id id = bins_search(heap, pool->holes, size, 1, UINT32_MAX);
    if (!id)
        return fail(KEEL_ERR_OUT_OF_MEMORY, "the driver gave only %zu bytes of addresses",
                    pool->range->size);
    if (!heap_reserve(heap, 2))
        return fail_heap("a pool's bookkeeping");
    id = claim_range(pool, id, 0, block_at(heap, id)->address + size);
    uint64_t new_bytes;
    keel_status status = fill_holes(pool, id, id, false, &new_bytes);
    claim_end(pool, id, status == KEEL_OK ? TAG_FREE : TAG_HOLE);
    return status;
}

keel_status remap_fill(keel_pool *pool, block_id first, block_id last)
{
    uint64_t new_bytes;
    TRY(fill_holes(pool, first, last, true, &new_bytes));
    /* The rest of the growth size is for later requests; this one does not depend on it. */
    uint64_t growth = pool_growth(pool), room = align_down(pool_room(pool), pool->granule);
    if (new_bytes && new_bytes < growth && room)
        (void)remap_prefill(pool, MIN(growth - new_bytes, room));
    return KEEL_OK;
}
