/* Every way to start work, under each wait mode: the caller's cost, the round trip and the rate. */
#include <stdio.h>

#include "rig.h"

#define BURST         500 /* launches or messages */
#define ROUNDS        9
#define MAX_TRIPS     10000
#define TRIP_TIME_NS  1e9
#define STAND_IN_TIME 1e8 /* its round trips tell nothing */

struct scene;

struct way {
    /* False, having skipped the result, if the device cannot do it. */
    bool (*open)(struct scene *scene, struct bench *bench);
    /* Queues at least `count` launches or messages, and gives how many. */
    int (*start)(struct scene *scene, int count);
    void (*finish)(struct scene *scene);
};

struct path {
    const char *name, *summary;
    const struct way *way;
    uint32_t flags; /* of the launch, the queue or the channel */
    uint32_t signal_flags;
    keel_priority priority;
    bool device_args, few_units, agent_fences, no_fences;
};

struct scene {
    struct rig rig;
    const struct path *path;
    keel_batch *batch;
    keel_channel *channel;
    uint64_t sent, received;
    keel_queue *queue;
    keel_signal done;
    keel_packet launch, last;
};

/* ---- Streams and batches ---- */

static int start_launches(struct scene *scene, int count)
{
    struct rig *rig = &scene->rig;
    keel_launch launch = one_thread;
    launch.flags = scene->path->flags;
    for (int i = 0; i < count; i++)
        MUST(keel_stream_launch(rig->stream, rig->tally, &launch, rig->args, TALLY_ARGS));
    rig->launches += (uint32_t)count;
    return count;
}

static void finish_stream(struct scene *scene)
{
    rig_sync(&scene->rig);
}

static bool open_batch(struct scene *scene, struct bench *bench)
{
    (void)bench;
    scene->batch = rig_batch(&scene->rig);
    return true;
}

static int start_batches(struct scene *scene, int count)
{
    int steps = 0;
    for (; steps < count; steps += BATCH_STEPS)
        MUST(keel_stream_submit(scene->rig.stream, scene->batch));
    scene->rig.launches += (uint32_t)steps;
    return steps;
}

/* ---- Raw queues ---- */

static bool succeeded(struct bench *bench, keel_status status)
{
    if (status == KEEL_ERR_UNSUPPORTED)
        bench_skip(bench, "%s", keel_last_error());
    else
        MUST(status);
    return status == KEEL_OK;
}

static keel_mem_kind kind_of_args(const struct path *path)
{
    return path->device_args ? KEEL_MEM_HOST_VISIBLE : KEEL_MEM_KERNARG;
}

static bool open_raw(struct scene *scene, struct bench *bench)
{
    static const uint32_t two_units = 3;
    const struct path *path = scene->path;
    struct rig *rig = &scene->rig;
    keel_region_info region = {.struct_size = sizeof(region)};
    keel_queue_opts opts = {.struct_size = sizeof(opts),
                            .flags = path->flags,
                            .priority = path->priority,
                            .cu_mask_bits = path->few_units ? 32 : 0,
                            .cu_mask = path->few_units ? &two_units : NULL};
    if (!succeeded(bench, keel_region_find(rig->device, kind_of_args(path), &region)) ||
        !succeeded(bench, keel_queue_create(rig->device, &opts, &scene->queue)))
        return false;
    MUST(keel_signal_create(rig->device, 1, path->signal_flags, &scene->done));
    rig_packet(rig, scene->queue, kind_of_args(path), (keel_signal){0}, &scene->launch);
    rig_packet(rig, scene->queue, kind_of_args(path), scene->done, &scene->last);
    if (path->agent_fences || path->no_fences) {
        keel_scope scope = path->no_fences ? KEEL_SCOPE_NONE : KEEL_SCOPE_AGENT;
        /* The arguments must be acquired once; after that they do not change. */
        MUST(keel_queue_submit(scene->queue, &scene->launch, 1, PATIENCE_NS));
        rig->launches++;
        keel_packet_set_fences(&scene->launch, scope, scope);
        keel_packet_set_fences(&scene->last, scope, scope);
    }
    return true;
}

static int start_packets(struct scene *scene, int count)
{
    for (int i = 1; i <= count; i++)
        MUST(keel_queue_submit(scene->queue, i < count ? &scene->launch : &scene->last, 1,
                               PATIENCE_NS));
    scene->rig.launches += (uint32_t)count;
    return count;
}

static void finish_raw(struct scene *scene)
{
    MUST(keel_signal_wait(scene->rig.device, scene->done, 0, scene->rig.wait_mode, PATIENCE_NS));
}

/* ---- Channels ---- */

static bool open_channel(struct scene *scene, struct bench *bench)
{
    keel_channel_opts opts = {
        .struct_size = sizeof(opts), .slots = 512, .message_size = 8, .flags = scene->path->flags};
    if (!succeeded(bench, keel_channel_create(scene->rig.device, &opts, &scene->channel)))
        return false;
    rig_start_echo(&scene->rig, scene->channel, scene->rig.stream);
    return true;
}

static int start_messages(struct scene *scene, int count)
{
    for (int i = 0; i < count; i++, scene->sent++)
        MUST(keel_channel_send(scene->channel, &scene->sent, PATIENCE_NS));
    return count;
}

static void finish_messages(struct scene *scene)
{
    while (scene->received < scene->sent)
        rig_expect(scene->channel, scene->received++);
}

/* ---- Measuring ---- */

static const struct way stream = {NULL, start_launches, finish_stream};
static const struct way batch = {open_batch, start_batches, finish_stream};
static const struct way raw = {open_raw, start_packets, finish_raw};
static const struct way channel = {open_channel, start_messages, finish_messages};

static const struct path paths[] = {
    {"stream", "a launch on a stream", &stream, .flags = 0},
    {"stream-weak", "with the overlap and device-inputs flags", &stream,
     .flags = KEEL_LAUNCH_OVERLAP | KEEL_LAUNCH_DEVICE_INPUTS},
    {"batch", "100 launches: the round trip is of all, cost and rate of each", &batch, .flags = 0},
    {"raw", "a prepared packet on a raw queue", &raw, .flags = 0},
    {"raw-doorbell", "with a direct doorbell", &raw, .flags = KEEL_QUEUE_DIRECT_DOORBELL},
    {"raw-producers", "on a queue for several producers", &raw, .flags = KEEL_QUEUE_MULTI_PRODUCER},
    {"raw-agent-fences", "with fences at agent scope", &raw, .agent_fences = true},
    {"raw-no-fences", "with no fences", &raw, .no_fences = true},
    {"raw-device-args", "with the arguments in device memory", &raw, .device_args = true},
    {"raw-polled", "with a signal that raises no interrupt", &raw,
     .signal_flags = KEEL_SIGNAL_POLLED},
    {"raw-high", "at high priority", &raw, .priority = KEEL_PRIORITY_HIGH},
    {"raw-low", "at low priority", &raw, .priority = KEEL_PRIORITY_LOW},
    {"raw-two-units", "masked to two compute units", &raw, .few_units = true},
    {"channel", "8 bytes to a resident kernel and back", &channel, .flags = 0},
    {"channel-device", "with the inbox in device memory", &channel,
     .flags = KEEL_CHANNEL_DEVICE_INBOX},
};

/* What a round needs before its clock starts. */
static void rearm(struct scene *scene)
{
    if (scene->queue)
        keel_signal_store(scene->done, 1);
}

/* A burst is long enough for its one wait to weigh little in the rate. */
static void measure_bursts(struct scene *scene, const struct bench *bench, struct distribution *out)
{
    const struct way *way = scene->path->way;
    double costs[ROUNDS], rates[ROUNDS];
    size_t rounds = bench->quick ? 1 : ROUNDS;
    for (size_t i = 0; i < rounds; i++) {
        rearm(scene);
        double wall = wall_ns(), cpu = cpu_ns();
        int count = way->start(scene, bench->quick ? 10 : BURST);
        costs[i] = cpu_since(cpu) / count;
        way->finish(scene);
        rates[i] = count * 1e9 / (wall_ns() - wall);
    }
    sort_samples(costs, rounds);
    sort_samples(rates, rounds);
    out->call_ns = quantile(costs, rounds, 0.5);
    out->per_second = quantile(rates, rounds, 0.5);
}

static void measure_round_trips(struct scene *scene, const struct bench *bench,
                                struct distribution *out)
{
    const struct way *way = scene->path->way;
    size_t most = bench->quick ? 3 : MAX_TRIPS;
    double end = wall_ns() + (cli_is_stand_in(&bench->info) ? STAND_IN_TIME : TRIP_TIME_NS),
           now = 0;
    out->sorted = cli_allocate(most * sizeof(*out->sorted));
    while (out->count < most && now < end) {
        rearm(scene);
        double start = wall_ns();
        way->start(scene, 1);
        way->finish(scene);
        now = wall_ns();
        out->sorted[out->count++] = now - start;
    }
    sort_samples(out->sorted, out->count);
}

/* Weak fences leave the count in the GPU's cache. */
static void release_results(struct scene *scene)
{
    keel_packet barrier;
    rearm(scene);
    MUST(keel_packet_barrier(&barrier, NULL, 0, scene->done));
    MUST(keel_queue_submit(scene->queue, &barrier, 1, PATIENCE_NS));
    finish_raw(scene);
}

static void measure(struct bench *bench, const struct path *path, keel_wait_mode mode)
{
    struct scene scene = {.path = path};
    struct result result = {.unit = UNIT_NS};
    struct distribution *trips = &result.round_trips;
    rig_open(&scene.rig, bench, mode);
    bool possible = !path->way->open || path->way->open(&scene, bench);
    if (possible) {
        measure_bursts(&scene, bench, trips);
        measure_round_trips(&scene, bench, trips);
        result.value = quantile(trips->sorted, trips->count, 0.5);
        if (scene.channel)
            MUST(keel_channel_close(scene.channel));
        if (scene.queue)
            release_results(&scene);
    }
    rig_close(&scene.rig);
    if (possible)
        bench_report(bench, &result);
}

void bench_paths(struct bench *bench)
{
    static const struct {
        const char *name;
        keel_wait_mode mode;
    } modes[] = {
        {"spin", KEEL_WAIT_SPIN}, {"adaptive", KEEL_WAIT_ADAPTIVE}, {"sleep", KEEL_WAIT_SLEEP}};
    for (const struct path *path = paths; path < paths + COUNT_OF(paths); path++) {
        for (size_t i = 0; i < COUNT_OF(modes); i++) {
            char name[sizeof(bench->results->name)];
            snprintf(name, sizeof(name), "path/%s/%s", path->name, modes[i].name);
            if (bench_wants(bench, name, path->summary) &&
                rig_is_possible(bench, path->way == &raw ? KEEL_CAP_RAW_QUEUE : 0))
                measure(bench, path, modes[i].mode);
        }
    }
}
