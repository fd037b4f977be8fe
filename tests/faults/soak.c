/* usage: soak [SECONDS]
 *
 * Eight threads do random work on sixteen shared streams and check its results, while memory and
 * descriptors must stay flat. */
#include "support.h"

#include <malloc.h>
#include <unistd.h>

#define THREADS 8
#define STREAMS 16
#define SAMPLES 10
#define WORDS   256

static uint64_t duration = 3 * SECOND;

static struct {
    keel_device *device;
    keel_stream *streams[STREAMS];
    keel_pool *pools[2];
    keel_kernel *add;
    keel_regcache *cache;
    const void *image;
    size_t image_size;
    bool has_values, can_pin;
    atomic_bool stop;
    _Atomic uint64_t rounds;
    pthread_rwlock_t running; /* read-locked during a round, so that samples see none */
} soak = {.running = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};

struct worker {
    uint64_t random, ticket;
    uint32_t *host;
    uint64_t *word;
    keel_event *event;
    pthread_t thread;
};

static uint32_t below(struct worker *worker, uint32_t limit)
{
    worker->random = worker->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(worker->random >> 33) % limit;
}

static keel_stream *any_stream(struct worker *worker)
{
    return soak.streams[below(worker, STREAMS)];
}

static void add_by_batch(keel_stream *stream, uint32_t *block, uint32_t addend)
{
    uint32_t count = WORDS, zero = 0;
    keel_batch *batch;
    assert_ok(keel_batch_create(soak.device, 0, &batch));
    for (int i = 0; i < 3; i++)
        assert_ok(keel_batch_launch(batch, soak.add, SHAPE(1, WORDS),
                                    ARGS(&block, &block, &count, &zero), NULL));
    assert_ok(keel_batch_seal(batch));
    assert_ok(keel_batch_set_arg(batch, 1, 3, &addend, sizeof addend));
    assert_ok(keel_stream_submit(stream, batch));
    assert_ok(keel_batch_destroy(batch));
}

static void add_on_the_cpu(void *word, keel_status status)
{
    assert_ok(status);
    ++*(uint32_t *)word;
}

static void wait_somehow(struct worker *worker, keel_stream *stream)
{
    uint32_t way = below(worker, 3);
    if (way == 0 && soak.has_values) {
        assert_ok(keel_stream_write_value(stream, worker->word, ++worker->ticket));
        assert_ok(keel_wait_value(soak.device, worker->word, worker->ticket, 4 * PATIENCE));
    } else if (way == 1) {
        keel_event *event;
        assert_ok(keel_event_create(soak.device, below(worker, 2) ? KEEL_EVENT_TIMING : 0, &event));
        assert_ok(keel_stream_record(stream, event));
        assert_ok(keel_event_sync(event, 4 * PATIENCE));
        assert_ok(keel_event_destroy(event));
    } else {
        assert_ok(keel_stream_sync(stream, 4 * PATIENCE));
    }
}

/* A block is filled on one stream, added to on another and freed there. */
static void pass_a_block(struct worker *worker, keel_stream *first, keel_stream *second)
{
    keel_pool *pool = soak.pools[below(worker, 2)];
    size_t size = (4 * WORDS) << below(worker, 12);
    uint32_t value = below(worker, 1 << 30), addend = below(worker, 100), count = WORDS, *block;
    assert_ok(keel_pool_alloc_async(pool, size, first, (void **)&block));
    uint32_t *words = block + size / 4 - WORDS;
    assert_ok(keel_stream_fill(first, words, 4 * WORDS, &value, 4));
    assert_ok(keel_stream_record(first, worker->event));
    assert_ok(keel_stream_wait(second, worker->event));
    if (below(worker, 16))
        assert_ok(LAUNCH(second, soak.add, 1, WORDS, &words, &words, &count, &addend));
    else
        add_by_batch(second, words, addend);

    uint32_t pageable[WORDS], *result = below(worker, 8) ? worker->host : pageable;
    bool calls = !below(worker, 8);
    assert_ok(keel_stream_copy(second, result, words, 4 * WORDS));
    assert_ok(keel_pool_free_async(pool, block, second));
    if (calls)
        assert_ok(keel_stream_call(second, add_on_the_cpu, result));
    wait_somehow(worker, second);
    for (uint32_t i = 0; i < WORDS; i++)
        assert_int_equal(result[i], value + addend + (calls && !i));
}

static void register_a_block(void)
{
    void *block;
    keel_reg *reg;
    assert_ok(keel_pool_alloc(soak.pools[0], 64 * KIB, &block));
    assert_ok(
        keel_regcache_get(soak.cache, soak.device, block, 100, KEEL_ACCESS_LOCAL_WRITE, &reg));
    assert_ok(keel_regcache_put(soak.cache, reg));
    assert_ok(keel_pool_free(soak.pools[0], block));
}

static void do_something_rare(struct worker *worker)
{
    uint64_t buffer[64];
    keel_stream *stream;
    keel_module *module;
    keel_channel *channel;
    void *ptr;
    switch (below(worker, 200)) {
    case 0:
    case 1:
        assert_ok(keel_pool_trim(soak.pools[below(worker, 2)], 0));
        break;
    case 2:
        assert_ok(keel_stream_create(soak.device, NULL, &stream));
        pass_a_block(worker, any_stream(worker), stream);
        assert_ok(keel_stream_destroy(stream));
        break;
    case 3:
        assert_ok(keel_module_load(soak.device, soak.image, soak.image_size, &module));
        assert_ok(keel_module_unload(module));
        break;
    case 4:
        assert_ok(keel_channel_create(soak.device, NULL, &channel));
        assert_ok(keel_channel_destroy(channel));
        break;
    case 5:
        assert_ok(keel_host_register(soak.device, buffer, sizeof buffer, &ptr));
        assert_ok(keel_host_unregister(soak.device, buffer, sizeof buffer));
        break;
    case 6:
    case 7:
        if (soak.can_pin)
            register_a_block();
        break;
    default:
        break;
    }
}

static void *work(void *ctx)
{
    struct worker *worker = ctx;
    while (!soak.stop) {
        pthread_rwlock_rdlock(&soak.running);
        keel_stream *first = any_stream(worker);
        pass_a_block(worker, first, any_stream(worker));
        do_something_rare(worker);
        pthread_rwlock_unlock(&soak.running);
        atomic_fetch_add_explicit(&soak.rounds, 1, memory_order_relaxed);
    }
    return NULL;
}

static void set_up(struct worker *workers)
{
    keel_config config = test_config();
    config.max_streams = STREAMS + THREADS;
    config.pool_growth_size = 4 * MIB;
    soak.device = test_open(&config);
    soak.add = test_kernel("add_words");
    soak.image = read_file(test_image_path(soak.device, "other"), &soak.image_size);
    soak.has_values = test_has_caps(KEEL_CAP_VALUE_OPS);
    soak.can_pin = test_has_caps(KEEL_CAP_DMABUF);

    keel_stream_opts stream = {.struct_size = sizeof stream, .depth = 64};
    keel_pool_opts pool = {.struct_size = sizeof pool, .flags = KEEL_POOL_SHAREABLE};
    for (int i = 0; i < STREAMS; i++)
        assert_ok(keel_stream_create(soak.device, &stream, &soak.streams[i]));
    assert_ok(keel_pool_create(soak.device, &pool, &soak.pools[0]));
    pool.flags = test_has_caps(KEEL_CAP_REMAP) ? KEEL_POOL_REMAP : 0;
    assert_ok(keel_pool_create(soak.device, &pool, &soak.pools[1]));
    soak.cache = test_new_cache();
    for (int i = 0; i < THREADS; i++)
        workers[i] = (struct worker){.random = i + 1,
                                     .host = test_alloc(KEEL_MEM_HOST, 4 * WORDS),
                                     .word = memset(test_alloc(KEEL_MEM_FINE, 8), 0, 8),
                                     .event = test_new_event()};
}

struct sample {
    size_t resident, heap;
    uint64_t reserved;
    unsigned descriptors;
};

/* With the workers paused and the pools trimmed, so that samples compare. */
static struct sample take_sample(uint64_t elapsed)
{
    struct sample sample;
    pthread_rwlock_wrlock(&soak.running);
    assert_ok(keel_device_sync(soak.device, PATIENCE));
    for (int i = 0; i < 2; i++)
        assert_ok(keel_pool_trim(soak.pools[i], 0));
    assert_ok(keel_device_memory(soak.device, &sample.reserved, NULL));
    sample.resident = resident_bytes();
    sample.heap = mallinfo2().uordblks;
    sample.descriptors = open_descriptors();
    pthread_rwlock_unlock(&soak.running);
    printf("%6.1f s %10ju rounds %8zu KiB resident %7zu KiB of heap %4u descriptors\n",
           (double)elapsed / SECOND, (uintmax_t)soak.rounds, sample.resident / KIB,
           sample.heap / KIB, sample.descriptors);
    return sample;
}

TEST(memory_and_descriptors_stay_flat)
{
    static struct worker workers[THREADS];
    struct sample samples[SAMPLES];
    set_up(workers);
    for (int i = 0; i < THREADS; i++)
        workers[i].thread = start_thread(work, &workers[i]);
    uint64_t start = now_ns();
    for (int i = 0; i < SAMPLES; i++) {
        alarm((duration / SAMPLES + 5 * PATIENCE) / SECOND);
        sleep_ns(duration / SAMPLES);
        samples[i] = take_sample(now_ns() - start);
    }
    soak.stop = true;
    for (int i = 0; i < THREADS; i++)
        join_thread(workers[i].thread);
    assert_ok(keel_regcache_destroy(soak.cache));

    /* Caches fill during the first half: in a short run, for longer. A sanitizer holds on to freed
     * memory. */
    const struct sample *half = &samples[SAMPLES / 2 - 1], *last = &samples[SAMPLES - 1];
    size_t allowance = duration >= 60 * SECOND ? 4 * MIB : 64 * MIB;
    assert_true(soak.rounds >= THREADS);
    assert_int_equal(last->reserved, 0);
    assert_in_range(last->descriptors, 0, half->descriptors);
    assert_in_range(last->heap, 0, half->heap + allowance / 4);
    if (!SANITIZED)
        assert_in_range(last->resident, 0, half->resident + allowance);
}

int main(int argc, char **argv)
{
    char *end = "";
    if (argc > 1)
        duration = strtoull(argv[1], &end, 10) * SECOND;
    if (argc > 2 || *end || !duration) {
        fprintf(stderr, "usage: %s [SECONDS]\n", argv[0]);
        return 2;
    }
    return test_main(1, argv);
}
