/* What the benchmarks on a GPU work with: a device handle of their own, a stream, and a kernel that
 * counts its launches. */
#ifndef KEEL_TOOLS_BENCH_RIG_H
#define KEEL_TOOLS_BENCH_RIG_H

#include <keel/hsa.h>

#include "bench.h"

#define TALLY_ARGS  4
#define BATCH_STEPS 100
#define PATIENCE_NS UINT64_C(60000000000)

struct rig {
    keel_device *device;
    keel_stream *stream;
    keel_module *module;
    keel_kernel *tally;
    keel_wait_mode wait_mode;
    const void *image;
    size_t image_size;

    /* Each launch with these arguments adds 1 to the counter. */
    uint32_t *counter, a, b;
    uint64_t c;
    void *args[TALLY_ARGS];
    uint32_t launches; /* that the counter should show */
};

extern const keel_launch one_thread;

/* bench_has_device, and that this build has kernels. */
bool rig_is_possible(struct bench *bench, uint64_t caps);

/* Sets up the arguments and the image alone. */
void rig_prepare(struct rig *rig, keel_backend backend);
void rig_open(struct rig *rig, const struct bench *bench, keel_wait_mode wait_mode);

/* Ends the program unless every launch has run. */
void rig_check(struct rig *rig);
void rig_close(struct rig *rig);

static inline void rig_launch(struct rig *rig)
{
    MUST(keel_stream_launch(rig->stream, rig->tally, &one_thread, rig->args, TALLY_ARGS));
    rig->launches++;
}

static inline void rig_sync(struct rig *rig)
{
    MUST(keel_stream_sync(rig->stream, PATIENCE_NS));
}

/* A sealed batch of BATCH_STEPS launches. */
keel_batch *rig_batch(struct rig *rig);

/* A launch for a raw queue, whose arguments are in memory of `kind`. */
void rig_packet(struct rig *rig, keel_queue *queue, keel_mem_kind kind, keel_signal done,
                keel_packet *packet);

/* Starts a kernel on `stream` that sends each 8-byte message back until the channel is closed. */
void rig_start_echo(struct rig *rig, keel_channel *channel, keel_stream *stream);

/* Receives a message, and ends the program unless it is this one. */
void rig_expect(keel_channel *channel, uint64_t message);

#endif
