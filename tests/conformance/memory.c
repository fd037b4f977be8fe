/* Regions, every kind of memory, pointer queries and host registration. */
#include "support.h"

#include <sys/mman.h>

#define for_each_kind(kind)                                                                        \
    for (keel_mem_kind kind = KEEL_MEM_COARSE; (kind) <= KEEL_MEM_KERNARG; (kind)++)

static const uint32_t promised_flags[] = {
    [KEEL_MEM_COARSE] = KEEL_REGION_DEVICE_LOCAL,
    [KEEL_MEM_FINE] = KEEL_REGION_CPU_ACCESS | KEEL_REGION_FINE_GRAINED,
    [KEEL_MEM_HOST_VISIBLE] = KEEL_REGION_DEVICE_LOCAL | KEEL_REGION_CPU_ACCESS,
    [KEEL_MEM_COHERENT] = KEEL_REGION_DEVICE_LOCAL,
    [KEEL_MEM_HOST] = KEEL_REGION_CPU_ACCESS,
    [KEEL_MEM_KERNARG] = KEEL_REGION_CPU_ACCESS,
};

static keel_pointer_info describe(const void *ptr)
{
    keel_pointer_info info = {.struct_size = sizeof info};
    assert_ok(keel_pointer_describe(test_device(), ptr, &info));
    return info;
}

static void assert_unknown(const void *ptr)
{
    keel_pointer_info info = {.struct_size = sizeof info};
    assert_status(keel_pointer_describe(test_device(), ptr, &info), KEEL_ERR_INVALID_POINTER);
}

/* Sends 300 words through a kernel that works in `words`. */
static void check_kernel_uses(uint32_t *words)
{
    uint32_t in[300], out[300], count = 300, addend = 9;
    for (uint32_t i = 0; i < count; i++)
        in[i] = i * i;
    test_upload(words, in, sizeof in);
    assert_ok(
        LAUNCH(test_stream(), test_kernel("add_words"), 5, 64, &words, &words, &count, &addend));
    test_download(out, words, sizeof out);
    for (uint32_t i = 0; i < count; i++)
        assert_int_equal(out[i], i * i + 9);
}

TEST(each_region_keeps_the_promises_of_its_kind)
{
    uint32_t count, listed = 0;
    assert_ok(keel_region_count(test_device(), &count));
    for (uint32_t i = 0; i < count; i++) {
        keel_region_info region = {.struct_size = sizeof region};
        assert_ok(keel_region_describe(test_device(), i, &region));
        assert_in_range(region.kind, KEEL_MEM_COARSE, KEEL_MEM_KERNARG);
        uint32_t promised = promised_flags[region.kind];
        assert_int_equal(region.flags & (promised | KEEL_REGION_DEVICE_LOCAL), promised);
        assert_true(region.granule && !(region.granule & (region.granule - 1)));
        assert_true(region.size >= region.granule);
        listed |= 1u << region.kind;
    }
    for_each_kind(kind) assert_int_equal(test_has_kind(kind), listed >> kind & 1);
    assert_true(test_has_kind(KEEL_MEM_COARSE));
    assert_true(test_has_kind(KEEL_MEM_FINE));
    assert_true(test_has_kind(KEEL_MEM_HOST));
}

TEST(a_missing_kind_is_refused_with_the_reason_and_never_replaced)
{
    int missing = 0;
    for_each_kind(kind)
    {
        keel_region_info region = {.struct_size = sizeof region};
        if (keel_region_find(test_device(), kind, &region) == KEEL_OK) {
            assert_int_equal(region.kind, kind);
            continue;
        }
        missing++;
        void *block = NULL;
        keel_pool *pool;
        assert_status(keel_region_find(test_device(), kind, &region), KEEL_ERR_UNSUPPORTED);
        assert_status(keel_pool_default(test_device(), kind, &pool), KEEL_ERR_UNSUPPORTED);
        assert_status(keel_alloc(test_device(), kind, 1, &block), KEEL_ERR_UNSUPPORTED);
        assert_true(strlen(keel_last_error()) > 30);
        assert_null(block);
    }
    if (!missing)
        skip_because("the GPU has every kind");
}

TEST(a_kernel_works_in_every_kind)
{
    for_each_kind(kind)
    {
        if (test_has_kind(kind))
            check_kernel_uses(test_alloc(kind, 1200));
    }
}

TEST(a_kernel_works_in_a_pool_on_every_region)
{
    uint32_t count;
    assert_ok(keel_region_count(test_device(), &count));
    for (uint32_t i = 0; i < count; i++) {
        keel_region_info region = {.struct_size = sizeof region};
        assert_ok(keel_region_describe(test_device(), i, &region));
        keel_pool_opts opts = {.struct_size = sizeof opts, .region = &region, .growth_size = MIB};
        keel_pool *pool;
        void *block;
        assert_ok(keel_pool_create(test_device(), &opts, &pool));
        assert_ok(keel_pool_alloc(pool, 1200, &block));
        assert_int_equal(describe(block).kind, region.kind);
        check_kernel_uses(block);
        assert_ok(keel_pool_destroy(pool));
    }
}

TEST(a_kernel_works_in_every_kind_without_pools)
{
    keel_config config = test_config();
    config.flags = KEEL_CONFIG_NO_POOLS;
    test_open(&config);
    for_each_kind(kind)
    {
        if (!test_has_kind(kind))
            continue;
        void *block = test_alloc(kind, 1200);
        check_kernel_uses(block);
        assert_ok(keel_free(test_device(), block));
    }
}

TEST(the_cpu_and_kernels_take_turns_in_every_kind_that_the_cpu_reaches)
{
    for_each_kind(kind)
    {
        if (!test_has_kind(kind) || !(require_kind(kind).flags & KEEL_REGION_CPU_ACCESS))
            continue;
        uint32_t *word = test_alloc(kind, 4);
        for (uint32_t i = 1; i <= 5; i++) {
            *word = i;
            if (kind == KEEL_MEM_COHERENT) /* streams flush for HOST_VISIBLE memory only */
                assert_ok(keel_host_flush(test_device()));
            assert_ok(LAUNCH(test_stream(), test_kernel("mix"), 1, 1, &word, &i));
            test_sync(test_stream());
            assert_int_equal(*word, 32 * i);
        }
    }
}

/* `device_words` is the GPU's address for `words`. */
static void check_coherent_while_running(uint32_t *words, uint32_t *device_words)
{
    _Atomic uint32_t *shared = (_Atomic uint32_t *)words;
    uint32_t rounds = 10;
    memset(words, 0, 16);
    assert_ok(LAUNCH(test_stream(), test_kernel("ping_pong"), 1, 1, &device_words, &rounds));
    for (uint32_t round = 1; round <= rounds; round++) {
        shared[2] = 100 + round;
        shared[0] = round;
        /* A driver need not start a kernel until it is asked about it. */
        assert_eventually(keel_stream_query(test_stream()) >= 0 && shared[1] == round);
        assert_int_equal(shared[3], 2 * (100 + round));
    }
    test_sync(test_stream());
}

TEST(fine_memory_is_coherent_while_a_kernel_runs)
{
    uint32_t *words = test_alloc(KEEL_MEM_FINE, 16);
    check_coherent_while_running(words, words);
}

TEST(blocks_are_aligned_and_apart)
{
    for_each_kind(kind)
    {
        if (!test_has_kind(kind))
            continue;
        uintptr_t blocks[4];
        const size_t sizes[4] = {1, 257, 4095, MIB + 1};
        for (size_t i = 0; i < 4; i++) {
            blocks[i] = (uintptr_t)test_alloc(kind, sizes[i]);
            assert_int_equal(blocks[i] % 256, 0);
            for (size_t j = 0; j < i; j++)
                assert_true(blocks[i] + sizes[i] <= blocks[j] || blocks[j] + sizes[j] <= blocks[i]);
        }
        for (size_t i = 0; i < 4; i++)
            assert_ok(keel_free(test_device(), (void *)blocks[i]));
    }
}

TEST(size_zero_gives_null_which_can_be_freed)
{
    void *block = &block;
    assert_ok(keel_alloc(test_device(), KEEL_MEM_COARSE, 0, &block));
    assert_null(block);
    assert_ok(keel_free(test_device(), NULL));
}

TEST(more_than_the_gpu_has_is_out_of_memory)
{
    const keel_mem_kind kinds[] = {KEEL_MEM_COARSE, KEEL_MEM_HOST_VISIBLE};
    size_t size = 2 * test_info().memory_size;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!test_has_kind(kinds[i]))
            continue;
        void *block = NULL;
        assert_status(keel_alloc(test_device(), kinds[i], size, &block), KEEL_ERR_OUT_OF_MEMORY);
        assert_null(block);
        check_kernel_uses(test_alloc(kinds[i], 1200));
    }
}

TEST(a_pointer_query_finds_the_block_from_any_of_its_bytes)
{
    for_each_kind(kind)
    {
        if (!test_has_kind(kind))
            continue;
        keel_region_info region = require_kind(kind);
        keel_pool *pool;
        assert_ok(keel_pool_default(test_device(), kind, &pool));
        test_alloc(kind, 256);
        char *block = test_alloc(kind, 1024);
        test_alloc(kind, 256);
        for (size_t offset = 0; offset < 1024; offset += 341) {
            keel_pointer_info info = describe(block + offset);
            assert_ptr_equal(info.base, block);
            assert_int_equal(info.size, 1024);
            assert_ptr_equal(info.pool, pool);
            assert_int_equal(info.kind, kind);
            assert_int_equal(info.flags, region.flags);
            assert_int_equal(info.device_id, region.flags & KEEL_REGION_DEVICE_LOCAL ? 0 : -1);
        }
        assert_ok(keel_free(test_device(), block));
        assert_unknown(block);
    }
}

TEST(a_pointer_query_refuses_ordinary_memory)
{
    char *heap = calloc(1, 100), stack = 0;
    test_defer(free, heap);
    assert_unknown(heap);
    assert_unknown(&stack);
}

/* ---- Host registration ---- */

#define MAPPED_SIZE (256 * KIB)

static void unmap(void *pages)
{
    munmap(pages, MAPPED_SIZE);
}

/* Call it first, so that the pages go after the device and its registrations. */
static uint8_t *map_pages(void)
{
    void *pages =
        mmap(NULL, MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(pages, MAP_FAILED);
    test_defer(unmap, pages);
    return pages;
}

static uint8_t *register_range(void *ptr, size_t size)
{
    void *device_ptr = NULL;
    assert_ok(keel_host_register(test_device(), ptr, size, &device_ptr));
    assert_non_null(device_ptr);
    return device_ptr;
}

TEST(registered_memory_is_coherent_while_a_kernel_runs)
{
    uint8_t *range = map_pages() + 100;
    check_coherent_while_running((uint32_t *)range, (uint32_t *)register_range(range, 5000));
    assert_ok(keel_host_unregister(test_device(), range, 5000));
}

TEST(stream_calls_take_either_address_of_registered_memory)
{
    uint8_t *range = map_pages() + 24, *device_range = register_range(range, 200 * KIB);
    uint8_t *block = test_alloc(KEEL_MEM_COARSE, 100 * KIB);
    keel_stream *stream = test_stream();

    /* With pageable memory these would wait for the hold. */
    struct hold *hold = hold_stream(stream);
    assert_ok(keel_stream_fill(stream, range, 50 * KIB, "a", 1));
    assert_ok(keel_stream_fill(stream, device_range + 50 * KIB, 50 * KIB, "b", 1));
    assert_ok(keel_stream_copy(stream, block, range, 100 * KIB));
    assert_ok(keel_stream_copy(stream, device_range + 100 * KIB, block, 100 * KIB));
    hold_release(hold);
    test_sync(stream);
    assert_bytes(range + 100 * KIB, 'a', 50 * KIB);
    assert_bytes(range + 150 * KIB, 'b', 50 * KIB);
    assert_int_equal(range[200 * KIB], 0);
}

TEST(a_pointer_query_knows_a_range_while_it_is_registered)
{
    uint8_t *range = map_pages() + 64;
    register_range(range, 10000);
    keel_pointer_info info = describe(range + 9999);
    assert_ptr_equal(info.base, range);
    assert_int_equal(info.size, 10000);
    assert_null(info.pool);
    assert_int_equal(info.device_id, -1);
    assert_true(info.flags & KEEL_REGION_CPU_ACCESS);
    assert_ok(keel_host_unregister(test_device(), range, 10000));
    assert_unknown(range);
}

TEST(a_range_inside_a_registered_one_is_counted)
{
    uint8_t *range = map_pages(), *outer = register_range(range, 64 * KIB);
    uint8_t *inner = register_range(range + 5000, 1200);
    assert_ptr_equal(inner, outer + 5000);
    assert_ok(keel_host_unregister(test_device(), range, 64 * KIB));
    check_kernel_uses((uint32_t *)inner);
    assert_ok(keel_host_unregister(test_device(), range + 5000, 1200));
    assert_unknown(range + 5000);
}

TEST(any_other_overlap_is_busy_and_changes_nothing)
{
    uint8_t *range = map_pages() + 64 * KIB, *device_range = register_range(range, 64 * KIB);
    void *out;
    assert_status(keel_host_register(test_device(), range - 1, 2, &out), KEEL_ERR_BUSY);
    assert_status(keel_host_register(test_device(), range + 1, 64 * KIB, &out), KEEL_ERR_BUSY);
    assert_status(keel_host_register(test_device(), range - 1, 65 * KIB, &out), KEEL_ERR_BUSY);
    check_kernel_uses((uint32_t *)device_range);
    assert_ok(keel_host_unregister(test_device(), range, 64 * KIB));
    assert_unknown(range);
}

TEST(two_ranges_in_one_page_are_independent)
{
    uint8_t *page = map_pages();
    register_range(page, 1200);
    uint8_t *second = register_range(page + 2048, 1200);
    assert_ok(keel_host_unregister(test_device(), page, 1200));
    check_kernel_uses((uint32_t *)second);
}

TEST(only_a_registered_range_can_be_unregistered_and_only_once)
{
    uint8_t *range = map_pages();
    assert_status(keel_host_unregister(test_device(), range, 100), KEEL_ERR_INVALID_POINTER);
    register_range(range, 100);
    assert_status(keel_host_unregister(test_device(), range, 99), KEEL_ERR_INVALID_POINTER);
    assert_status(keel_free(test_device(), range), KEEL_ERR_INVALID_POINTER);
    assert_ok(keel_host_unregister(test_device(), range, 100));
    assert_status(keel_host_unregister(test_device(), range, 100), KEEL_ERR_INVALID_POINTER);
}

TEST(a_registration_outlives_another_handles)
{
    uint8_t *range = map_pages();
    test_device();
    keel_config config = test_config();
    keel_device *other = test_open(&config);
    void *out;
    assert_ok(keel_host_register(other, range, 4096, &out));
    uint8_t *device_range = register_range(range, 4096);
    test_close(other);
    check_kernel_uses((uint32_t *)device_range);
}
