/* Regions on a machine with several NUMA nodes, through the public interface. ROCr is asked only
 * where memory came from. Needs the virtual GPU, which attaches GPU n to node n % NODES. */
#include "hsa_internals.h"
#include "pools.h"

#define NODES   3
#define GPUS    4
#define MACHINE "KEEL_VGPU_NUMA_NODES=3", "KEEL_VGPU_GPUS=4"

static const keel_mem_kind host_kinds[] = {KEEL_MEM_FINE, KEEL_MEM_HOST, KEEL_MEM_KERNARG};

static keel_device *open_gpu(uint32_t ordinal, uint32_t flags)
{
    keel_config config = test_config();
    config.device_id = ordinal;
    config.flags = flags;
    return test_open(&config);
}

/* Fails unless there is exactly one. */
static keel_region_info region_on(keel_device *device, keel_mem_kind kind, int32_t node)
{
    keel_region_info found = {0};
    uint32_t count, matches = 0;
    assert_ok(keel_region_count(device, &count));
    for (uint32_t i = 0; i < count; i++) {
        keel_region_info region = {.struct_size = sizeof region};
        assert_ok(keel_region_describe(device, i, &region));
        if (region.flags & KEEL_REGION_DEVICE_LOCAL)
            assert_int_equal(region.numa_node, -1);
        else
            assert_in_range(region.numa_node, 0, NODES - 1);
        if (region.kind == kind && region.numa_node == node) {
            found = region;
            matches++;
        }
    }
    assert_int_equal(matches, 1);
    return found;
}

/* A node has one pool with each set of flags, so the two name the pool. */
static void check_origin(const void *block, const keel_region_info *region)
{
    hsa_amd_pointer_info_t info = {.size = sizeof info};
    uint32_t node, flags;
    assert_int_equal(rocr.amd_pointer_info(block, &info, NULL, NULL, NULL), HSA_STATUS_SUCCESS);
    assert_int_equal(rocr.agent_get_info(info.agentOwner, HSA_AGENT_INFO_NODE, &node),
                     HSA_STATUS_SUCCESS);
    assert_int_equal(rocr.amd_memory_pool_get_info((hsa_amd_memory_pool_t){region->native},
                                                   HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags),
                     HSA_STATUS_SUCCESS);
    assert_int_equal(node, region->numa_node);
    assert_int_equal(info.global_flags, flags);
}

static void check_nearest(uint32_t config_flags)
{
    for (uint32_t gpu = 0; gpu < GPUS; gpu++) {
        keel_device *device = open_gpu(gpu, config_flags);
        keel_device_info info = {.struct_size = sizeof info};
        assert_ok(keel_device_get_info(device, &info));
        assert_int_equal(info.numa_node, gpu % NODES);
        for (size_t i = 0; i < COUNT_OF(host_kinds); i++) {
            keel_region_info found = {.struct_size = sizeof found};
            keel_region_info nearest = region_on(device, host_kinds[i], info.numa_node);
            void *block;
            assert_ok(keel_region_find(device, host_kinds[i], &found));
            assert_memory_equal(&found, &nearest, sizeof found);
            assert_ok(keel_alloc(device, host_kinds[i], KIB, &block));
            check_origin(block, &nearest);
        }
    }
}

TEST_ALONE_WITH(each_host_kind_has_one_region_per_node, MACHINE)
{
    for (uint32_t gpu = 0; gpu < GPUS; gpu++) {
        keel_device *device = open_gpu(gpu, 0);
        for (size_t i = 0; i < COUNT_OF(host_kinds); i++)
            for (int32_t node = 0; node < NODES; node++)
                assert_true(region_on(device, host_kinds[i], node).size > 0);
    }
}

TEST_ALONE_WITH(a_gpu_uses_its_nearest_node, MACHINE)
{
    check_nearest(0);
}

TEST_ALONE_WITH(a_gpu_uses_its_nearest_node_without_pools, MACHINE)
{
    check_nearest(KEEL_CONFIG_NO_POOLS);
}

TEST_ALONE_WITH(a_gpu_uses_its_nearest_node_behind_a_small_bar, MACHINE, "KEEL_VGPU_SMALL_BAR=1")
{
    check_nearest(0);
}

TEST_ALONE_WITH(a_gpu_uses_its_nearest_node_in_a_hive, MACHINE, "KEEL_VGPU_FINE_GRAINED=1")
{
    check_nearest(0);
}

TEST_ALONE_WITH(a_pool_takes_its_memory_from_the_region_that_it_names, MACHINE)
{
    keel_device *device = open_gpu(1, 0);
    for (size_t i = 0; i < COUNT_OF(host_kinds); i++) {
        for (int32_t node = 0; node < NODES; node++) {
            keel_region_info region = region_on(device, host_kinds[i], node);
            char *block = take(new_pool((keel_pool_opts){.region = &region}), KIB);
            check_origin(block, &region);
            assert_ok(keel_stream_fill(test_stream(), block, KIB, "x", 1));
            test_sync(test_stream());
            assert_bytes(block, 'x', KIB);
        }
    }
}

TEST_ALONE_WITH(a_region_with_another_nodes_number_is_refused, MACHINE)
{
    keel_region_info region = region_on(test_device(), KEEL_MEM_FINE, 1);
    keel_pool_opts opts = {.struct_size = sizeof opts, .region = &region};
    keel_pool *pool;
    region.numa_node = 2;
    assert_invalid(keel_pool_create(test_device(), &opts, &pool));
    assert_message("NUMA node 2");
}

static void check_host_atomics(uint32_t expected)
{
    keel_device *device = open_gpu(1, 0);
    for (int32_t node = 0; node < NODES; node++)
        assert_int_equal(region_on(device, KEEL_MEM_FINE, node).flags & KEEL_REGION_HOST_ATOMICS,
                         expected);
}

TEST_ALONE_WITH(a_link_with_atomics_has_them_to_every_node, MACHINE)
{
    check_host_atomics(KEEL_REGION_HOST_ATOMICS);
}

TEST_ALONE_WITH(a_link_without_atomics_has_them_to_no_node, MACHINE, "KEEL_VGPU_NO_ATOMICS=1")
{
    check_host_atomics(0);
}
