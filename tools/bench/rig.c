#include "rig.h"

#include <inttypes.h>

#include "bench_kernels.h"

const keel_launch one_thread = {.grid = {1}, .block = {1}};

bool rig_is_possible(struct bench *bench, uint64_t caps)
{
    if (!bench_has_device(bench, caps))
        return false;
    if (!bench_ptx_size)
        bench_skip(bench, "this build has no kernels: install clang and lld, and build again");
    return bench_ptx_size != 0;
}

void rig_prepare(struct rig *rig, keel_backend backend)
{
    bool amd = backend == KEEL_BACKEND_HSA;
    *rig = (struct rig){.image = amd ? bench_amd : bench_ptx,
                        .image_size = amd ? bench_amd_size : bench_ptx_size,
                        .a = 7,
                        .b = UINT32_MAX - 8,
                        .c = 3,
                        .args = {&rig->counter, &rig->a, &rig->b, &rig->c}};
}

void rig_open(struct rig *rig, const struct bench *bench, keel_wait_mode wait_mode)
{
    keel_config config = bench->config;
    rig_prepare(rig, bench->info.backend);
    config.wait_mode = rig->wait_mode = wait_mode;
    MUST(keel_device_open(&config, &rig->device));
    MUST(keel_stream_default(rig->device, &rig->stream));
    MUST(keel_module_load(rig->device, rig->image, rig->image_size, &rig->module));
    MUST(keel_module_kernel(rig->module, "tally", &rig->tally));
    MUST(keel_alloc(rig->device, KEEL_MEM_COARSE, sizeof(*rig->counter), (void **)&rig->counter));
    MUST(keel_stream_fill(rig->stream, rig->counter, sizeof(*rig->counter), "", 1));
    rig_sync(rig);
}

void rig_check(struct rig *rig)
{
    uint32_t counted;
    MUST(keel_stream_copy(rig->stream, &counted, rig->counter, sizeof(counted)));
    if (counted != rig->launches)
        exit(cli_fail("%u kernels ran, of %u that were launched", counted, rig->launches));
}

void rig_close(struct rig *rig)
{
    rig_check(rig);
    MUST(keel_device_close(rig->device));
}

keel_batch *rig_batch(struct rig *rig)
{
    keel_batch *batch;
    MUST(keel_batch_create(rig->device, 0, &batch));
    for (int i = 0; i < BATCH_STEPS; i++)
        MUST(keel_batch_launch(batch, rig->tally, &one_thread, rig->args, TALLY_ARGS, NULL));
    MUST(keel_batch_seal(batch));
    return batch;
}

void rig_packet(struct rig *rig, keel_queue *queue, keel_mem_kind kind, keel_signal done,
                keel_packet *packet)
{
    keel_kernel_info info = {.struct_size = sizeof(info)};
    void *kernargs;
    MUST(keel_kernel_get_info(rig->tally, &info));
    MUST(keel_alloc(rig->device, kind, info.kernarg_size, &kernargs));
    MUST(keel_packet_dispatch(packet, queue, rig->tally, &one_thread, rig->args, TALLY_ARGS,
                              kernargs, done));
    MUST(keel_host_flush(rig->device));
}

void rig_start_echo(struct rig *rig, keel_channel *channel, keel_stream *stream)
{
    keel_kernel *echo;
    void *port = keel_channel_device_ptr(channel);
    MUST(keel_module_kernel(rig->module, "echo", &echo));
    MUST(keel_stream_launch(stream, echo, &one_thread, (void *[]){&port}, 1));
}

void rig_expect(keel_channel *channel, uint64_t message)
{
    uint64_t received;
    MUST(keel_channel_receive(channel, &received, PATIENCE_NS));
    if (received != message)
        exit(cli_fail("the channel gave %" PRIu64 " instead of %" PRIu64, received, message));
}
