/* Fails the Nth driver call and the Nth heap allocation of the tour, for every N. */
#include "shim.h"
#include "support.h"
#include "tour.h"

#include <sys/socket.h>
#include <unistd.h>

struct census {
    long live[RESOURCES];
    unsigned descriptors;
};

static struct census take_census(void)
{
    struct census census = {.descriptors = open_descriptors()};
    for (int i = 0; i < RESOURCES; i++)
        census.live[i] = shim_live(i);
    return census;
}

static void check_census(const struct census *before)
{
    static const char *const names[RESOURCES] = {"heap blocks", "driver allocations", "signals",
                                                 "queues", "other driver objects"};
    for (int i = 0; i < RESOURCES; i++)
        if (shim_live(i) != before->live[i])
            fail_msg("%ld %s are live, where %ld were", shim_live(i), names[i], before->live[i]);
    assert_int_equal(open_descriptors(), before->descriptors);
}

/* ---- Another process, whose memory the tour imports ---- */

static struct {
    pid_t id;
    int socket;
    keel_ipc_handle handle;
} exporter;

static _Noreturn void export_until_hung_up(int socket)
{
    keel_config config = test_config();
    keel_pool_opts opts = {.struct_size = sizeof opts, .flags = KEEL_POOL_SHAREABLE};
    keel_ipc_handle handle;
    keel_device *device;
    keel_pool *pool;
    void *block;
    if (keel_device_open(&config, &device) || keel_pool_create(device, &opts, &pool) ||
        keel_pool_alloc(pool, 256, &block) || keel_ipc_export(device, block, 256, &handle))
        printf("the tour leaves out IPC: %s\n", keel_last_error());
    else if (write(socket, &handle, sizeof handle) == sizeof handle)
        _exit(read(socket, &handle, 1) != 0);
    _exit(0);
}

static void stop_exporter(void *unused)
{
    (void)unused;
    close(exporter.socket);
    assert_int_equal(wait_for_child(exporter.id), 0);
}

/* Before this process first uses Keel. */
static const keel_ipc_handle *start_exporter(void)
{
    int sockets[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    exporter.id = fork();
    close(sockets[exporter.id != 0]);
    if (!exporter.id)
        export_until_hung_up(sockets[1]);
    exporter.socket = sockets[0];
    test_defer(stop_exporter, NULL);
    ssize_t size = read(exporter.socket, &exporter.handle, sizeof exporter.handle);
    return size == sizeof exporter.handle ? &exporter.handle : NULL;
}

/* ---- Sweeps ---- */

static void make_plan(struct tour_plan *plan)
{
    keel_config second = test_config();
    keel_device *peer;
    snprintf(plan->image_path, sizeof plan->image_path, "%s",
             test_image_path(test_device(), "conformance"));
    second.device_id = 1;
    if (keel_device_open(&second, &peer) == KEEL_OK) {
        plan->second_gpu = keel_device_enable_peer(test_device(), peer) == KEEL_OK;
        assert_ok(keel_device_close(peer));
    }
    test_close(test_device());
}

static long position;

static void tell_position(void *unused)
{
    (void)unused;
    if (position)
        print_error("that was with call %ld failing: %s\n", position, shim_failed_call());
    shim_fail(DRIVER_CALL, 0);
    shim_fail(HEAP_CALL, 0);
}

static void sweep(enum victim victim, uint32_t config_flags)
{
    static struct tour_plan plan;
    plan.config_flags = config_flags;
    plan.foreign_memory = config_flags ? NULL : start_exporter();
    make_plan(&plan);
    test_defer(tell_position, NULL);

    /* What Keel keeps for the life of the process: stream objects, a buffer for messages. */
    assert_false(take_tour(&plan));
    assert_invalid(keel_stream_query(NULL));
    struct census before = take_census();

    /* A run that ends before its call comes may just have been a short one. */
    long injected = 0, reported = 0;
    for (int misses = 0; misses < 3; check_census(&before)) {
        alarm(2 * PATIENCE / SECOND);
        shim_fail(victim, ++position);
        reported += take_tour(&plan);
        injected += shim_failed_call() != NULL;
        misses = shim_failed_call() ? 0 : misses + 1;
    }
    position = 0;
    print_message("failed %ld calls, of which %ld reached the caller\n", injected, reported);
    assert_true(reported >= 10);
}

TEST_ALONE(driver_calls)
{
    sweep(DRIVER_CALL, 0);
}

TEST_ALONE(heap_calls)
{
    sweep(HEAP_CALL, 0);
}

TEST_ALONE(driver_calls_while_profiling)
{
    sweep(DRIVER_CALL, KEEL_CONFIG_PROFILING | KEEL_CONFIG_NO_POOLS);
}

TEST_ALONE(heap_calls_while_profiling)
{
    sweep(HEAP_CALL, KEEL_CONFIG_PROFILING | KEEL_CONFIG_NO_POOLS);
}

/* ---- What happens once in a process ---- */

#define NOT_REACHED 3

/* A failed query may cost the process a GPU or a capability, but what is left must work. */
static _Noreturn void start_up(enum victim victim, long nth)
{
    keel_config config = test_config();
    keel_device *device;
    keel_stream *stream;
    void *block;
    shim_fail(victim, nth);
    keel_status status = keel_device_open(&config, &device);
    const char *call = shim_failed_call();
    shim_fail(victim, 0);
    if (status < 0 && keel_last_error()[0])
        status = keel_device_open(&config, &device);
    if (status || keel_stream_default(device, &stream) ||
        keel_alloc(device, KEEL_MEM_COARSE, 4, &block) ||
        keel_stream_copy(stream, block, "keel", 4) || keel_device_close(device)) {
        printf("after call %ld (%s) failed: %s\n", nth, call, keel_last_error());
        _exit(1);
    }
    _exit(call ? 0 : NOT_REACHED);
}

static void sweep_start_up(enum victim victim)
{
    for (long nth = 1;; nth++) {
        alarm(2 * PATIENCE / SECOND);
        pid_t child = fork();
        if (!child)
            start_up(victim, nth);
        int status = wait_for_child(child);
        if (status == NOT_REACHED) {
            print_message("failed %ld calls\n", nth - 1);
            assert_true(nth > 1);
            return;
        }
        if (status)
            fail_msg("with call %ld failing, the process ended with status %d", nth, status);
    }
}

TEST_ALONE_WITH(driver_calls_at_start_up, "KEEL_VGPU_GPUS=1", "KEEL_CUDA_DOUBLE_GPUS=1")
{
    sweep_start_up(DRIVER_CALL);
}

TEST_ALONE_WITH(heap_calls_at_start_up, "KEEL_VGPU_GPUS=1", "KEEL_CUDA_DOUBLE_GPUS=1")
{
    sweep_start_up(HEAP_CALL);
}
