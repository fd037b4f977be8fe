/* The CPU time of a launch that finds its stream full, and waits some milliseconds for room. Under
 * KEEL_WAIT_SLEEP that is the price of sleeping alone, so the difference is the spinning. */
#include <time.h>

#include "rig.h"

#define DEPTH          8
#define HOLD_NS        3000000
#define SPIN_BUDGET_NS 50000
#define ROUNDS         61

struct scene {
    struct rig rig;
    keel_stream *shallow;
};

static void hold(void *ctx, keel_status status)
{
    (void)ctx, (void)status;
    nanosleep(&(struct timespec){.tv_nsec = HOLD_NS}, NULL);
}

static void launch(struct scene *scene)
{
    MUST(keel_stream_launch(scene->shallow, scene->rig.tally, &one_thread, scene->rig.args,
                            TALLY_ARGS));
    scene->rig.launches++;
}

static double blocked_launch(void *ctx)
{
    struct scene *scene = ctx;
    MUST(keel_stream_call(scene->shallow, hold, NULL));
    for (int i = 1; i < DEPTH; i++)
        launch(scene);
    double start = cpu_ns();
    launch(scene);
    double ns = cpu_since(start);
    MUST(keel_stream_sync(scene->shallow, PATIENCE_NS));
    return ns;
}

void bench_full_stream(struct bench *bench)
{
    if (!bench_wants(bench, "cost/full-stream", "a launch that waits 3 ms for room") ||
        !rig_is_possible(bench, 0))
        return;
    struct scene scenes[2];
    struct side sides[2];
    for (int i = 0; i < 2; i++) {
        keel_stream_opts opts = {.struct_size = sizeof(opts), .depth = DEPTH};
        rig_open(&scenes[i].rig, bench, i ? KEEL_WAIT_SLEEP : KEEL_WAIT_ADAPTIVE);
        MUST(keel_stream_create(scenes[i].rig.device, &opts, &scenes[i].shallow));
        sides[i] = (struct side){blocked_launch, &scenes[i], 0};
    }
    bench_interleave(bench, sides, 2, ROUNDS);
    for (int i = 0; i < 2; i++)
        rig_close(&scenes[i].rig);
    /* The tenth more is for the last turn of the loop, and for noise. */
    bench_report(bench, &(struct result){.value = sides[0].median,
                                         .peer = "sleeping at once",
                                         .peer_value = sides[1].median,
                                         .target = {ADDS_AT_MOST, 1.1 * SPIN_BUDGET_NS}});
}
