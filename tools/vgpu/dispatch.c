/* Runs kernel dispatches on the shader engine, in the processor thread, under the device lock. */
#include "dispatch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "firmware.h"
#include "processor.h"
#include "shader.h"
#include "tsan.h"

#define WAVE_LANES     64U
#define MAX_GROUP_SIZE 1024U

#define SLICE_INSTRUCTIONS 2000U

static uint64_t group_size(const struct aql_packet *packet)
{
    return (uint64_t)packet->group[0] * packet->group[1] * packet->dispatch.group_z;
}

static uint32_t scratch_waves(const struct amd_queue *shared)
{
    return shared->scratch_ring & 0xfff;
}

static uint32_t scratch_wave_bytes(const struct amd_queue *shared)
{
    return (shared->scratch_ring >> 12 & 0x1fff) * 1024;
}

bool dispatch_validate(struct queue *queue, const struct aql_packet *packet)
{
    if (!(packet->setup & 3))
        firmware_fail(queue, QUEUE_BAD_DIMENSIONS, "a dispatch has no dimensions");
    else if (!group_size(packet) || group_size(packet) > MAX_GROUP_SIZE)
        firmware_fail(queue, QUEUE_BAD_GROUP_SIZE,
                      "a workgroup has %" PRIu64 " work-items, not 1 to %u", group_size(packet),
                      MAX_GROUP_SIZE);
    else if (packet->dispatch.lds_bytes > SHADER_LDS_SIZE)
        firmware_fail(queue, QUEUE_BAD_LDS_SIZE, "a dispatch asks for %u bytes of LDS, over %u",
                      packet->dispatch.lds_bytes, SHADER_LDS_SIZE);
    else if (!packet->dispatch.kernel)
        firmware_fail(queue, QUEUE_BAD_CODE, "a dispatch has no kernel");
    return !queue->failed;
}

bool dispatch_has_scratch(const struct amd_queue *shared, const struct aql_packet *packet)
{
    return scratch_wave_bytes(shared) >= (uint64_t)packet->dispatch.private_bytes * WAVE_LANES &&
           (uint64_t)scratch_waves(shared) * WAVE_LANES >= group_size(packet);
}

static uint64_t slot_address(const struct dispatch *dispatch)
{
    const struct queue *queue = dispatch->queue;
    return queue->ring + dispatch->index * sizeof(dispatch->packet) % queue->ring_bytes;
}

/* A read takes place after its translation, so it is acquired at the next call. */
static void acquire_flag_read(struct dispatch *dispatch)
{
    if (dispatch->flag_to_read)
        tsan_acquire(dispatch->flag_to_read);
    dispatch->flag_to_read = NULL;
}

/* A word of coherent memory may be a flag that orders the program's threads. */
static void annotate_flag(struct dispatch *dispatch, const struct mapping *mapping,
                          uint64_t address, size_t size, unsigned access)
{
    acquire_flag_read(dispatch);
    if (!mapping->coherent || size > sizeof(uint64_t))
        return;
    const void *flag = mapping->vram ? (const void *)address : mapping_host(mapping, address);
    if (access & SHADER_WRITE)
        tsan_release(flag);
    if (access & SHADER_READ && access & (SHADER_GLC | SHADER_ATOMIC))
        dispatch->flag_to_read = flag;
}

static void *translate(void *context, uint64_t address, size_t size, unsigned access)
{
    struct dispatch *dispatch = context;
    bool write = access & SHADER_WRITE;

    /* A kernel may read its packet, whose slot the program is already free to use again. */
    uint64_t in_packet = address - slot_address(dispatch);
    if (!write && in_packet < sizeof(dispatch->packet) &&
        size <= sizeof(dispatch->packet) - in_packet)
        return (uint8_t *)&dispatch->packet + in_packet;

    const struct mapping *mapping = vm_translate(dispatch->queue->gpu, address, size, write);
    if (!mapping)
        return NULL;
    if (access & SHADER_PRIVATE)
        return mapping_host(mapping, address);
    if (access & SHADER_FETCH)
        return cache_bypass(mapping, address, size, false, NULL);

    dispatch->wrote |= write;
    if (tsan_is_present())
        annotate_flag(dispatch, mapping, address, size, access);
    return cache_access(&dispatch->cache, mapping, address, size, access);
}

static void control_cache(void *context, enum shader_cache_op op)
{
    struct dispatch *dispatch = context;
    cache_instruction(&dispatch->cache, op);
}

static uint64_t read_clock(void *context)
{
    (void)context;
    return gpu_ticks();
}

/* Returns memory without faulting or judging the access, or NULL. */
static const void *peek(struct gpu *gpu, uint64_t address, uint64_t size)
{
    const struct mapping *mapping = vm_find(gpu, address);
    if (!mapping || size > mapping->range.start + mapping->range.size - address)
        return NULL;
    return cache_bypass(mapping, address, size, false, NULL);
}

static void remember_arguments(struct dispatch *dispatch)
{
    struct gpu *gpu = dispatch->queue->gpu;
    uint32_t size;
    const void *field =
        peek(gpu, dispatch->packet.dispatch.kernel + KERNEL_ARGUMENT_BYTES_OFFSET, sizeof(size));
    if (!field)
        return;
    memcpy(&size, field, sizeof(size));
    const void *arguments = size ? peek(gpu, dispatch->packet.dispatch.arguments, size) : NULL;
    if (arguments && (dispatch->arguments = malloc(size))) {
        memcpy(dispatch->arguments, arguments, size);
        dispatch->argument_bytes = size;
    }
}

static void check_arguments(const struct dispatch *dispatch)
{
    if (!dispatch->arguments)
        return;
    uint64_t address = dispatch->packet.dispatch.arguments;
    const void *arguments = peek(dispatch->queue->gpu, address, dispatch->argument_bytes);
    if (arguments && memcmp(arguments, dispatch->arguments, dispatch->argument_bytes) != 0)
        violation("the arguments at 0x%" PRIx64 " of packet %" PRIu64 " on queue %u changed before "
                  "its kernel had finished; only a completion signal says that they are free",
                  address, dispatch->index, dispatch->queue->id);
}

void dispatch_open(struct dispatch *dispatch, struct queue *queue, const struct aql_packet *packet,
                   uint64_t index)
{
    *dispatch = (struct dispatch){
        .queue = queue,
        .packet = *packet,
        .index = index,
        .start_tick = gpu_ticks(),
    };
    cache_acquire(queue->gpu, aql_acquire_scope(packet->header));
    cache_user_begin(&dispatch->cache, queue->gpu, queue->id, index);
    if (config_get()->strict)
        remember_arguments(dispatch);
}

void dispatch_close(struct dispatch *dispatch)
{
    cache_user_end(&dispatch->cache);
    cache_release(dispatch->queue->gpu, aql_release_scope(dispatch->packet.header));
    shader_destroy(dispatch->shader);
    free(dispatch->arguments);
    *dispatch = (struct dispatch){0};
}

static void fail(struct dispatch *dispatch, const struct shader_fault *fault)
{
    enum queue_error error;
    switch (fault->kind) {
    case SHADER_FAULT_MEMORY:
        return; /* the page tables have raised it */
    case SHADER_FAULT_VIOLATION:
        error = QUEUE_MEMORY_VIOLATION;
        break;
    case SHADER_FAULT_INSTRUCTION:
        error = QUEUE_ILLEGAL_INSTRUCTION;
        break;
    case SHADER_FAULT_LAUNCH:
        error = QUEUE_BAD_CODE;
        break;
    default:
        error = QUEUE_TRAP;
    }
    firmware_fail(dispatch->queue, error, "%s", fault->message);
}

static bool start_shader(struct dispatch *dispatch)
{
    const struct amd_queue *shared = firmware_queue(dispatch->queue);
    if (!shared)
        return false;
    struct shader_launch launch = {
        .packet_address = slot_address(dispatch),
        .dispatch_id = dispatch->index,
        .queue_address = firmware_queue_address(dispatch->queue),
        .lds_aperture = GPU_LDS_APERTURE,
        .scratch_aperture = GPU_SCRATCH_APERTURE,
        .scratch_wave_bytes = scratch_wave_bytes(shared),
        .scratch_waves = scratch_waves(shared),
        .resident_waves = GPU_COMPUTE_UNITS * GPU_WAVES_PER_CU,
    };
    memcpy(launch.packet, &dispatch->packet, sizeof(launch.packet));
    memcpy(launch.scratch_descriptor, shared->scratch_descriptor,
           sizeof(launch.scratch_descriptor));
    struct shader_bus bus = {dispatch, translate, control_cache, read_clock};

    struct shader_fault fault;
    dispatch->shader = shader_start(&launch, &bus, &fault);
    if (!dispatch->shader)
        fail(dispatch, &fault);
    return dispatch->shader != NULL;
}

enum dispatch_state dispatch_run(struct dispatch *dispatch)
{
    const uint32_t *grid = dispatch->packet.dispatch.grid;
    if (!grid[0] || !grid[1] || !grid[2])
        return DISPATCH_FINISHED;
    if (dispatch->not_before && now_ns() < dispatch->not_before) {
        processor_wake_at(dispatch->not_before);
        return DISPATCH_STALLED;
    }
    check_arguments(dispatch);
    if (!dispatch->shader && !start_shader(dispatch))
        return DISPATCH_STALLED;

    struct shader_fault fault;
    dispatch->wrote = false;
    enum shader_status status = shader_run(dispatch->shader, SLICE_INSTRUCTIONS, &fault);
    acquire_flag_read(dispatch);
    check_arguments(dispatch);

    switch (status) {
    case SHADER_DONE:
        return DISPATCH_FINISHED;
    case SHADER_RUNNING:
        return DISPATCH_ADVANCED;
    case SHADER_WAITING:
        return dispatch->wrote ? DISPATCH_ADVANCED : DISPATCH_STALLED;
    default:
        fail(dispatch, &fault);
        return DISPATCH_STALLED;
    }
}
