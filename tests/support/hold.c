/* Holds a stream with a callback that blocks. The case and the callback each own a reference. */
#include "support.h"

#include <semaphore.h>

struct hold {
    sem_t released;
    atomic_bool reached;
    atomic_int references;
};

static void drop(struct hold *hold)
{
    if (atomic_fetch_sub(&hold->references, 1) == 1) {
        sem_destroy(&hold->released);
        free(hold);
    }
}

static void block(void *ctx, keel_status status)
{
    (void)status;
    struct hold *hold = ctx;
    atomic_store(&hold->reached, true);
    while (sem_wait(&hold->released))
        continue;
    drop(hold);
}

static void release_and_drop(void *hold)
{
    hold_release(hold);
    drop(hold);
}

void require_independent_holds(void)
{
    if (!test_has_caps(KEEL_CAP_RAW_QUEUE) && !test_has_caps(KEEL_CAP_VALUE_OPS))
        skip_because("without raw queues or value waits, one driver thread holds all streams");
}

struct hold *hold_stream(keel_stream *stream)
{
    struct hold *hold = calloc(1, sizeof *hold);
    if (!hold)
        abort();
    sem_init(&hold->released, 0, 0);
    atomic_init(&hold->references, 2);
    test_defer(release_and_drop, hold);
    assert_ok(keel_stream_call(stream, block, hold));
    return hold;
}

void hold_wait_reached(struct hold *hold)
{
    assert_eventually(atomic_load(&hold->reached));
}

void hold_release(struct hold *hold)
{
    sem_post(&hold->released);
}
