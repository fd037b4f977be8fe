/* Drivers that misbehave, are old, hidden, missing or already in use. These cases need a stand-in,
 * and most concern a process's first call. */
#include "shim.h"
#include "support.h"

#include <dlfcn.h>
#include <unistd.h>

static bool on_cuda(void)
{
    return strncmp(test_platform(), "cuda", 4) == 0;
}

static void check_gpu_works(keel_stream *stream)
{
    uint32_t *word = test_alloc(KEEL_MEM_HOST, 4), value = 6;
    *word = 0;
    assert_ok(LAUNCH(stream, test_kernel("store"), 1, 1, &word, &value));
    test_sync(stream);
    assert_int_equal(*word, 6);
}

/* Leaves the reasons in keel_last_error(). */
static void check_no_device(void)
{
    uint32_t count = 1;
    keel_device *device;
    assert_ok(keel_device_count(KEEL_BACKEND_ANY, &count));
    assert_int_equal(count, 0);
    assert_true(keel_last_error()[0]);
    assert_status(keel_device_open(NULL, &device), KEEL_ERR_NO_DEVICE);
}

/* ---- Misbehaviour ---- */

static void *release_later(void *hold)
{
    sleep_ns(30 * MILLISECOND);
    hold_release(hold);
    return NULL;
}

TEST_ALONE(waits_that_return_early_neither_end_nor_shorten_keels)
{
    shim.early_waits = true;
    uint32_t *word = test_zeroed_words(1), value = 1;
    keel_kernel *store = test_kernel("store");
    keel_event *event = test_new_event();
    struct hold *hold = hold_stream(test_stream());
    assert_ok(LAUNCH(test_stream(), store, 1, 1, &word, &value));
    assert_ok(keel_stream_record(test_stream(), event));

    uint64_t start = now_ns();
    assert_not_ready(keel_stream_sync(test_stream(), 50 * MILLISECOND));
    assert_in_range(now_ns() - start, 50 * MILLISECOND, SECOND);
    start = now_ns();
    assert_not_ready(keel_event_sync(event, 50 * MILLISECOND));
    assert_in_range(now_ns() - start, 50 * MILLISECOND, SECOND);

    pthread_t thread = start_thread(release_later, hold);
    assert_ok(keel_event_sync(event, KEEL_FOREVER));
    assert_int_equal(*word, 1);
    join_thread(thread);
}

TEST_ALONE(running_out_of_signals_is_a_limit_that_destroying_events_lifts)
{
    static keel_event *events[300];
    shim.signal_limit = 256;
    keel_stream *stream = test_stream();
    size_t count = 0;
    keel_status status = KEEL_OK;
    for (; status == KEEL_OK; count++) {
        assert_in_range(count, 0, 256);
        status = keel_event_create(test_device(), 0, &events[count]);
        if (status == KEEL_OK)
            status = keel_stream_record(stream, events[count]);
    }
    assert_status(status, KEEL_ERR_LIMIT);
    assert_message("event");
    assert_in_range(count, 128, 257);
    check_gpu_works(stream);

    while (count)
        assert_ok(keel_event_destroy(events[--count]));
    check_gpu_works(test_new_stream());
}

/* Past its own limit the kernel driver gives signals no interrupt, and ROCr says nothing. */
TEST_ALONE_WITH(events_work_once_interrupts_have_run_out, "KEEL_VGPU_EVENTS=256")
{
    keel_event *event = NULL;
    for (int i = 0; i < 400; i++) {
        event = test_new_event();
        assert_ok(keel_stream_record(test_stream(), event));
    }
    struct hold *hold = hold_stream(test_stream());
    assert_ok(keel_stream_record(test_stream(), event));
    uint64_t before = thread_cpu_ns();
    assert_not_ready(keel_event_sync(event, 200 * MILLISECOND));
    assert_in_range(thread_cpu_ns() - before, 0, 40 * MILLISECOND);
    hold_release(hold);
    assert_ok(keel_event_sync(event, PATIENCE));
    check_gpu_works(test_new_stream());
}

TEST_ALONE(a_warm_pool_makes_no_driver_call)
{
    keel_stream *stream = test_stream();
    keel_pool *pool;
    void *block;
    assert_ok(keel_free(test_device(), test_alloc(KEEL_MEM_COARSE, 1)));
    assert_ok(keel_pool_default(test_device(), KEEL_MEM_COARSE, &pool));
    long before = shim_driver_calls();
    assert_true(before > 0);
    for (size_t size = 1; size < 32 * MIB; size *= 3) {
        assert_ok(keel_pool_alloc(pool, size, &block));
        assert_ok(keel_pool_free(pool, block));
    }
    for (int i = 0; i < 100; i++) {
        assert_ok(keel_pool_alloc_async(pool, MIB, stream, &block));
        assert_ok(keel_pool_free_async(pool, block, stream));
    }
    assert_int_equal(shim_driver_calls(), before);
}

TEST_ALONE(listing_creates_nothing)
{
    keel_device_info info = {.struct_size = sizeof info};
    assert_ok(keel_device_describe(KEEL_BACKEND_ANY, 0, &info));
    for (enum resource resource = DRIVER_MEMORY; resource < RESOURCES; resource++)
        assert_int_equal(shim_live(resource), 0);
}

/* ---- Old drivers ---- */

TEST_ALONE(a_missing_optional_function_costs_only_its_feature)
{
    shim.missing_functions = "hsa_amd_vmem_*|hsa_amd_portable_export_dmabuf|"
                             "cuFuncGetParamInfo|cuFuncGetName|cuModuleEnumerateFunctions";
    keel_pool_opts opts = {.struct_size = sizeof opts, .flags = KEEL_POOL_REMAP};
    keel_pool *pool;
    check_gpu_works(test_stream());
    if (on_cuda()) /* where PTX itself tells what those functions would */
        return;
    assert_int_equal(test_info().caps & (KEEL_CAP_REMAP | KEEL_CAP_DMABUF), 0);
    assert_true(test_has_caps(KEEL_CAP_RAW_QUEUE | KEEL_CAP_IPC));
    assert_status(keel_pool_create(test_device(), &opts, &pool), KEEL_ERR_UNSUPPORTED);
    assert_message("ROCr");
}

TEST_ALONE(remapping_needs_no_aligned_reservation)
{
    shim.missing_functions = "hsa_amd_vmem_address_reserve_align"; /* as before ROCm 6.2 */
    require_caps(KEEL_CAP_REMAP);
    keel_pool_opts opts = {.struct_size = sizeof opts, .flags = KEEL_POOL_REMAP};
    keel_pool *pool;
    char *block, last = 0;
    assert_ok(keel_pool_create(test_device(), &opts, &pool));
    assert_ok(keel_pool_alloc(pool, 5 * MIB, (void **)&block));
    test_upload(block + 5 * MIB - 1, "r", 1);
    test_download(&last, block + 5 * MIB - 1, 1);
    assert_int_equal(last, 'r');
}

TEST_ALONE(a_missing_required_function_is_named)
{
    shim.missing_functions = "hsa_queue_create|cuLaunchKernel";
    check_no_device();
    assert_message(on_cuda() ? "cuLaunchKernel" : "hsa_queue_create");
}

/* ---- Missing drivers ---- */

TEST_ALONE(the_versioned_libraries_are_enough)
{
    shim.missing_libraries = "*.so";
    check_gpu_works(test_stream());
}

TEST_ALONE(with_no_library_keel_says_what_it_tried_and_tries_again_later)
{
    shim.missing_libraries = "*";
    check_no_device();
    assert_message(on_cuda() ? "libcuda.so.1" : "libhsa-runtime64.so.1");
    assert_message("install");
    shim.missing_libraries = NULL;
    check_gpu_works(test_stream());
}

TEST(_finds_only_the_link_stub)
{
    check_no_device();
    assert_message("stub");
}

TEST(nvidias_link_stub_is_recognised)
{
    if (!on_cuda() || access(LINK_STUB, R_OK))
        skip_because("this needs the CUDA backend and the CUDA toolkit's link stub");
    char setting[4200];
    assert_int_equal(symlink(LINK_STUB, temporary_path("libcuda.so.1")), 0);
    snprintf(setting, sizeof setting, "LD_LIBRARY_PATH=%s", temporary_path(""));
    assert_int_equal(run_case_alone("_finds_only_the_link_stub", (const char *[]){setting, NULL}),
                     0);
}

static void check_denied(const char *path)
{
    if (on_cuda())
        skip_because("this concerns AMD's kernel driver");
    check_no_device();
    assert_message("%s", path);
    assert_message("render and video groups");
}

TEST_ALONE_WITH(a_denied_kfd_is_named_with_the_cure, "KEEL_VGPU_DENY=kfd")
{
    check_denied("/dev/kfd");
}

TEST_ALONE_WITH(a_denied_render_node_is_named_with_the_cure, "KEEL_VGPU_DENY=render")
{
    check_denied("/dev/dri/renderD");
}

/* ---- Hidden devices ---- */

static const char *visibility_variable(void)
{
    return on_cuda() ? "CUDA_VISIBLE_DEVICES" : "ROCR_VISIBLE_DEVICES";
}

/* KEEL_TEST_EXPECTED is the PCI addresses, each followed by a space. */
TEST(_lists_the_expected_devices)
{
    char listed[128] = "";
    uint32_t count;
    assert_ok(keel_device_count(KEEL_BACKEND_ANY, &count));
    for (uint32_t i = 0; i < count; i++) {
        keel_device_info info = {.struct_size = sizeof info};
        assert_ok(keel_device_describe(KEEL_BACKEND_ANY, i, &info));
        snprintf(listed + strlen(listed), sizeof listed - strlen(listed), "%s ", info.pci_address);
    }
    assert_string_equal(listed, getenv("KEEL_TEST_EXPECTED"));
    if (count) {
        check_gpu_works(test_stream());
    } else {
        check_no_device();
        assert_message("%s", visibility_variable());
    }
}

static void check_visible(const char *value, const keel_device_info *first,
                          const keel_device_info *second)
{
    char setting[128], expected[128];
    snprintf(setting, sizeof setting, "%s=%s", visibility_variable(), value);
    snprintf(expected, sizeof expected, "KEEL_TEST_EXPECTED=%s%s%s%s",
             first ? first->pci_address : "", first ? " " : "", second ? second->pci_address : "",
             second ? " " : "");
    int status =
        run_case_alone("_lists_the_expected_devices", (const char *[]){setting, expected, NULL});
    if (status)
        fail_msg("with %s", setting);
}

/* As each vendor's tools print it. */
static void spell_uuid(char text[64], const uint8_t uuid[16])
{
    int length = snprintf(text, 64, "GPU-");
    for (int i = 0; i < (on_cuda() ? 16 : 8); i++) {
        bool dash = on_cuda() && i >= 4 && i <= 10 && i % 2 == 0;
        length += snprintf(text + length, 64 - length, "%s%02x", dash ? "-" : "", uuid[i]);
    }
}

TEST_ALONE_WITH(the_drivers_filter_applies_once, "KEEL_VGPU_GPUS=2", "KEEL_CUDA_DOUBLE_GPUS=2")
{
    keel_device_info gpus[2] = {{.struct_size = sizeof gpus[0]}, {.struct_size = sizeof gpus[0]}};
    char uuid[64];
    assert_ok(keel_device_describe(KEEL_BACKEND_ANY, 0, &gpus[0]));
    assert_ok(keel_device_describe(KEEL_BACKEND_ANY, 1, &gpus[1]));
    spell_uuid(uuid, gpus[1].uuid);
    check_visible("1", &gpus[1], NULL);
    check_visible("1,0", &gpus[1], &gpus[0]);
    check_visible(uuid, &gpus[1], NULL);
    check_visible("7", NULL, NULL);
    check_visible("", NULL, NULL);
}

TEST_ALONE(the_other_vendors_filter_does_not_apply)
{
    setenv(on_cuda() ? "ROCR_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES", "7", 1);
    setenv("HIP_VISIBLE_DEVICES", "7", 1);
    check_gpu_works(test_stream());
}

/* ---- Sharing the process ---- */

#define FUNCTION(library, type, name) ((type)__real_dlsym(library, #name))

TEST_ALONE(keel_uses_the_programs_own_rocr_and_leaves_it_running)
{
    if (on_cuda())
        skip_because("this concerns ROCr");

    /* A copy under another path, as a Python wheel would bring; it finds its libraries as before.
     */
    Dl_info installed;
    size_t size;
    void *library = dlopen("libhsa-runtime64.so.1", RTLD_LAZY);
    assert_non_null(library);
    assert_true(dladdr(__real_dlsym(library, "hsa_init"), &installed));
    void *contents = read_file(installed.dli_fname, &size);
    dlclose(library);
    if (!dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
        FILE *copy = fopen(temporary_path("libhsa-runtime64.so.own"), "we");
        assert_int_equal(fwrite(contents, 1, size, copy), size);
        fclose(copy);
        library = dlopen(temporary_path("libhsa-runtime64.so.own"), RTLD_LAZY);
        assert_non_null(library);
    }
    assert_int_equal(FUNCTION(library, int (*)(void), hsa_init)(), 0);

    check_gpu_works(test_stream());
    uint64_t agent = keel_device_native(test_device());
    test_close(test_device());
    char name[64] = "";
    assert_int_equal(
        FUNCTION(library, int (*)(uint64_t, int, void *), hsa_agent_get_info)(agent, 0, name), 0);
    assert_contains(name, "gfx");
}

#define SHARED_KEEL(name) ((__typeof__(name) *)__real_dlsym(library, #name))

static void note_call(void *called, keel_status status)
{
    *(atomic_bool *)called = status == KEEL_OK;
}

static void *use_and_unload(void *path)
{
    static atomic_bool called;
    void *library = dlopen(path, RTLD_NOW), *block;
    keel_device *device;
    keel_stream *stream;
    assert_non_null(library);
    assert_ok(SHARED_KEEL(keel_device_open)(NULL, &device));
    assert_ok(SHARED_KEEL(keel_stream_default)(device, &stream));
    assert_ok(SHARED_KEEL(keel_alloc)(device, KEEL_MEM_COARSE, MIB, &block));
    assert_invalid(SHARED_KEEL(keel_stream_query)(NULL));
    assert_ok(SHARED_KEEL(keel_stream_fill)(stream, block, MIB, "x", 1));
    called = false;
    assert_ok(SHARED_KEEL(keel_stream_call)(stream, note_call, &called));
    assert_int_equal(dlclose(library), 0);
    assert_eventually(called);
    return NULL; /* and the thread's destructors run */
}

TEST_ALONE(the_library_may_be_unloaded_while_it_is_busy)
{
    for (int i = 0; i < 2; i++)
        join_thread(start_thread(use_and_unload, (void *)build_path("lib/libkeel.so.0")));
}
