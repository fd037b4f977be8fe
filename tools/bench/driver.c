/* On CUDA, each operation beside the bare driver call and the one context query that Keel owes its
 * caller. Both sides use the same streams and the same kernel. */
#include <dlfcn.h>

#include "rig.h"

#define BURST                100
#define ROUNDS               301
#define ALLOWANCE_NS         40
#define EVENT_DISABLE_TIMING 2

static struct {
    int (*get_context)(void **context);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  void *stream, void **args, void **extra);
    int (*create_event)(void **event, unsigned flags);
    int (*destroy_event)(void *event);
    int (*record)(void *event, void *stream);
    int (*wait)(void *stream, void *event, unsigned flags);
} cu;

#define CU(name, ...) peer_must(cu.name(__VA_ARGS__), "the CUDA driver's " #name)

enum operation {
    LAUNCH,
    RECORD,
    WAIT
};

struct scene {
    struct rig rig;
    enum operation operation;
    keel_stream *other;
    keel_event *events[BURST];
    void *native, *native_other, *function, *native_events[BURST];
};

static inline void keel_call(struct scene *scene, enum operation operation, int i)
{
    if (operation == LAUNCH)
        rig_launch(&scene->rig);
    else if (operation == RECORD)
        MUST(keel_stream_record(scene->rig.stream, scene->events[i]));
    else
        MUST(keel_stream_wait(scene->other, scene->events[i]));
}

static inline void bare_call(struct scene *scene, enum operation operation, int i)
{
    void *context;
    CU(get_context, &context);
    if (operation == LAUNCH) {
        CU(launch, scene->function, 1, 1, 1, 1, 1, 1, 0, scene->native, scene->rig.args, NULL);
        scene->rig.launches++;
    } else if (operation == RECORD) {
        CU(record, scene->native_events[i], scene->native);
    } else {
        CU(wait, scene->native_other, scene->native_events[i], 0);
    }
}

/* Each wait is for a fresh record, so that Keel can leave none of them out. */
static inline double burst(struct scene *scene, void (*call)(struct scene *, enum operation, int))
{
    for (int i = 0; scene->operation == WAIT && i < BURST; i++)
        call(scene, RECORD, i);
    double start = cpu_ns();
    for (int i = 0; i < BURST; i++)
        call(scene, scene->operation, i);
    double ns = cpu_since(start);
    MUST(keel_device_sync(scene->rig.device, PATIENCE_NS));
    return ns / BURST;
}

static double through_keel(void *scene)
{
    return burst(scene, keel_call);
}

static double bare(void *scene)
{
    return burst(scene, bare_call);
}

static bool is_on_cuda(struct bench *bench)
{
    if (!rig_is_possible(bench, 0))
        return false;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    bool bound = bench->info.backend == KEEL_BACKEND_CUDA &&
                 peer_bind(library, "cuCtxGetCurrent", &cu.get_context) &&
                 peer_bind(library, "cuCtxPushCurrent_v2", &cu.push_context) &&
                 peer_bind(library, "cuCtxPopCurrent_v2", &cu.pop_context) &&
                 peer_bind(library, "cuLaunchKernel", &cu.launch) &&
                 peer_bind(library, "cuEventCreate", &cu.create_event) &&
                 peer_bind(library, "cuEventDestroy_v2", &cu.destroy_event) &&
                 peer_bind(library, "cuEventRecord", &cu.record) &&
                 peer_bind(library, "cuStreamWaitEvent", &cu.wait);
    if (!bound)
        bench_skip(bench, "for CUDA devices");
    return bound;
}

static void measure(struct bench *bench, enum operation operation)
{
    struct scene scene = {.operation = operation};
    keel_kernel_info info = {.struct_size = sizeof(info)};
    rig_open(&scene.rig, bench, KEEL_WAIT_ADAPTIVE);
    keel_device *device = scene.rig.device;
    MUST(keel_stream_create(device, NULL, &scene.other));
    MUST(keel_kernel_get_info(scene.rig.tally, &info));
    scene.function = (void *)(uintptr_t)info.native;
    scene.native = keel_stream_native(scene.rig.stream);
    scene.native_other = keel_stream_native(scene.other);
    void *context = (void *)(uintptr_t)keel_device_native(device);
    CU(push_context, context);
    for (int i = 0; i < BURST; i++) {
        MUST(keel_event_create(device, 0, &scene.events[i]));
        CU(create_event, &scene.native_events[i], EVENT_DISABLE_TIMING);
    }

    struct side sides[] = {{through_keel, &scene, 0}, {bare, &scene, 0}};
    bench_interleave(bench, sides, COUNT_OF(sides), ROUNDS);

    for (int i = 0; i < BURST; i++)
        CU(destroy_event, scene.native_events[i]);
    CU(pop_context, &context);
    rig_close(&scene.rig);
    bench_report(bench, &(struct result){.value = sides[0].median,
                                         .peer = "driver and query",
                                         .peer_value = sides[1].median,
                                         .target = {ADDS_AT_MOST, ALLOWANCE_NS}});
}

static void count_warm_pool_calls(struct bench *bench)
{
    struct rig rig;
    keel_pool *pool;
    keel_pool_stats before = {.struct_size = sizeof(before)}, after = before;
    rig_open(&rig, bench, KEEL_WAIT_ADAPTIVE);
    MUST(keel_pool_default(rig.device, KEEL_MEM_COARSE, &pool));
    MUST(keel_pool_get_stats(pool, &before));
    for (size_t i = 1; i <= 1000; i++) {
        void *block;
        MUST(keel_pool_alloc(pool, i * 1000, &block));
        MUST(keel_pool_free(pool, block));
    }
    MUST(keel_pool_get_stats(pool, &after));
    rig_close(&rig);
    bench_report(bench,
                 &(struct result){.unit = UNIT_COUNT,
                                  .value = (double)(after.source_calls - before.source_calls),
                                  .target = {AT_MOST, 0}});
}

void bench_driver(struct bench *bench)
{
    if (bench_wants(bench, "driver/launch", "a launch, beside cuLaunchKernel") && is_on_cuda(bench))
        measure(bench, LAUNCH);
    if (bench_wants(bench, "driver/record", "a record, beside cuEventRecord") && is_on_cuda(bench))
        measure(bench, RECORD);
    if (bench_wants(bench, "driver/wait", "a wait, beside cuStreamWaitEvent") && is_on_cuda(bench))
        measure(bench, WAIT);
    if (bench_wants(bench, "driver/warm-pool-calls",
                    "driver allocations in 1,000 from a warm pool") &&
        rig_is_possible(bench, 0))
        count_warm_pool_calls(bench);
}
