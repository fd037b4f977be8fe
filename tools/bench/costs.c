/* What each call costs the calling thread, beside HIP. Every round is a burst that starts on an
 * idle stream and stays below its depth; the wait for it is not timed. */
#include "hip.h"

#define ROUNDS  41
#define BATCHES 5 /* in a burst */
/* In a longer burst hipFreeAsync waits for the GPU, and HIP would be charged the device's time. */
#define FREE_BURST 4
#define BLOCK_SIZE 4096

struct scene {
    struct rig rig;
    int burst;
    keel_stream *other;
    keel_event *event;
    keel_batch *batch;
    keel_channel *channel;
    keel_pool *pool;
};

/* Made once, since HIP stays loaded. */
static struct {
    void *other, *event, *graph;
} peer;

static double keel_launches(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (int i = 0; i < scene->burst; i++)
        rig_launch(&scene->rig);
    double ns = cpu_since(start);
    rig_sync(&scene->rig);
    return ns / scene->burst;
}

static double hip_launches(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (int i = 0; i < scene->burst; i++)
        hip_launch();
    double ns = cpu_since(start);
    HIP(StreamSynchronize, hip.stream);
    return ns / scene->burst;
}

static double keel_chains(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (int i = 0; i < scene->burst; i++) {
        rig_launch(&scene->rig);
        MUST(keel_stream_record(scene->rig.stream, scene->event));
        MUST(keel_stream_wait(scene->other, scene->event));
    }
    double ns = cpu_since(start);
    MUST(keel_device_sync(scene->rig.device, PATIENCE_NS));
    return ns / scene->burst;
}

static double hip_chains(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (int i = 0; i < scene->burst; i++) {
        hip_launch();
        HIP(EventRecord, peer.event, hip.stream);
        HIP(StreamWaitEvent, peer.other, peer.event, 0);
    }
    double ns = cpu_since(start);
    HIP(StreamSynchronize, peer.other);
    HIP(StreamSynchronize, hip.stream);
    return ns / scene->burst;
}

static double keel_steps(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (int i = 0; i < BATCHES; i++)
        MUST(keel_stream_submit(scene->rig.stream, scene->batch));
    double ns = cpu_since(start);
    scene->rig.launches += BATCHES * BATCH_STEPS;
    rig_sync(&scene->rig);
    return ns / (BATCHES * BATCH_STEPS);
}

static double hip_nodes(void *ctx)
{
    (void)ctx;
    double start = cpu_ns();
    for (int i = 0; i < BATCHES; i++)
        HIP(GraphLaunch, peer.graph, hip.stream);
    double ns = cpu_since(start);
    hip.rig.launches += BATCHES * BATCH_STEPS;
    HIP(StreamSynchronize, hip.stream);
    return ns / (BATCHES * BATCH_STEPS);
}

static double keel_sends(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (uint64_t i = 0; i < (uint64_t)scene->burst; i++)
        MUST(keel_channel_send(scene->channel, &i, PATIENCE_NS));
    double ns = cpu_since(start);
    for (int i = 0; i < scene->burst; i++)
        rig_expect(scene->channel, (uint64_t)i);
    return ns / scene->burst;
}

static double keel_blocks(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (int i = 0; i < scene->burst; i++) {
        void *block;
        MUST(keel_pool_alloc_async(scene->pool, BLOCK_SIZE, scene->rig.stream, &block));
        MUST(keel_pool_free_async(scene->pool, block, scene->rig.stream));
    }
    double ns = cpu_since(start);
    rig_sync(&scene->rig);
    return ns / scene->burst;
}

static double hip_blocks(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (int i = 0; i < scene->burst; i++) {
        void *block;
        HIP(MallocAsync, &block, BLOCK_SIZE, hip.stream);
        HIP(FreeAsync, block, hip.stream);
    }
    double ns = cpu_since(start);
    HIP(StreamSynchronize, hip.stream);
    return ns / scene->burst;
}

static const struct cost {
    const char *name, *summary, *peer;
    double (*ours)(void *scene), (*theirs)(void *scene);
    int burst;
    struct target target;
} costs[] = {
    {"cost/launch",
     "a launch with four arguments, in bursts of 500",
     "HIP",
     keel_launches,
     hip_launches,
     500,
     {TIMES_BETTER, 8}},
    {"cost/launch-short-burst",
     "the same, in bursts of 20",
     "HIP",
     keel_launches,
     hip_launches,
     20,
     {TIMES_BETTER, 5}},
    {"cost/dependency",
     "launch, record, and wait from another stream",
     "HIP",
     keel_chains,
     hip_chains,
     250,
     {TIMES_BETTER, 20}},
    {"cost/dependency-to-launch",
     "the same, beside one HIP launch",
     "HIP launch",
     keel_chains,
     hip_launches,
     250,
     {TIMES_AT_MOST, 0.6}},
    {"cost/batch-step",
     "one step of a batch of 100 launches",
     "HIP graph node",
     keel_steps,
     hip_nodes,
     0,
     {TIMES_BETTER, 16}},
    {"cost/channel-send",
     "sending 8 bytes to a resident kernel",
     "HIP launch",
     keel_sends,
     hip_launches,
     500,
     {TIMES_BETTER, 30}},
    {"cost/stream-ordered-block",
     "a stream-ordered allocation and free, from a warm pool",
     "HIP",
     keel_blocks,
     hip_blocks,
     FREE_BURST,
     {TIMES_BETTER, 20}},
};

static bool set_up_hip(const struct bench *bench)
{
    if (bench->info.backend != KEEL_BACKEND_HSA || !hip_open(bench->info.pci_address))
        return false;
    if (peer.graph)
        return true;
    void *graph, *pool;
    HIP(StreamCreateWithFlags, &peer.other, HIP_STREAM_NON_BLOCKING);
    HIP(EventCreateWithFlags, &peer.event, HIP_EVENT_DISABLE_TIMING);
    /* By default it gives its memory back at each sync, and would never be warm. */
    HIP(DeviceGetDefaultMemPool, &pool, hip.device);
    HIP(MemPoolSetAttribute, pool, HIP_POOL_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX});

    HIP(StreamBeginCapture, hip.stream, HIP_STREAM_CAPTURE_THREAD_LOCAL);
    for (int i = 0; i < BATCH_STEPS; i++)
        hip_launch();
    hip.rig.launches -= BATCH_STEPS;
    HIP(StreamEndCapture, hip.stream, &graph);
    HIP(GraphInstantiateWithFlags, &peer.graph, graph, 0);
    return true;
}

static void set_up(struct scene *scene, const struct bench *bench, const struct cost *cost)
{
    struct rig *rig = &scene->rig;
    rig_open(rig, bench, KEEL_WAIT_ADAPTIVE);
    scene->burst = bench->quick ? 10 : cost->burst;
    scene->batch = rig_batch(rig);
    MUST(keel_stream_create(rig->device, NULL, &scene->other));
    MUST(keel_event_create(rig->device, 0, &scene->event));
    MUST(keel_pool_default(rig->device, KEEL_MEM_COARSE, &scene->pool));
    if (cost->ours == keel_sends) {
        keel_channel_opts opts = {.struct_size = sizeof(opts), .slots = 1024, .message_size = 8};
        MUST(keel_channel_create(rig->device, &opts, &scene->channel));
        rig_start_echo(rig, scene->channel, scene->other);
    }
}

static void measure(struct bench *bench, const struct cost *cost)
{
    struct scene scene = {.channel = NULL};
    bool has_hip = set_up_hip(bench);
    set_up(&scene, bench, cost);
    struct side sides[] = {{cost->ours, &scene, 0}, {has_hip ? cost->theirs : NULL, &scene, 0}};
    bench_interleave(bench, sides, COUNT_OF(sides), ROUNDS);
    if (scene.channel)
        MUST(keel_channel_close(scene.channel));
    rig_close(&scene.rig);
    if (has_hip)
        hip_check();
    bench_report(bench, &(struct result){.value = sides[0].median,
                                         .peer = has_hip ? cost->peer : NULL,
                                         .peer_value = sides[1].median,
                                         .target = cost->target});
}

void bench_costs(struct bench *bench)
{
    for (size_t i = 0; i < COUNT_OF(costs); i++)
        if (bench_wants(bench, costs[i].name, costs[i].summary) && rig_is_possible(bench, 0))
            measure(bench, &costs[i]);
}
