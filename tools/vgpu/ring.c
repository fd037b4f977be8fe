/*
 * The consumer's side of an AQL ring, run by the processor thread under the device lock.
 *
 * Polling sees only some of the values that a doorbell takes, and ROCr's own producers ring out of
 * order. So a ring normally counts as an edge, after which everything up to the write index may
 * run. Strict mode holds a program's queues to the doorbell's value, and reads headers early.
 */
#include "ring.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "firmware.h"
#include "tsan.h"
#include "vm.h"

/* Strict mode watches the next header without a pause, to see a packet at its very birth. */
#define WATCH_TIME    (2 * MICROSECOND)
#define WATCH_PERIOD  (50 * MICROSECOND)
#define WATCH_PACKETS 256U

#define DOORBELL_PATIENCE (3 * SECOND)

int ring_open(struct ring *ring, struct queue *queue)
{
    *ring = (struct ring){
        .queue = queue,
        .slots = queue->ring_bytes / sizeof(struct aql_packet),
        .doorbell = DOORBELL_SILENT,
        .head_is_eager = true,
    };
    if (config_get()->strict && !(ring->copies = malloc(queue->ring_bytes)))
        return -ENOMEM;
    return 0;
}

void ring_close(struct ring *ring)
{
    free(ring->copies);
}

static struct aql_packet *reach_slot(const struct ring *ring, uint64_t index)
{
    uint64_t offset = (index & (ring->slots - 1)) * sizeof(struct aql_packet);
    return queue_reach(ring->queue, ring->queue->ring + offset, sizeof(struct aql_packet), true);
}

static struct aql_packet *copy_of(const struct ring *ring, uint64_t index)
{
    return &ring->copies[index & (ring->slots - 1)];
}

static bool read_slot(const struct aql_packet *slot, struct aql_packet *packet)
{
    uint16_t header =
        atomic_load_explicit((const _Atomic uint16_t *)&slot->header, memory_order_acquire);
    if (aql_type(header) == AQL_INVALID)
        return false;
    *packet = *slot;
    tsan_acquire(slot);
    return true;
}

bool ring_is_runtime_kernel(const struct ring *ring, const struct aql_packet *packet)
{
    const struct mapping *code = vm_find(ring->queue->gpu, packet->dispatch.kernel);
    return code && !code->vram;
}

/* ROCr writes cache flushes, its own kernels, and bare barriers before those. */
static bool could_be_runtimes(const struct ring *ring, const struct aql_packet *packet)
{
    if (aql_type(packet->header) == AQL_DISPATCH)
        return ring_is_runtime_kernel(ring, packet);
    return aql_is_vendor(packet, AQL_FORMAT_PM4) ||
           (packet->header == AQL_BARRIER_AND && !packet->completion);
}

static bool watch_slot(const struct aql_packet *slot, struct aql_packet *packet)
{
    for (uint64_t end = now_ns() + WATCH_TIME; now_ns() < end;)
        for (unsigned i = 0; i < 64; i++)
            if (read_slot(slot, packet))
                return true;
    return false;
}

/* Copies every packet that has been published, and lingers for more while they keep coming. */
static void read_ahead(struct ring *ring)
{
    bool watching = ring->watch_until && now_ns() < ring->watch_until;
    uint64_t first = ring->copied;
    while (ring->copied - ring->head < ring->slots) {
        const struct aql_packet *slot = reach_slot(ring, ring->copied);
        struct aql_packet *copy = copy_of(ring, ring->copied);
        if (!slot || !(read_slot(slot, copy) || (watching && watch_slot(slot, copy))))
            break;
        ring->is_programs = ring->is_programs || !could_be_runtimes(ring, copy);
        watching = ++ring->copied - first < WATCH_PACKETS;
    }
    if (ring->copied != first)
        ring->watch_until = now_ns() + WATCH_PERIOD;
    else if (!watching)
        ring->watch_until = 0;
}

/* `doorbell` was read before the headers, so every slot up to it must have been seen valid. */
static void check_doorbell(struct ring *ring, uint64_t doorbell)
{
    if (ring->suspicion[0] || !queue_is_alive(ring->queue))
        return;
    if (doorbell + 1 < ring->doorbell + 1)
        snprintf(ring->suspicion, sizeof(ring->suspicion),
                 "the doorbell of queue %u moved back from %" PRIu64 " to %" PRIu64
                 "; ring under the lock that orders the packets",
                 ring->queue->id, ring->doorbell, doorbell);
    else if (doorbell >= ring->copied)
        snprintf(ring->suspicion, sizeof(ring->suspicion),
                 "the doorbell of queue %u was rung with %" PRIu64
                 ", which passes the unwritten slot of packet %" PRIu64,
                 ring->queue->id, doorbell, ring->copied);
}

static void take_doorbell(struct ring *ring, uint64_t doorbell)
{
    const struct amd_queue *shared = firmware_queue(ring->queue);
    if (!shared)
        return;
    if (ring->copies)
        check_doorbell(ring, doorbell);
    ring->doorbell = doorbell;
    ring->rung = ring->is_programs ? doorbell + 1 : shared->write_index;
}

bool ring_poll(struct ring *ring)
{
    uint64_t doorbell = atomic_load_explicit(ring->queue->doorbell, memory_order_acquire);
    uint64_t copied = ring->copied;
    if (ring->copies)
        read_ahead(ring);
    bool was_rung = doorbell != ring->doorbell;
    if (was_rung)
        take_doorbell(ring, doorbell);
    if (ring->suspicion[0] && ring->is_programs)
        violation("%s", ring->suspicion);
    return was_rung || ring->copied != copied;
}

/* Hardware may run a valid packet before its doorbell, and it may also wait for ever. */
static bool strict_head_may_run(struct ring *ring)
{
    if (ring->head == ring->copied)
        return false;
    if (ring->head < ring->rung || ring->head_is_eager)
        return true;
    if (!ring->unrung_since)
        ring->unrung_since = now_ns();
    else if (now_ns() - ring->unrung_since > DOORBELL_PATIENCE &&
             *ring->queue->doorbell == ring->doorbell)
        violation("packet %" PRIu64 " on queue %u was published, but no doorbell has announced it; "
                  "ring with the index of the last packet",
                  ring->head, ring->queue->id);
    return false;
}

/* Every byte counts: reserved ones, too, were copied from the ring. */
static bool differ(const void *packet, const void *other)
{
    return memcmp(packet, other, sizeof(struct aql_packet)) != 0;
}

bool ring_peek(struct ring *ring, struct aql_packet *packet)
{
    if (ring->copies ? !strict_head_may_run(ring) : ring->head >= ring->rung)
        return false;
    const struct aql_packet *slot = reach_slot(ring, ring->head);
    if (!slot)
        return false;
    bool valid = read_slot(slot, packet);
    if (ring->copies && (!valid || differ(packet, copy_of(ring, ring->head))))
        violation("packet %" PRIu64 " on queue %u changed after its header had become valid; "
                  "write the header last, and only into a slot that the read index has freed",
                  ring->head, ring->queue->id);
    return valid;
}

void ring_advance(struct ring *ring)
{
    struct aql_packet *slot = reach_slot(ring, ring->head);
    struct amd_queue *shared = firmware_queue(ring->queue);
    if (!slot || !shared)
        return;
    atomic_store_explicit((_Atomic uint16_t *)&slot->header, AQL_INVALID, memory_order_relaxed);
    tsan_release(&shared->read_index);
    atomic_store_explicit(&shared->read_index, ++ring->head, memory_order_release);

    if (ring->copies) {
        ring->head_is_eager = !dice_one_in(&ring->queue->dice, 4);
        ring->unrung_since = 0;
    }
}

bool ring_is_crowded(const struct ring *ring)
{
    return ring->copies && ring->copied - ring->head >= ring->slots - ring->slots / 8;
}
