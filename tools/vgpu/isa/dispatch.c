/*
 * Turns a dispatch packet into workgroups and waves, and shares the time out among them.
 *
 * A workgroup normally runs to its end before the next starts, which keeps memory use small. When
 * all that have started have had a turn and none has ended, one more starts beside them, up to
 * what the GPU holds. So workgroups that wait for each other finish if they would on hardware.
 *
 * One thread at a time uses a dispatch.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "transfer.h"

#define MAX_GROUP_SIZE 1024
#define LDS_GRANULE    512
#define QUANTUM        4096 /* instructions of one wave before the next has its turn */
#define JUNK           0xcd /* in registers and LDS that nothing has written */

struct packet {
    uint16_t header, setup;
    uint16_t group_size[3], reserved;
    uint32_t grid_size[3];
    uint32_t private_size, lds_size;
    uint64_t kernel_object, arguments;
    uint64_t rest[2];
};

struct descriptor {
    uint32_t lds_size, private_size, argument_size, reserved;
    int64_t entry_offset;
    uint32_t more_reserved[5];
    uint32_t rsrc3, rsrc1, rsrc2;
    uint16_t properties, rest[3];
};

_Static_assert(sizeof(struct packet) == 64, "an AQL packet");
_Static_assert(sizeof(struct descriptor) == 64, "a kernel descriptor");

struct group {
    struct group *next;
    unsigned slot; /* among those that can be resident, which decides its scratch */
    unsigned wave_count, next_wave;
    uint8_t *lds;
    uint32_t (*vgprs)[WAVE_LANES];
    struct wave waves[];
};

struct shader_dispatch {
    struct kernel kernel;
    struct shader_launch launch;
    struct packet packet;
    struct descriptor descriptor;

    uint32_t next_id[3];
    bool all_started;
    unsigned waves_per_group;

    struct group *first, *last; /* those that have started, in the order of their turns */
    struct group *spare;
    unsigned resident, allocated, capacity;
    unsigned turns;      /* since a group last started or ended */
    unsigned idle_turns; /* in a row, in which a group only waited */
};

static bool refuse(struct shader_dispatch *dispatch, enum shader_fault_kind kind,
                   const char *format, ...) __attribute__((format(printf, 3, 4)));

static bool refuse(struct shader_dispatch *dispatch, enum shader_fault_kind kind,
                   const char *format, ...)
{
    struct shader_fault *fault = &dispatch->kernel.fault;
    va_list arguments;

    fault->kind = kind;
    va_start(arguments, format);
    vsnprintf(fault->message, sizeof(fault->message), format, arguments);
    va_end(arguments);
    return false;
}

static unsigned waves_for(unsigned items)
{
    return (items + WAVE_LANES - 1) / WAVE_LANES;
}

static bool plan_grid(struct shader_dispatch *dispatch)
{
    const struct packet *packet = &dispatch->packet;
    const uint16_t *size = packet->group_size;
    uint64_t items = (uint64_t)size[0] * size[1] * size[2];

    if (items == 0 || items > MAX_GROUP_SIZE) {
        return refuse(dispatch, SHADER_FAULT_LAUNCH,
                      "a workgroup of %u x %u x %u is not 1 to %u items", size[0], size[1], size[2],
                      MAX_GROUP_SIZE);
    }
    dispatch->waves_per_group = waves_for(items);
    dispatch->capacity = MAX(dispatch->launch.resident_waves / dispatch->waves_per_group, 1);
    dispatch->all_started = !packet->grid_size[0] || !packet->grid_size[1] || !packet->grid_size[2];
    return true;
}

static bool plan_memory(struct shader_dispatch *dispatch)
{
    const struct packet *packet = &dispatch->packet;
    const struct shader_launch *launch = &dispatch->launch;
    struct kernel *kernel = &dispatch->kernel;

    if (packet->lds_size > SHADER_LDS_SIZE) {
        return refuse(dispatch, SHADER_FAULT_LAUNCH, "%u bytes of shared memory are more than %u",
                      packet->lds_size, SHADER_LDS_SIZE);
    }
    kernel->lds_size = (packet->lds_size + LDS_GRANULE - 1) / LDS_GRANULE * LDS_GRANULE;
    if (packet->private_size == 0)
        return true;
    if ((uint64_t)packet->private_size * WAVE_LANES > launch->scratch_wave_bytes ||
        launch->scratch_waves < dispatch->waves_per_group) {
        return refuse(
            dispatch, SHADER_FAULT_LAUNCH,
            "scratch for %u waves of %u bytes cannot hold %u waves with %u bytes per lane",
            launch->scratch_waves, launch->scratch_wave_bytes, dispatch->waves_per_group,
            packet->private_size);
    }
    kernel->scratch_size = launch->scratch_wave_bytes;
    dispatch->capacity = MIN(dispatch->capacity, launch->scratch_waves / dispatch->waves_per_group);
    return true;
}

static bool read_descriptor(struct shader_dispatch *dispatch)
{
    struct descriptor *descriptor = &dispatch->descriptor;
    struct wave reader = {.kernel = &dispatch->kernel};

    if (!memory_move(&reader, dispatch->packet.kernel_object, descriptor, sizeof(*descriptor),
                     SHADER_FETCH | SHADER_READ))
        return false;
    dispatch->kernel.vgpr_count = 8 * (field(descriptor->rsrc1, 0, 6) + 1);
    dispatch->kernel.first_agpr = 4 * (field(descriptor->rsrc3, 0, 6) + 1);
    return true;
}

struct shader_dispatch *shader_start(const struct shader_launch *launch,
                                     const struct shader_bus *bus, struct shader_fault *fault)
{
    struct shader_dispatch *dispatch = calloc(1, sizeof(*dispatch));

    if (!dispatch) {
        *fault = (struct shader_fault){.kind = SHADER_FAULT_HOST_MEMORY,
                                       .message = "no host memory for a dispatch"};
        return NULL;
    }
    dispatch->launch = *launch;
    memcpy(&dispatch->packet, launch->packet, sizeof(dispatch->packet));
    dispatch->kernel.bus = *bus;
    dispatch->kernel.lds_aperture = launch->lds_aperture;
    dispatch->kernel.scratch_aperture = launch->scratch_aperture;
    if (plan_grid(dispatch) && plan_memory(dispatch) && read_descriptor(dispatch))
        return dispatch;
    *fault = dispatch->kernel.fault;
    free(dispatch);
    return NULL;
}

static uint64_t scratch_base(const struct shader_launch *launch)
{
    return launch->scratch_descriptor[0] | field(launch->scratch_descriptor[1], 0, 16) << 32;
}

/* Each bit of the descriptor's properties asks for the next of these. */
static void set_user_sgprs(const struct shader_dispatch *dispatch, struct wave *wave)
{
    const struct shader_launch *launch = &dispatch->launch;
    const uint32_t private_size = (dispatch->packet.private_size + 3) & ~3U;
    const uint64_t flat_scratch = scratch_base(launch);
    const struct {
        const void *value;
        unsigned count;
    } offers[] = {
        {launch->scratch_descriptor, 4},
        {&launch->packet_address, 2},
        {&launch->queue_address, 2},
        {&dispatch->packet.arguments, 2},
        {&launch->dispatch_id, 2},
        {&flat_scratch, 2},
        {&private_size, 1},
    };
    uint32_t *next = wave->sgpr;

    for (unsigned i = 0; i < sizeof(offers) / sizeof(offers[0]); i++) {
        if (field(dispatch->descriptor.properties, i, 1)) {
            memcpy(next, offers[i].value, offers[i].count * sizeof(*next));
            next += offers[i].count;
        }
    }
}

static void set_system_sgprs(const struct shader_dispatch *dispatch, const struct group *group,
                             struct wave *wave)
{
    uint32_t rsrc2 = dispatch->descriptor.rsrc2;
    uint32_t *next = &wave->sgpr[field(rsrc2, 1, 5)];

    for (unsigned i = 0; i < 3; i++) {
        if (field(rsrc2, 7 + i, 1))
            *next++ = dispatch->next_id[i];
    }
    if (field(rsrc2, 10, 1))
        *next++ = (uint32_t)(wave == group->waves) << 31 | group->wave_count;
    if (field(rsrc2, 0, 1))
        *next = wave->scratch - scratch_base(&dispatch->launch);
}

/* v0 holds the work-item's id, ten bits for each dimension that the kernel asks for. */
static void set_lanes(const struct shader_dispatch *dispatch, struct wave *wave, unsigned first,
                      const unsigned size[3])
{
    unsigned count = MIN(size[0] * size[1] * size[2] - first, WAVE_LANES);
    uint32_t mask = low_mask(10 * (field(dispatch->descriptor.rsrc2, 11, 2) + 1));
    unsigned x = first % size[0], y = first / size[0] % size[1], z = first / size[0] / size[1];

    wave_set_pair(wave, OPERAND_EXEC, low_mask(count));
    for (unsigned lane = 0; lane < count; lane++) {
        wave->vgpr[0][lane] = (x | y << 10 | z << 20) & mask;
        if (++x == size[0]) {
            x = 0;
            y = (y + 1) % size[1];
            z += y == 0;
        }
    }
}

static size_t vgprs_per_wave(const struct shader_dispatch *dispatch)
{
    return dispatch->kernel.vgpr_count + SPARE_VGPRS;
}

static void start_waves(struct shader_dispatch *dispatch, struct group *group)
{
    const struct packet *packet = &dispatch->packet;
    uint64_t slot = dispatch->launch.scratch_first_wave + group->slot * dispatch->waves_per_group;
    unsigned size[3];

    /* The last workgroup of a dimension may be cut short. */
    for (unsigned i = 0; i < 3; i++) {
        size[i] = MIN(packet->group_size[i],
                      packet->grid_size[i] - dispatch->next_id[i] * packet->group_size[i]);
    }
    group->wave_count = waves_for(size[0] * size[1] * size[2]);
    group->next_wave = 0;
    for (unsigned i = 0; i < group->wave_count; i++) {
        struct wave *wave = &group->waves[i];

        *wave = (struct wave){
            .kernel = &dispatch->kernel,
            .pc = packet->kernel_object + dispatch->descriptor.entry_offset,
            .vgpr = group->vgprs + i * vgprs_per_wave(dispatch),
            .mode = field(dispatch->descriptor.rsrc1, 12, 8),
            .lds = group->lds,
            .scratch = scratch_base(&dispatch->launch) + (slot + i) * dispatch->kernel.scratch_size,
        };
        set_user_sgprs(dispatch, wave);
        set_system_sgprs(dispatch, group, wave);
        set_lanes(dispatch, wave, i * WAVE_LANES, size);
    }
}

static void advance_id(struct shader_dispatch *dispatch)
{
    const struct packet *packet = &dispatch->packet;

    for (unsigned i = 0; i < 3; i++) {
        if ((uint64_t)++dispatch->next_id[i] * packet->group_size[i] < packet->grid_size[i])
            return;
        dispatch->next_id[i] = 0;
    }
    dispatch->all_started = true;
}

/* A group's registers and LDS follow it in one allocation, and are not cleared for the next. */
static struct group *obtain_group(struct shader_dispatch *dispatch)
{
    struct group *group = dispatch->spare;

    if (group) {
        dispatch->spare = group->next;
        return group;
    }

    size_t head = sizeof(*group) + dispatch->waves_per_group * sizeof(struct wave);
    size_t vgprs = dispatch->waves_per_group * vgprs_per_wave(dispatch) * sizeof(*group->vgprs);

    group = malloc(head + vgprs + dispatch->kernel.lds_size);
    if (!group)
        return NULL;
    memset((uint8_t *)group + head, JUNK, vgprs + dispatch->kernel.lds_size);
    group->slot = dispatch->allocated++;
    group->vgprs = (void *)((uint8_t *)group + head);
    group->lds = (uint8_t *)group + head + vgprs;
    return group;
}

static bool can_start_group(const struct shader_dispatch *dispatch)
{
    return !dispatch->all_started && dispatch->resident < dispatch->capacity;
}

static struct group *start_group(struct shader_dispatch *dispatch)
{
    struct group *group = obtain_group(dispatch);

    if (!group) {
        refuse(dispatch, SHADER_FAULT_HOST_MEMORY, "no host memory for another workgroup");
        return NULL;
    }
    start_waves(dispatch, group);
    advance_id(dispatch);
    dispatch->resident++;
    dispatch->turns = dispatch->idle_turns = 0;
    return group;
}

static unsigned count_waves(const struct group *group, enum wave_state state)
{
    unsigned count = 0;

    for (unsigned i = 0; i < group->wave_count; i++)
        count += group->waves[i].state == state;
    return count;
}

static void wake(struct group *group, enum wave_state state)
{
    for (unsigned i = 0; i < group->wave_count; i++) {
        if (group->waves[i].state == state)
            group->waves[i].state = WAVE_READY;
    }
}

/* Runs until each wave has ended, yielded or is held at the barrier. Says if the group only waited.
 */
static bool take_turn(struct kernel *kernel, struct group *group, unsigned *budget)
{
    uint64_t writes = kernel->writes;
    bool busy = false;

    wake(group, WAVE_YIELDED);
    while (*budget && !kernel->fault.kind && count_waves(group, WAVE_READY)) {
        struct wave *wave = &group->waves[group->next_wave];

        group->next_wave = (group->next_wave + 1) % group->wave_count;
        *budget -= wave_run(wave, MIN(*budget, QUANTUM));
        if (wave->state == WAVE_READY) {
            wave->state = WAVE_YIELDED;
            busy = true;
        }
        /* Waves that have ended do not hold a barrier up. */
        if (!count_waves(group, WAVE_READY) && !count_waves(group, WAVE_YIELDED))
            wake(group, WAVE_AT_BARRIER);
    }
    return !busy && writes == kernel->writes && !count_waves(group, WAVE_READY);
}

static struct group *next_group(struct shader_dispatch *dispatch)
{
    struct group *group = dispatch->first;

    if (dispatch->turns >= dispatch->resident && can_start_group(dispatch))
        return start_group(dispatch);
    dispatch->first = group->next;
    return group;
}

static void put_back(struct shader_dispatch *dispatch, struct group *group, bool idle)
{
    if (count_waves(group, WAVE_ENDED) == group->wave_count) {
        group->next = dispatch->spare;
        dispatch->spare = group;
        dispatch->resident--;
        dispatch->turns = dispatch->idle_turns = 0;
        return;
    }
    group->next = NULL;
    if (dispatch->first)
        dispatch->last->next = group;
    else
        dispatch->first = group;
    dispatch->last = group;
    dispatch->turns++;
    dispatch->idle_turns = idle ? dispatch->idle_turns + 1 : 0;
}

enum shader_status shader_run(struct shader_dispatch *dispatch, unsigned budget,
                              struct shader_fault *fault)
{
    struct kernel *kernel = &dispatch->kernel;

    while (!kernel->fault.kind) {
        if (dispatch->all_started && !dispatch->resident)
            return SHADER_DONE;
        if (dispatch->idle_turns >= dispatch->resident && !can_start_group(dispatch)) {
            dispatch->idle_turns = 0;
            return SHADER_WAITING;
        }
        if (budget == 0)
            return SHADER_RUNNING;

        struct group *group = next_group(dispatch);

        if (group)
            put_back(dispatch, group, take_turn(kernel, group, &budget));
    }
    *fault = kernel->fault;
    return SHADER_FAULT;
}

static void free_groups(struct group *group)
{
    while (group) {
        struct group *next = group->next;

        free(group);
        group = next;
    }
}

void shader_destroy(struct shader_dispatch *dispatch)
{
    if (!dispatch)
        return;
    free_groups(dispatch->first);
    free_groups(dispatch->spare);
    kernel_forget_code(&dispatch->kernel);
    free(dispatch);
}
