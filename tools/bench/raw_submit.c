/* keel_queue_submit beside the AQL loop that one would write by hand on ROCr's own calls. Each has
 * a queue to itself, and submits the same prepared packet. */
#include <dlfcn.h>
#include <string.h>

#include "rig.h"

#define BURST  500
#define ROUNDS 201

/* The start of hsa_queue_t. */
struct native_queue {
    uint32_t type, features;
    keel_packet *slots;
    uint64_t doorbell;
    uint32_t size;
};

static struct {
    uint64_t (*add_write_index)(const struct native_queue *queue, uint64_t count);
    uint64_t (*load_read_index)(const struct native_queue *queue);
    void (*signal_store)(uint64_t signal, int64_t value);
} rocr;

struct scene {
    struct rig *rig;
    int burst;
    keel_queue *queue;
    keel_signal done;
    keel_packet launch, fence;
};

static inline void submit_by_hand(const struct native_queue *queue, const keel_packet *packet)
{
    uint64_t id = rocr.add_write_index(queue, 1);
    while (id - rocr.load_read_index(queue) >= queue->size)
        continue;
    keel_packet *slot = &queue->slots[id & (queue->size - 1)];
    memcpy(&slot->words[1], &packet->words[1], sizeof(*slot) - sizeof(slot->words[0]));
    __atomic_store_n(&slot->words[0], packet->words[0], __ATOMIC_RELEASE);
    rocr.signal_store(queue->doorbell, (int64_t)id);
}

static void await_fence(struct scene *scene)
{
    MUST(keel_signal_wait(scene->rig->device, scene->done, 0, KEEL_WAIT_ADAPTIVE, PATIENCE_NS));
    keel_signal_store(scene->done, 1);
    scene->rig->launches += (uint32_t)scene->burst;
}

static double through_keel(void *ctx)
{
    struct scene *scene = ctx;
    double start = cpu_ns();
    for (int i = 0; i < scene->burst; i++)
        MUST(keel_queue_submit(scene->queue, &scene->launch, 1, PATIENCE_NS));
    double ns = cpu_since(start);
    MUST(keel_queue_submit(scene->queue, &scene->fence, 1, PATIENCE_NS));
    await_fence(scene);
    return ns / scene->burst;
}

static double by_hand(void *ctx)
{
    struct scene *scene = ctx;
    const struct native_queue *queue = keel_queue_native(scene->queue);
    double start = cpu_ns();
    for (int i = 0; i < scene->burst; i++)
        submit_by_hand(queue, &scene->launch);
    double ns = cpu_since(start);
    submit_by_hand(queue, &scene->fence);
    await_fence(scene);
    return ns / scene->burst;
}

static bool bind_rocr(void)
{
    void *library = dlopen("libhsa-runtime64.so.1", RTLD_NOW | RTLD_NOLOAD);
    return peer_bind(library, "hsa_queue_add_write_index_relaxed", &rocr.add_write_index) &&
           peer_bind(library, "hsa_queue_load_read_index_scacquire", &rocr.load_read_index) &&
           peer_bind(library, "hsa_signal_store_screlease", &rocr.signal_store);
}

void bench_raw_submit(struct bench *bench)
{
    if (!bench_wants(bench, "cost/raw-submit", "one prepared packet on a raw queue") ||
        !rig_is_possible(bench, KEEL_CAP_RAW_QUEUE))
        return;
    struct rig rig;
    struct scene scenes[2];
    rig_open(&rig, bench, KEEL_WAIT_ADAPTIVE);
    for (struct scene *scene = scenes; scene < scenes + COUNT_OF(scenes); scene++) {
        *scene = (struct scene){.rig = &rig, .burst = bench->quick ? 10 : BURST};
        MUST(keel_queue_create(rig.device, NULL, &scene->queue));
        MUST(keel_signal_create(rig.device, 1, 0, &scene->done));
        MUST(keel_packet_barrier(&scene->fence, NULL, 0, scene->done));
        rig_packet(&rig, scene->queue, KEEL_MEM_KERNARG, (keel_signal){0}, &scene->launch);
    }
    struct side sides[] = {{through_keel, &scenes[0], 0},
                           {bind_rocr() ? by_hand : NULL, &scenes[1], 0}};
    bench_interleave(bench, sides, COUNT_OF(sides), ROUNDS);
    rig_close(&rig);
    bench_report(bench, &(struct result){.value = sides[0].median,
                                         .peer = sides[1].measure ? "by hand" : NULL,
                                         .peer_value = sides[1].median,
                                         .target = {TIMES_AT_MOST, 1.1}});
}
