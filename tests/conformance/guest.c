/* Keel as a guest in someone else's process: forks, exits, threads, and the driver's own objects.
 */
#include "support.h"

#include <unistd.h>

#include "driver.h"
#include "every_call.h"

static void check_gpu_works(void)
{
    uint32_t *block = test_alloc(KEEL_MEM_COARSE, 4), value = 6, result;
    assert_ok(LAUNCH(test_stream(), test_kernel("store"), 1, 1, &block, &value));
    test_download(&result, block, 4);
    assert_int_equal(result, 6);
}

/* ---- Forks ---- */

static struct handles make_handles(void)
{
    static uint64_t pinned;
    struct handles h = {
        .device = test_device(), .stream = test_new_stream(), .event = test_new_event()};
    h.module = test_load_module(h.device, "conformance");
    h.kernel = test_kernel_of(h.module, "nothing");
    assert_ok(keel_pool_create(h.device, NULL, &h.pool));
    assert_ok(keel_batch_create(h.device, 0, &h.batch));
    assert_ok(keel_channel_create(h.device, NULL, &h.channel));
    assert_ok(keel_pin_create(NULL, &pinned, sizeof pinned, KEEL_ROUTE_AUTO, &h.pin));
    h.cache = test_new_cache();
    if (test_has_caps(KEEL_CAP_RAW_QUEUE))
        assert_ok(keel_queue_create(h.device, NULL, &h.queue));
    return h;
}

static atomic_bool stop_working;
static _Atomic unsigned rounds_worked;

static void *keep_working(void *ctx)
{
    const struct handles *h = ctx;
    while (!stop_working) {
        void *block;
        assert_ok(keel_pool_alloc_async(h->pool, MIB, h->stream, &block));
        assert_ok(keel_stream_launch(h->stream, h->kernel, SHAPE(1, 1), NULL, 0));
        assert_ok(keel_stream_record(h->stream, h->event));
        assert_ok(keel_pool_free_async(h->pool, block, h->stream));
        if (++rounds_worked % 64 == 0)
            test_sync(h->stream);
    }
    return NULL;
}

static void expect_forked(const char *call, keel_status status)
{
    if (status == KEEL_ERR_FORKED && strstr(keel_last_error(), "fork"))
        return;
    dprintf(STDERR_FILENO, "in the child, %s gave %s\n", call, keel_status_name(status));
    _exit(1);
}

static _Noreturn void be_the_child(struct handles *h)
{
    uint32_t count;
    alarm(PATIENCE / SECOND);
    call_everything(h, expect_forked);
    expect_forked("keel_device_count", keel_device_count(KEEL_BACKEND_ANY, &count));
    expect_forked("keel_device_open", keel_device_open(NULL, &h->device));
    expect_forked("keel_pin_create", keel_pin_create(NULL, &count, 4, KEEL_ROUTE_AUTO, &h->pin));
    /* A sanitizer's exit handler needs locks that the fork may have left held. */
    if (SANITIZED)
        _exit(0);
    exit(0);
}

TEST(a_forked_child_is_refused_everything_and_leaves_the_parent_alone)
{
    static struct handles h;
    h = make_handles();
    pthread_t worker = start_thread(keep_working, &h);
    int failures = 0;
    for (int i = 0; i < 8; i++) {
        unsigned before = rounds_worked;
        assert_eventually(rounds_worked != before);
        pid_t child = fork();
        if (child == 0)
            be_the_child(&h);
        failures += wait_for_child(child) != 0;
    }
    stop_working = true;
    join_thread(worker);
    assert_int_equal(failures, 0);
    check_gpu_works();
    assert_ok(keel_regcache_destroy(h.cache));
    assert_ok(keel_pin_destroy(h.pin));
}

TEST_ALONE(a_fork_before_the_first_use_works_fully)
{
    assert_non_null(keel_version());
    pid_t child = fork();
    check_gpu_works(); /* both processes go on to the end of the case */
    if (child)
        assert_int_equal(wait_for_child(child), 0);
}

/* ---- Exits ---- */

static void call_nobody(void *ctx, keel_status status)
{
    (void)ctx, (void)status;
}

TEST_ALONE(a_process_exits_with_live_objects_and_busy_queues)
{
    static struct handles h;
    h = make_handles();
    uint32_t *words = memset(test_alloc(KEEL_MEM_FINE, 8), 0, 8);
    void *block = test_alloc(KEEL_MEM_COARSE, MIB), *host = test_alloc(KEEL_MEM_HOST, MIB);
    keel_stream *held = test_new_stream(), *spinning = test_new_stream();
    assert_ok(LAUNCH(spinning, test_kernel_of(h.module, "spin"), 1, 1, &words));
    hold_stream(held);
    for (int i = 0; i < 200; i++) {
        keel_stream *stream = i % 2 ? held : h.stream;
        assert_ok(keel_stream_launch(stream, h.kernel, SHAPE(1, 1), NULL, 0));
        assert_ok(keel_stream_call(stream, call_nobody, NULL));
    }
    assert_ok(keel_stream_copy(h.stream, host, block, MIB));
    exit(0);
}

static struct handles left_for_exit;
static void *block_left_for_exit;

static void release_at_exit(void)
{
    const struct handles *h = &left_for_exit;
    if (h->device && (keel_free(h->device, block_left_for_exit) || keel_pool_destroy(h->pool) ||
                      keel_event_destroy(h->event) || keel_stream_destroy(h->stream) ||
                      keel_module_unload(h->module) || keel_device_close(h->device))) {
        fprintf(stderr, "at exit: %s\n", keel_last_error());
        _exit(1);
    }
}

static void leave_for_exit(void)
{
    left_for_exit = make_handles();
    block_left_for_exit = test_alloc(KEEL_MEM_COARSE, MIB);
    assert_ok(keel_stream_launch(left_for_exit.stream, left_for_exit.kernel, SHAPE(1, 1), NULL, 0));
    assert_ok(keel_stream_record(left_for_exit.stream, left_for_exit.event));
}

TEST_ALONE(an_exit_handler_releases_everything_before_the_drivers_own)
{
    leave_for_exit();
    atexit(release_at_exit);
    exit(0);
}

TEST_ALONE(an_exit_handler_releases_everything_after_the_drivers_own)
{
    atexit(release_at_exit);
    leave_for_exit();
    exit(0);
}

/* ---- Threads ---- */

/* The main thread is waiting, so this one may use the fixtures. */
static void *use_everything(void *context)
{
    driver_set_context(context);
    struct handles h = make_handles();
    assert_ptr_equal(driver_context(), context);

    static char registered[4096];
    void *block, *device_ptr;
    uint64_t free_bytes;
    assert_ok(keel_host_register(h.device, registered, sizeof registered, &device_ptr));
    assert_ok(keel_device_memory(h.device, NULL, &free_bytes));
    assert_ok(keel_pool_alloc_async(h.pool, 4096, h.stream, &block));
    assert_ok(keel_batch_fill(h.batch, block, 4096, "t", 1, NULL));
    assert_ok(keel_batch_launch(h.batch, h.kernel, SHAPE(1, 1), NULL, 0, NULL));
    assert_ok(keel_batch_seal(h.batch));
    assert_ok(keel_batch_set_launch(h.batch, 1, SHAPE(2, 1)));
    assert_ok(keel_stream_submit(h.stream, h.batch));
    assert_ok(keel_stream_call(h.stream, call_nobody, NULL));
    assert_ok(keel_stream_record(h.stream, h.event));
    assert_ok(keel_stream_wait(test_stream(), h.event));
    test_download(registered, block, 4096);
    assert_bytes(registered, 't', 4096);
    assert_ok(keel_event_sync(h.event, PATIENCE));
    assert_ok(keel_pool_free_async(h.pool, block, h.stream));
    assert_ok(keel_pool_trim(h.pool, 0));
    check_gpu_works();
    assert_ptr_equal(driver_context(), context);

    keel_module *module;
    assert_status(keel_module_load(h.device, "junk", 4, &module), KEEL_ERR_BAD_MODULE);
    assert_ok(keel_regcache_destroy(h.cache));
    assert_ok(keel_pin_destroy(h.pin));
    test_close(h.device);
    assert_ptr_equal(driver_context(), context);
    driver_set_context(NULL);
    return NULL;
}

TEST(everything_works_from_a_new_thread)
{
    test_kernel("nothing");
    driver_has_contexts();
    join_thread(start_thread(use_everything, NULL));
}

TEST(everything_works_under_another_gpus_context_which_stays_current)
{
    test_kernel("nothing");
    if (!driver_has_contexts())
        skip_because("the driver has no current context");
    void *context = (void *)(uintptr_t)keel_device_native(test_second_gpu());
    join_thread(start_thread(use_everything, context));
}

/* ---- The driver's own objects ---- */

TEST(work_on_the_native_stream_is_ordered_and_covered)
{
    uint32_t *word = test_zeroed_words(1), expected = 0;
    keel_kernel *mix = test_kernel("mix");
    keel_stream *stream = test_stream();
    keel_event *event = test_new_event();
    struct driver_launcher *launcher = driver_launcher_create();
    void *native = keel_stream_native(stream);
    assert_non_null(native);

    for (uint32_t i = 0; i < 30; i++) {
        assert_ok(LAUNCH(stream, mix, 1, 1, &word, &i));
        if (i % 2) /* so that Keel believes the stream idle */
            test_sync(stream);
        driver_launch(launcher, native, mix, ARGS(&word, &i));
        expected = (expected * 31 + i) * 31 + i;
        if (i % 3 == 0) {
            test_sync(stream);
        } else if (i % 3 == 1) {
            assert_eventually(keel_stream_query(stream) == KEEL_OK);
        } else {
            assert_ok(keel_stream_record(stream, event));
            assert_ok(keel_event_sync(event, PATIENCE));
        }
        assert_int_equal(*word, expected);
    }
}

TEST(a_stream_is_busy_while_native_work_runs)
{
    uint32_t *words = memset(test_alloc(KEEL_MEM_FINE, 8), 0, 8);
    keel_kernel *spin = test_kernel("spin");
    struct driver_launcher *launcher = driver_launcher_create();
    void *native = keel_stream_native(test_stream());
    test_sync(test_stream());
    driver_launch(launcher, native, spin, ARGS(&words));
    keel_status polled = keel_stream_query(test_stream());
    keel_status waited = keel_stream_sync(test_stream(), 20 * MILLISECOND);
    atomic_store((_Atomic uint32_t *)&words[1], 1);
    test_sync(test_stream());
    assert_not_ready(polled);
    assert_not_ready(waited);
}

TEST(an_adopted_stream_works_and_stays_its_owners)
{
    uint32_t *word = test_zeroed_words(1), one = 1, two = 2, three = 3;
    keel_kernel *mix = test_kernel("mix");
    keel_stream *owner = test_new_stream(), *adopted;
    void *native = keel_stream_native(owner);
    keel_status status = keel_stream_adopt(test_device(), native, &adopted);
    if (status == KEEL_ERR_UNSUPPORTED)
        skip_because("%s", keel_last_error());
    assert_ok(status);
    assert_ptr_equal(keel_stream_native(adopted), native);

    struct hold *hold = hold_stream(owner);
    assert_ok(LAUNCH(owner, mix, 1, 1, &word, &one));
    assert_not_ready(keel_stream_query(adopted));
    assert_ok(LAUNCH(adopted, mix, 1, 1, &word, &two));
    hold_release(hold);
    assert_ok(keel_stream_destroy(adopted));
    assert_int_equal(*word, 33);
    assert_ok(LAUNCH(owner, mix, 1, 1, &word, &three));
    test_sync(owner);
    assert_int_equal(*word, 33 * 31 + 3);
}

TEST(the_drivers_own_allocation_is_described_and_used_but_not_freed)
{
    keel_pointer_info info = {.struct_size = sizeof info};
    char *block = driver_allocate(2 * MIB), *host = test_alloc(KEEL_MEM_HOST, MIB);
    assert_ok(keel_pointer_describe(test_device(), block + 12345, &info));
    assert_ptr_equal(info.base, block);
    assert_int_equal(info.size, 2 * MIB);
    assert_null(info.pool);
    assert_int_equal(info.kind, KEEL_MEM_COARSE);
    assert_int_equal(info.device_id, 0);
    assert_status(keel_free(test_device(), block), KEEL_ERR_INVALID_POINTER);
    assert_invalid(keel_stream_fill(test_stream(), block + MIB, MIB + 1, "f", 1));

    assert_ok(keel_stream_fill(test_stream(), block + MIB, MIB, "f", 1));
    test_download(host, block + MIB, MIB);
    assert_bytes(host, 'f', MIB);
}
