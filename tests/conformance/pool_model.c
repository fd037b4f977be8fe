/* Random threads, streams, frees and trims, held against a model. KEEL_TEST_SEED sets the seed.
 *
 * The model knows when each block is in use: from a callback queued after its allocation, to one
 * queued before its free. No block may come into use while an overlapping one that was allocated
 * earlier has yet to leave it. Other callbacks dawdle, so that streams overtake each other. */
#include "pools.h"

#define THREADS 3
#define STREAMS 3
#define STEPS   250 /* of each thread */
#define SLOTS   12
#define CAP     (24 * MIB)

struct record {
    struct model *model;
    char *ptr;
    size_t size;
    keel_stream *stream; /* of its latest work */
    bool freed, done;    /* for the host, and in the streams' order */
};

struct model {
    keel_pool *pool;
    bool capped;
    keel_stream *streams[STREAMS];
    uint32_t *stamps; /* read back from each block just before its free */

    pthread_mutex_t lock;
    struct record records[THREADS * STEPS];
    size_t count;
    struct record *slots[SLOTS]; /* live blocks, for any thread to free */
};

struct worker {
    struct model *model;
    keel_event *event;
    uint64_t seed;
};

static bool overlap(const struct record *a, const struct record *b)
{
    return a->ptr < b->ptr + b->size && b->ptr < a->ptr + a->size;
}

static void begin_use(void *ctx, keel_status status)
{
    const struct record *record = ctx;
    assert_ok(status);
    pthread_mutex_lock(&record->model->lock);
    for (const struct record *other = record->model->records; other < record; other++)
        assert_false(!other->done && overlap(record, other));
    pthread_mutex_unlock(&record->model->lock);
}

static void end_use(void *ctx, keel_status status)
{
    struct record *record = ctx;
    assert_ok(status);
    pthread_mutex_lock(&record->model->lock);
    record->done = true;
    pthread_mutex_unlock(&record->model->lock);
}

static void dawdle(void *ns, keel_status status)
{
    assert_ok(status);
    sleep_ns((uintptr_t)ns);
}

static struct record *add_record(struct model *model, void *ptr, size_t size, keel_stream *stream)
{
    pthread_mutex_lock(&model->lock);
    struct record *record = &model->records[model->count++];
    *record = (struct record){.model = model, .ptr = ptr, .size = size, .stream = stream};
    for (const struct record *other = model->records; other < record; other++)
        assert_false(!other->freed && overlap(record, other));
    pthread_mutex_unlock(&model->lock);
    return record;
}

static keel_stream *any_stream(struct worker *worker)
{
    return worker->model->streams[random_below(&worker->seed, STREAMS)];
}

/* NULL if the cap is in the way. */
static struct record *allocate(struct worker *worker)
{
    struct model *model = worker->model;
    keel_stream *stream = any_stream(worker);
    size_t size = 4 * (random_below(&worker->seed, 4) ? 1 + random_below(&worker->seed, MIB)
                                                      : random_size(&worker->seed, 16));
    size_t alignment = (size_t)1 << random_below(&worker->seed, 20);
    bool ordered = random_below(&worker->seed, 4);
    void *ptr;
    keel_status status = ordered ? keel_pool_alloc_async(model->pool, size, stream, &ptr)
                                 : keel_pool_alloc_aligned(model->pool, size, alignment, &ptr);
    if (status == KEEL_ERR_OUT_OF_MEMORY && model->capped)
        return NULL;
    assert_ok(status);
    assert_int_equal((uintptr_t)ptr % (ordered ? 256 : alignment), 0);

    struct record *record = add_record(model, ptr, size, stream);
    if (ordered)
        assert_ok(keel_stream_call(stream, begin_use, record));
    else
        begin_use(record, KEEL_OK);
    uint32_t stamp = record - model->records;
    assert_ok(keel_stream_fill(stream, record->ptr + size - 4, 4, &stamp, 4));
    return record;
}

static void release(struct worker *worker, struct record *record)
{
    struct model *model = worker->model;
    keel_stream *stream = any_stream(worker);
    if (stream != record->stream) {
        assert_ok(keel_stream_record(record->stream, worker->event));
        assert_ok(keel_stream_wait(stream, worker->event));
    }
    if (random_below(&worker->seed, 3) == 0)
        assert_ok(keel_stream_call(stream, dawdle, (void *)random_below(&worker->seed, 2000000)));
    assert_ok(keel_stream_copy(stream, &model->stamps[record - model->records],
                               record->ptr + record->size - 4, 4));
    assert_ok(keel_stream_call(stream, end_use, record));

    pthread_mutex_lock(&model->lock);
    record->freed = true;
    pthread_mutex_unlock(&model->lock);
    if (random_below(&worker->seed, 8)) {
        assert_ok(keel_pool_free_async(model->pool, record->ptr, stream));
    } else {
        test_sync(stream);
        assert_ok(keel_pool_free(model->pool, record->ptr));
    }
}

/* Puts a block, or none, in a slot, and frees the one that was there. */
static void replace(struct worker *worker, size_t slot, struct record *record)
{
    pthread_mutex_lock(&worker->model->lock);
    struct record *old = worker->model->slots[slot];
    worker->model->slots[slot] = record;
    pthread_mutex_unlock(&worker->model->lock);
    if (old)
        release(worker, old);
}

static void *work(void *ctx)
{
    struct worker *worker = ctx;
    for (int step = 0; step < STEPS; step++) {
        if (random_below(&worker->seed, 32) == 0)
            assert_ok(keel_pool_trim(worker->model->pool, random_below(&worker->seed, CAP)));
        struct record *record = allocate(worker);
        replace(worker, random_below(&worker->seed, SLOTS), record);
    }
    return NULL;
}

static void assert_nothing_lost(const struct model *model)
{
    assert_true(model->count > THREADS * STEPS / 4);
    for (size_t i = 0; i < model->count; i++)
        assert_int_equal(model->stamps[i], i);
    keel_pool_stats stats = stats_of(model->pool);
    assert_int_equal(stats.used_bytes, 0);
    assert_int_equal(stats.allocs, model->count);
    assert_int_equal(stats.frees, model->count);
    assert_true(!model->capped || stats.peak_reserved_bytes <= CAP);
    assert_ok(keel_pool_free(model->pool, take(model->pool, CAP)));
    assert_ok(keel_pool_trim(model->pool, 0));
    assert_int_equal(stats_of(model->pool).reserved_bytes, 0);
}

static void run(keel_pool_opts opts)
{
    static struct model model;
    model = (struct model){
        .pool = new_pool(opts),
        .capped = opts.max_size,
        .stamps = test_alloc(KEEL_MEM_HOST, COUNT_OF(model.records) * sizeof(uint32_t)),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (int i = 0; i < STREAMS; i++)
        model.streams[i] = test_new_stream();
    struct worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        workers[i] = (struct worker){&model, test_new_event(), test_seed() << 8 | i};
    for (int i = 0; i < THREADS; i++)
        threads[i] = start_thread(work, &workers[i]);
    for (int i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    for (size_t slot = 0; slot < SLOTS; slot++)
        replace(&workers[0], slot, NULL);
    assert_ok(keel_device_sync(test_device(), PATIENCE));
    assert_nothing_lost(&model);
}

TEST(a_full_pool_follows_the_model)
{
    run((keel_pool_opts){.max_size = CAP, .growth_size = CAP});
}

TEST(a_growing_pool_follows_the_model)
{
    run((keel_pool_opts){.growth_size = 4 * MIB});
}

TEST(a_remapping_pool_follows_the_model)
{
    require_caps(KEEL_CAP_REMAP);
    run((keel_pool_opts){.flags = KEEL_POOL_REMAP, .max_size = CAP, .growth_size = 2 * MIB});
}
