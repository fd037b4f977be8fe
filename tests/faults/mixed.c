/* A process with GPUs of both vendors. */
#include "support.h"

struct side {
    keel_device *device;
    keel_stream *stream;
    keel_kernel *mix;
    keel_event *event;
    uint32_t *block, *host;
};

static struct side open_side(keel_backend backend)
{
    keel_config config = {.struct_size = sizeof config, .backend = backend};
    struct side side = {.device = test_open(&config)};
    side.mix = test_kernel_of(test_load_module(side.device, "conformance"), "mix");
    assert_ok(keel_stream_default(side.device, &side.stream));
    assert_ok(keel_event_create(side.device, 0, &side.event));
    assert_ok(keel_alloc(side.device, KEEL_MEM_COARSE, 4, (void **)&side.block));
    assert_ok(keel_alloc(side.device, KEEL_MEM_HOST, 4, (void **)&side.host));
    return side;
}

TEST(hsa_devices_are_listed_first)
{
    keel_device_info info = {.struct_size = sizeof info};
    assert_ok(keel_device_describe(KEEL_BACKEND_ANY, 0, &info));
    assert_int_equal(info.backend, KEEL_BACKEND_HSA);
    assert_ok(keel_device_describe(KEEL_BACKEND_ANY, 1, &info));
    assert_int_equal(info.backend, KEEL_BACKEND_CUDA);
}

TEST(data_passes_between_the_vendors_through_eithers_host_memory)
{
    struct side sides[] = {open_side(KEEL_BACKEND_HSA), open_side(KEEL_BACKEND_CUDA)};
    uint32_t expected = *sides[1].host = 0;
    for (uint32_t i = 0; i < 10; i++) {
        struct side *own = &sides[i % 2], *other = &sides[(i + 1) % 2];
        assert_ok(keel_stream_copy(own->stream, own->block, other->host, 4));
        assert_ok(LAUNCH(own->stream, own->mix, 1, 1, &own->block, &i));
        assert_ok(keel_stream_copy(own->stream, own->host, own->block, 4));
        test_sync(own->stream);
        expected = expected * 31 + i;
        assert_int_equal(*own->host, expected);
    }
}

TEST(mixing_their_objects_is_an_argument_error)
{
    struct side sides[] = {open_side(KEEL_BACKEND_HSA), open_side(KEEL_BACKEND_CUDA)};
    for (uint32_t i = 0; i < 2; i++) {
        struct side *own = &sides[i], *other = &sides[1 - i];
        keel_pool *pool;
        void *block;
        assert_ok(keel_pool_default(other->device, KEEL_MEM_COARSE, &pool));
        assert_invalid(LAUNCH(own->stream, other->mix, 1, 1, &own->block, &i));
        assert_invalid(keel_stream_record(own->stream, other->event));
        assert_invalid(keel_stream_wait(own->stream, other->event));
        assert_invalid(keel_stream_copy(own->stream, own->block, other->block, 4));
        assert_invalid(keel_stream_fill(own->stream, other->block, 4, "x", 1));
        assert_invalid(keel_pool_alloc_async(pool, 4, own->stream, &block));
        assert_invalid(keel_device_enable_peer(own->device, other->device));
        test_sync(own->stream);
    }
}

TEST_ALONE(a_fault_on_one_leaves_the_other_working)
{
    struct side amd = open_side(KEEL_BACKEND_HSA), nvidia = open_side(KEEL_BACKEND_CUDA);
    uint32_t one = 1;
    assert_ok(keel_stream_launch(amd.stream, test_kernel("crash"), SHAPE(1, 1), NULL, 0));
    assert_status(keel_stream_sync(amd.stream, PATIENCE), KEEL_ERR_DEVICE_LOST);
    *nvidia.host = 1;
    assert_ok(LAUNCH(nvidia.stream, nvidia.mix, 1, 1, &nvidia.host, &one));
    test_sync(nvidia.stream);
    assert_int_equal(*nvidia.host, 32);
}
