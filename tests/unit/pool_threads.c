/* Several threads on one pool, on a source with no GPU. */
#include "pool_source.h"
#include "pools.h"

#define THREADS 4

static void run_threads(void *(*run)(void *ctx), void *ctx)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        threads[i] = start_thread(run, ctx);
    for (int i = 0; i < THREADS; i++)
        join_thread(threads[i]);
}

struct race {
    keel_pool *pool;
    void *blocks[5000];
    atomic_size_t freed;
    pthread_barrier_t start;
};

static void *free_all(void *ctx)
{
    struct race *race = ctx;
    pthread_barrier_wait(&race->start);
    for (size_t i = COUNT_OF(race->blocks); i-- > 0;) {
        keel_status status = keel_pool_free(race->pool, race->blocks[i]);
        if (status == KEEL_OK)
            race->freed++;
        else
            assert_bad_pointer(status);
    }
    return NULL;
}

TEST(of_racing_frees_exactly_one_succeeds)
{
    static struct race race;
    race.pool = fake_pool((keel_pool_opts){0})->pool;
    pthread_barrier_init(&race.start, NULL, THREADS);
    for (size_t i = 0; i < COUNT_OF(race.blocks); i++)
        race.blocks[i] = take(race.pool, 4 * KIB);
    run_threads(free_all, &race);
    assert_int_equal(race.freed, COUNT_OF(race.blocks));
    assert_int_equal(stats_of(race.pool).largest_free_bytes, 64 * MIB);
}

static void *use_a_share(void *pool)
{
    for (int i = 0; i < 2000; i++) {
        assert_ok(keel_pool_free(pool, take(pool, MIB)));
        if (i % 4 == 0)
            assert_ok(keel_pool_trim(pool, 0));
    }
    return NULL;
}

TEST(memory_in_another_threads_hands_causes_no_failure)
{
    struct fake *fake = fake_pool((keel_pool_opts){.max_size = THREADS * MIB});
    fake->limit = THREADS * MIB;
    run_threads(use_a_share, fake->pool);
    assert_non_null(take(fake->pool, THREADS * MIB));
}

static void take_time(struct fake *fake)
{
    (void)fake;
    sleep_ns(MILLISECOND);
}

static void *fail_to_allocate(void *pool)
{
    void *ptr;
    assert_no_memory(keel_pool_alloc(pool, 64 * MIB, &ptr));
    return NULL;
}

TEST(threads_that_fail_together_do_not_keep_each_other_trying)
{
    struct fake *fake = fake_pool((keel_pool_opts){0});
    fake->limit = 0;
    fake->before_acquire = take_time;
    run_threads(fail_to_allocate, fake->pool);
    assert_in_range(fake->acquires, THREADS, THREADS * THREADS);
}

static atomic_bool in_source, may_leave;

static void stay_in_source(struct fake *fake)
{
    (void)fake;
    in_source = true;
    assert_eventually(may_leave);
}

static void *take_a_chunk(void *pool)
{
    return take(pool, 2 * MIB);
}

TEST(a_slow_source_holds_up_no_hit)
{
    struct fake *fake = fake_pool((keel_pool_opts){.initial_size = MIB});
    take(fake->pool, 1); /* so that the chunk is not idle */
    fake->before_acquire = stay_in_source;
    pthread_t thread = start_thread(take_a_chunk, fake->pool);
    assert_eventually(in_source);
    assert_ok(keel_pool_free(fake->pool, take(fake->pool, KIB)));
    may_leave = true;
    join_thread(thread);
}

/* Live blocks, for any thread to free. */
struct shuffle {
    struct fake *fake;
    _Atomic uint64_t seeds, allocs;
    pthread_mutex_t lock;
    struct live {
        char *ptr;
        size_t size;
    } slots[200];
};

static struct live swap_in(struct shuffle *shuffle, size_t slot, struct live block)
{
    pthread_mutex_lock(&shuffle->lock);
    for (size_t i = 0; i < COUNT_OF(shuffle->slots); i++) {
        const struct live *other = &shuffle->slots[i];
        if (other->ptr && block.ptr < other->ptr + other->size &&
            other->ptr < block.ptr + block.size)
            fail_msg("%p overlaps %p", (void *)block.ptr, (void *)other->ptr);
    }
    struct live old = shuffle->slots[slot];
    shuffle->slots[slot] = block;
    pthread_mutex_unlock(&shuffle->lock);
    return old;
}

static void *shuffle_blocks(void *ctx)
{
    struct shuffle *shuffle = ctx;
    keel_pool *pool = shuffle->fake->pool;
    uint64_t seed = shuffle->seeds++ << 32 | test_seed();
    for (int step = 0; step < 10000; step++) {
        size_t size = random_size(&seed, 22), alignment = (size_t)1 << random_below(&seed, 13);
        void *ptr;
        assert_ok(keel_pool_alloc_aligned(pool, size, alignment, &ptr));
        assert_int_equal((uintptr_t)ptr % alignment, 0);
        assert_true(fake_backs(shuffle->fake, ptr, size));
        shuffle->allocs++;
        if (random_below(&seed, 4))
            ptr = swap_in(shuffle, random_below(&seed, COUNT_OF(shuffle->slots)),
                          (struct live){ptr, size})
                      .ptr;
        assert_ok(keel_pool_free(pool, ptr));
        if (random_below(&seed, 64) == 0)
            assert_ok(keel_pool_trim(pool, random_below(&seed, 64 * MIB)));
    }
    return NULL;
}

TEST(random_calls_neither_overlap_nor_lose_blocks)
{
    struct shuffle shuffle = {.fake = fake_pool((keel_pool_opts){.growth_size = MIB}),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    keel_pool *pool = shuffle.fake->pool;
    run_threads(shuffle_blocks, &shuffle);
    size_t used = 0;
    for (size_t i = 0; i < COUNT_OF(shuffle.slots); i++)
        used += (shuffle.slots[i].size + 255) / 256 * 256;
    keel_pool_stats stats = stats_of(pool);
    assert_int_equal(stats.used_bytes, used);
    assert_int_equal(stats.allocs, shuffle.allocs);
    assert_int_equal(stats.reserved_bytes, shuffle.fake->held);
    assert_int_equal(stats.source_calls, shuffle.fake->acquires + shuffle.fake->releases);

    for (size_t i = 0; i < COUNT_OF(shuffle.slots); i++)
        assert_ok(keel_pool_free(pool, shuffle.slots[i].ptr));
    assert_ok(keel_pool_trim(pool, 0));
    assert_int_equal(shuffle.fake->held, 0);
}
