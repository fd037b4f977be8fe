/* Pools on a device's regions, and the default pools behind keel_alloc. */
#include "pools.h"

static keel_pool *default_pool(keel_mem_kind kind)
{
    keel_pool *pool;
    assert_ok(keel_pool_default(test_device(), kind, &pool));
    return pool;
}

static uint64_t device_bytes(void)
{
    uint64_t reserved;
    assert_ok(keel_device_memory(test_device(), &reserved, NULL));
    return reserved;
}

TEST(every_region_backs_a_pool)
{
    uint32_t count;
    assert_ok(keel_region_count(test_device(), &count));
    assert_int_not_equal(count, 0);
    for (uint32_t i = 0; i < count; i++) {
        keel_region_info region = {.struct_size = sizeof(region)};
        assert_ok(keel_region_describe(test_device(), i, &region));
        keel_pool *pool = new_pool((keel_pool_opts){.region = &region, .growth_size = MIB});
        take(pool, 1);
        char *block = take(pool, KIB), back[KIB];
        assert_ok(keel_stream_fill(test_stream(), block, KIB, "\x5a", 1));
        test_download(back, block, KIB);
        assert_bytes(back, 0x5a, KIB);

        keel_pointer_info info = {.struct_size = sizeof(info)};
        assert_ok(keel_pointer_describe(test_device(), block + 100, &info));
        assert_ptr_equal(info.pool, pool);
        assert_ptr_equal(info.base, block);
        assert_int_equal(info.kind, region.kind);
        assert_ok(keel_pool_destroy(pool));
    }
}

TEST(an_idle_chunk_makes_way_for_a_request_of_the_whole_cap)
{
    keel_pool *pool = new_pool((keel_pool_opts){.initial_size = 2 * MIB, .max_size = 8 * MIB});
    keel_pool_stats before = stats_of(pool);
    void *ptr;
    assert_no_memory(keel_pool_alloc(pool, 8 * MIB + 1, &ptr));
    assert_message("8388609 bytes");
    assert_unchanged(pool, before);
    assert_int_equal(stats_of(pool).source_calls, before.source_calls);
    take(pool, 8 * MIB);
    assert_int_equal(stats_of(pool).peak_reserved_bytes, 8 * MIB);
}

TEST(a_request_beyond_the_region_changes_nothing)
{
    keel_pool *pool = new_pool((keel_pool_opts){.initial_size = 2 * MIB});
    keel_pool_stats before = stats_of(pool);
    void *ptr;
    assert_no_memory(keel_pool_alloc(pool, 2 * require_kind(KEEL_MEM_COARSE).size, &ptr));
    assert_unchanged(pool, before);
}

TEST(pinned_memory_is_not_rounded_up)
{
    keel_region_info region = require_kind(KEEL_MEM_HOST);
    test_alloc(KEEL_MEM_HOST, 65 * MIB);
    assert_in_range(stats_of(default_pool(KEEL_MEM_HOST)).reserved_bytes, 65 * MIB,
                    65 * MIB + region.granule);
}

TEST(default_pools_of_system_memory_start_small)
{
    test_alloc(KEEL_MEM_COARSE, 1);
    assert_int_equal(stats_of(default_pool(KEEL_MEM_COARSE)).reserved_bytes, 64 * MIB);
    for (int i = 0; i < 5; i++) {
        test_alloc(KEEL_MEM_HOST, MIB);
        assert_int_equal(stats_of(default_pool(KEEL_MEM_HOST)).reserved_bytes, 2 * MIB << i / 2);
    }
}

TEST(the_devices_growth_size_applies_to_pools_that_name_none)
{
    keel_config config = test_config();
    config.pool_growth_size = 6 * MIB;
    test_open(&config);
    test_alloc(KEEL_MEM_HOST, 1);
    assert_int_equal(stats_of(default_pool(KEEL_MEM_HOST)).reserved_bytes, 6 * MIB);
    take(new_pool((keel_pool_opts){0}), 1);
    assert_int_equal(device_bytes(), 6 * MIB);
}

TEST(alignment_beyond_the_drivers_holds)
{
    keel_pool *pool = new_pool((keel_pool_opts){.alignment = 16 * MIB, .growth_size = MIB});
    keel_pool *plain = new_pool((keel_pool_opts){.growth_size = MIB});
    for (int i = 0; i < 3; i++) {
        void *ptr;
        assert_int_equal((uintptr_t)take(pool, 1) % (16 * MIB), 0);
        assert_ok(keel_pool_alloc_aligned(plain, MIB, 32 * MIB, &ptr));
        assert_int_equal((uintptr_t)ptr % (32 * MIB), 0);
        assert_ok(keel_stream_fill(test_stream(), ptr, MIB, "\1\2\3\4", 4));
    }
    test_sync(test_stream());
}

TEST(trim_and_destroy_give_the_driver_its_memory_back)
{
    keel_pool *pool = new_pool((keel_pool_opts){.growth_size = 2 * MIB});
    take(pool, 2 * MIB);
    assert_ok(keel_pool_free(pool, take(pool, 4 * MIB)));
    assert_int_equal(device_bytes(), 6 * MIB);
    assert_ok(keel_pool_trim(pool, 0));
    assert_int_equal(device_bytes(), 2 * MIB);
    assert_ok(keel_pool_destroy(pool));
    assert_int_equal(device_bytes(), 0);
}

TEST(keel_free_takes_only_what_keel_alloc_gave)
{
    keel_device *device = test_device();
    keel_config config = test_config();
    keel_device *other = test_open(&config);
    void *block, *host;
    assert_ok(keel_alloc(device, KEEL_MEM_COARSE, KIB, &block));
    assert_ok(keel_alloc(device, KEEL_MEM_HOST, KIB, &host));

    assert_bad_pointer(keel_free(device, (char *)host + 8));
    assert_message("8 bytes inside");
    assert_bad_pointer(keel_free(other, block));
    assert_message("another device handle");
    assert_bad_pointer(keel_free(device, &config));
    assert_bad_pointer(keel_free(device, take(new_pool((keel_pool_opts){0}), 1)));
    assert_message("keel_pool_free");
    assert_invalid(keel_pool_destroy(default_pool(KEEL_MEM_HOST)));

    assert_ok(keel_free(device, host));
    assert_ok(keel_pool_free(default_pool(KEEL_MEM_COARSE), block));
    assert_bad_pointer(keel_free(device, block));
    assert_message("double free");
    assert_ok(keel_free(device, NULL));
}

TEST(keel_alloc_checks_its_arguments)
{
    keel_config config = test_config();
    config.disabled_kinds = 1u << KEEL_MEM_FINE;
    keel_device *device = test_open(&config);
    void *ptr = device;
    assert_ok(keel_alloc(device, KEEL_MEM_COARSE, 0, &ptr));
    assert_null(ptr);
    assert_status(keel_alloc(device, KEEL_MEM_FINE, 1, &ptr), KEEL_ERR_UNSUPPORTED);
    assert_invalid(keel_alloc(device, (keel_mem_kind)77, 1, &ptr));
    assert_invalid(keel_alloc(device, KEEL_MEM_UNKNOWN, 1, &ptr));
    assert_invalid(keel_alloc(device, KEEL_MEM_COARSE, 1, NULL));
    assert_no_memory(keel_alloc(device, KEEL_MEM_COARSE, SIZE_MAX, &ptr));
}

TEST(without_pools_each_block_is_the_drivers)
{
    keel_config config = test_config();
    config.flags = KEEL_CONFIG_NO_POOLS;
    keel_device *device = test_open(&config);
    void *ptr, *kept;
    keel_pool *pool;
    assert_ok(keel_alloc(device, KEEL_MEM_COARSE, 2 * MIB, &ptr));
    assert_int_equal(device_bytes(), 2 * MIB);
    assert_bad_pointer(keel_free(device, (char *)ptr + 256));
    assert_message("256 bytes inside");
    assert_ok(keel_free(device, ptr));
    assert_int_equal(device_bytes(), 0);
    assert_bad_pointer(keel_free(device, ptr));
    assert_no_memory(keel_alloc(device, KEEL_MEM_COARSE, SIZE_MAX, &ptr));
    assert_status(keel_pool_default(device, KEEL_MEM_COARSE, &pool), KEEL_ERR_UNSUPPORTED);
    assert_ok(keel_alloc(device, KEEL_MEM_HOST, 1, &kept)); /* goes with the device */
}

TEST(pinned_memory_stays_until_it_is_unpinned)
{
    keel_pool *pool = new_pool((keel_pool_opts){
        .kind = KEEL_MEM_HOST, .flags = KEEL_POOL_SHAREABLE, .growth_size = 2 * MIB});
    char *block = take(pool, KIB);
    keel_pin *pin;
    assert_ok(keel_pin_create(test_device(), block, KIB, KEEL_ROUTE_AUTO, &pin));
    assert_status(keel_pool_destroy(pool), KEEL_ERR_BUSY);
    assert_ok(keel_pool_free(pool, block));
    assert_ok(keel_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved_bytes, 2 * MIB);
    assert_ok(keel_pin_destroy(pin));
    assert_ok(keel_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved_bytes, 0);
}

static keel_device *exit_device;
static void *exit_block;

static void free_at_exit(void)
{
    if (keel_free(exit_device, exit_block) != KEEL_OK)
        _Exit(1);
}

TEST_ALONE(an_exit_handler_may_free)
{
    test_close(test_device()); /* skips if there is no GPU */
    assert_int_equal(atexit(free_at_exit), 0);
    keel_config config = test_config();
    assert_ok(keel_device_open(&config, &exit_device));
    assert_ok(keel_alloc(exit_device, KEEL_MEM_COARSE, KIB, &exit_block));
}

/* A source that draws on the device's default pool, which is thus made after its customer. */
struct supplier {
    keel_device *device;
    int chunks;
};

static keel_status draw(void *ctx, size_t size, size_t alignment, void **base)
{
    (void)alignment;
    struct supplier *supplier = ctx;
    supplier->chunks++;
    return keel_alloc(supplier->device, KEEL_MEM_COARSE, size, base);
}

static void hand_back(void *ctx, void *base, size_t size)
{
    (void)size;
    struct supplier *supplier = ctx;
    assert_ok(keel_free(supplier->device, base));
    supplier->chunks--;
}

TEST(closing_gives_a_source_its_chunks_while_the_devices_memory_is_there)
{
    static struct supplier supplier;
    supplier = (struct supplier){.device = test_device()};
    keel_source source = {sizeof(source), &supplier, draw, hand_back};
    keel_pool_opts opts = {.struct_size = sizeof(opts), .growth_size = MIB, .source = &source};
    keel_pool *pool;
    assert_ok(keel_pool_create(supplier.device, &opts, &pool));
    take(pool, KIB);
    assert_int_equal(supplier.chunks, 1);
    test_close(supplier.device);
    assert_int_equal(supplier.chunks, 0);
}
