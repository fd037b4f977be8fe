/* The double's strictness about starting, contexts and handles, and its controls. */
#include "rules.h"

#include <sys/wait.h>
#include <unistd.h>

TEST_ALONE(nothing_works_before_init_or_without_a_context)
{
    int count;
    CUdeviceptr address;
    assert_true(driver_load());
    GIVES(NOT_INITIALIZED, DeviceGetCount, &count);
    MUST(Init, 0);
    GIVES(INVALID_CONTEXT, MemAlloc_v2, &address, 1);
}

TEST_ALONE(nothing_works_after_a_fork)
{
    int status;
    driver_start();
    pid_t child = fork();
    if (child == 0)
        _exit(CU(Init, 0));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), NOT_INITIALIZED);
}

static void call_after_the_drivers_exit(void)
{
    int count;
    if (CU(DeviceGetCount, &count) != DEINITIALIZED)
        _exit(1);
}

TEST_ALONE(nothing_works_after_its_exit_handler)
{
    assert_int_equal(atexit(call_after_the_drivers_exit), 0);
    driver_start();
}

TEST_ALONE_WITH(the_stub_writes_nothing, PROFILE("stub"))
{
    int version = -1;
    assert_true(driver_load());
    GIVES(STUB_LIBRARY, DriverGetVersion, &version);
    assert_int_equal(version, -1);
}

TEST_ALONE_WITH(an_old_driver_lacks_newer_attributes, PROFILE("old"))
{
    int value;
    driver_start();
    GIVES(INVALID_VALUE, DeviceGetAttribute, &value, 134, 0);
}

TEST_ALONE_WITH(visible_devices_reorder_and_end_at_a_bad_entry, DOUBLE_ENV_GPUS "=4",
                "CUDA_VISIBLE_DEVICES=2,GPU-d0d0,9,1")
{
    int count;
    CUuuid first, second;
    driver_start();
    MUST(DeviceGetCount, &count);
    MUST(DeviceGetUuid_v2, &first, 0);
    MUST(DeviceGetUuid_v2, &second, 1);
    assert_int_equal(count, 2);
    assert_bytes(first.bytes, 0xd2, 4);
    assert_bytes(second.bytes, 0xd0, 4);
}

TEST_ALONE_WITH(objects_belong_to_their_context, TWO_GPUS)
{
    CUcontext other;
    driver_start();
    CUevent event = new_event(0);
    CUfunction pair = load_function(pair_ptx, "pair", NULL);
    MUST(DevicePrimaryCtxRetain, &other, 1);
    MUST(CtxPushCurrent_v2, other);
    CUstream stream = new_stream();
    GIVES(INVALID_HANDLE, EventRecord, event, stream);
    assert_int_equal(launch(pair, 1, 1, stream, (void *[]){&other, &other}), INVALID_HANDLE);
    MUST(StreamWaitEvent, stream, event, 0);
}

TEST_ALONE(a_global_capture_forbids_unsafe_calls_unless_relaxed)
{
    CUdeviceptr address;
    CUstreamCaptureMode mode = CAPTURE_RELAXED;
    driver_start();
    DOUBLE(capture, true);
    GIVES(CAPTURE_UNSUPPORTED, MemAlloc_v2, &address, 1);
    assert_true(DOUBLE(capture, true));
    MUST(ThreadExchangeStreamCaptureMode, &mode);
    MUST(MemAlloc_v2, &address, 1);
    assert_false(DOUBLE(capture, false));
}

TEST_ALONE_WITH(calls_fail_on_request_and_are_counted, DOUBLE_ENV_FAIL "=cuMemAlloc_v2:2:999")
{
    CUdeviceptr address;
    driver_start();
    uint64_t live = DOUBLE(live_objects, );
    MUST(MemAlloc_v2, &address, 1);
    assert_false(DOUBLE(has_failed, ));
    GIVES(999, MemAlloc_v2, &address, 1);
    assert_true(DOUBLE(has_failed, ));
    assert_int_equal(DOUBLE(live_objects, ), live + 1);

    DOUBLE(fail, NULL, 1, OUT_OF_MEMORY);
    MUST(MemFree_v2, address);
    GIVES(OUT_OF_MEMORY, MemAlloc_v2, &address, 1);
    assert_int_equal(DOUBLE(calls, "cuMemAlloc_v2"), 3);
    assert_int_equal(DOUBLE(drains, ), 2);
    assert_int_equal(DOUBLE(live_objects, ), live);
}

BREAKS("handle", a_destroyed_handle_stays_dead_when_its_slot_is_reused, NULL)
{
    CUevent event = new_event(0);
    MUST(EventDestroy_v2, event);
    new_event(0);
    CU(EventQuery, event);
}

BREAKS("handle", a_handle_has_a_type, NULL)
{
    CU(StreamQuery, (CUstream)new_event(0));
}

BREAKS("leak", the_last_release_finds_what_is_left, NULL)
{
    new_device_memory(1);
    CU(DevicePrimaryCtxRelease_v2, 0);
}

BREAKS("obsolete", an_unversioned_name_is_a_trap, NULL)
{
    ((void (*)(void))driver_symbol("cuMemAlloc"))();
}

BREAKS("shared context", a_reset_is_a_trap, NULL)
{
    ((void (*)(void))driver_symbol("cuDevicePrimaryCtxReset_v2"))();
}
