/* Pending stream-ordered frees, and how they become free memory. Called under the pool's lock.
 *
 * A pending block never merges with a free one, which would keep that from everyone else.
 * Requests that need both are served by window.c. */
#include <stdlib.h>

#include "state.h"

#define DRAIN_NAP_NS (200 * US)

struct lane *lane_open(keel_pool *pool, const keel_stream *stream)
{
    struct lane *lane = pool->lane_slots ? malloc(sizeof(*lane)) : NULL;
    if (lane)
        explicit_bzero(lane, sizeof(*lane));
    else
        lane = &pool->first_lane;
    uint32_t slot = stream->index % LANE_SLOTS;
    pool->lanes[slot] = lane;
    /* Walks must meet the first lane once, however many slots have fallen back on it. */
    if (!pool->lane_slots || lane != &pool->first_lane)
        pool->lane_slots |= UINT64_C(1) << slot;
    return lane;
}

void lane_retire(keel_pool *pool, struct lane *lane)
{
    struct heap *heap = &pool->heap;
    if (ticket_passed(lane->newest))
        lane->newest = 0;
    bins_for_each(id, heap, &lane->bins, 1) {
        if (ticket_passed(block_at(heap, id)->tag)) {
            bins_remove(heap, &lane->bins, id);
            claim_end(pool, id, TAG_FREE);
        }
    }
}

void lanes_retire(keel_pool *pool)
{
    lanes_for_each(lane, pool)
        lane_retire(pool, lane);
}

/* The latest ticket of the lane's first stream past index `after`, or 0. */
static uint64_t next_ticket(const keel_pool *pool, const struct lane *lane, uint32_t after)
{
    uint64_t found = 0;
    bins_for_each(id, &pool->heap, &lane->bins, 1) {
        uint64_t ticket = block_at(&pool->heap, id)->tag;
        uint32_t index = ticket_index(ticket);
        if (index > after && (!found || index < ticket_index(found) ||
                              (index == ticket_index(found) && ticket > found)))
            found = ticket;
    }
    return found;
}

/* Gives whether any of the lane's streams still has work to do for it. */
static bool poll_lane(keel_pool *pool, struct lane *lane)
{
    bool working = false;
    for (uint64_t ticket = 0; (ticket = next_ticket(pool, lane, ticket_index(ticket)));) {
        pool_unlock(pool);
        working |= !ticket_poll(ticket) && !load_acquire(&ticket_stream(ticket)->gpu->lost);
        pool_lock(pool);
    }
    lane_retire(pool, lane);
    return working;
}

bool lanes_poll(keel_pool *pool)
{
    bool working = false;
    lanes_for_each(lane, pool)
        working |= poll_lane(pool, lane);
    return working;
}

void lanes_drain(keel_pool *pool)
{
    while (lanes_poll(pool)) {
        pool_unlock(pool);
        nanosleep(&(struct timespec){.tv_nsec = DRAIN_NAP_NS}, NULL);
        pool_lock(pool);
    }
}

uint64_t lanes_pending_bytes(const keel_pool *pool)
{
    uint64_t bytes = 0;
    lanes_for_each(lane, pool)
        bins_for_each(id, &pool->heap, &lane->bins, 1)
            bytes += block_at(&pool->heap, id)->size;
    return bytes;
}

void lanes_destroy(keel_pool *pool)
{
    lanes_for_each(lane, pool)
        if (lane != &pool->first_lane)
            free(lane);
}
