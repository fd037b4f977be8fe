/* The virtual GPU's memory and page tables, as ROCr sees them. */
#include "rocr.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static bool cpu_can_read(const void *memory)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    bool readable = write(ends[1], memory, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable;
}

static hsa_amd_memory_pool_access_t access_to(hsa_agent_t agent, hsa_amd_memory_pool_t pool)
{
    hsa_amd_memory_pool_access_t access;
    assert_hsa(hsa_amd_agent_memory_pool_get_info(agent, pool,
                                                  HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS, &access));
    return access;
}

static void expect_fault(hsa_queue_t *queue, uint32_t *word)
{
    catch_page_faults();
    hsa_signal_t done = start(queue, kernel_packet(0, "store", SAFE, word, 1));
    assert_eventually(fault_address());
    assert_int_equal(fault_address(), (uintptr_t)word & ~(uintptr_t)4095);
    assert_false(is_done(done));
}

TEST(copies_of_odd_sizes_arrive_by_engine_and_by_kernel)
{
    const size_t size = 5 * MIB + 3;
    uint8_t *in = host_memory(COARSE, size), *out = host_memory(COARSE, size + 1);
    uint8_t *first = device_memory(0, size), *second = device_memory(0, size);
    for (size_t i = 0; i < size; i++)
        in[i] = (uint8_t)(i * 7 + i / 4099);

    copy(first, gpu(0), in, cpu(), size);
    copy(second, gpu(0), first, gpu(0), size);
    copy(out, cpu(), second, gpu(0), size);
    assert_int_equal(memcmp(in, out, size), 0);
    assert_int_equal(out[size], 0);
}

TEST(a_fill_covers_its_words_only)
{
    uint32_t *words = device_memory(0, 4 * KIB);
    memset(words, 0, 4 * KIB);
    assert_hsa(hsa_amd_memory_fill(words + 1, 0x5a5a5a5a, 1000));
    assert_int_equal(words[0], 0);
    assert_bytes(words + 1, 0x5a, 4000);
    assert_int_equal(words[1001], 0);
}

TEST(a_rectangle_is_copied)
{
    enum {
        PITCH = 64,
        SLICE = 8 * PITCH,
        SIZE = 4 * SLICE
    };
    uint8_t *from = host_memory(FINE, SIZE), *to = device_memory(0, SIZE);
    for (unsigned i = 0; i < SIZE; i++)
        from[i] = (uint8_t)(i % 251 + 1);
    memset(to, 0, SIZE);

    hsa_signal_t done = new_signal(1);
    assert_hsa(hsa_amd_memory_async_copy_rect(
        &(hsa_pitched_ptr_t){to, PITCH, SLICE}, &(hsa_dim3_t){0, 0, 0},
        &(hsa_pitched_ptr_t){from, PITCH, SLICE}, &(hsa_dim3_t){4, 2, 1}, &(hsa_dim3_t){12, 3, 2},
        gpu(0), hsaHostToDevice, 0, NULL, done));
    await(done);
    for (unsigned i = 0; i < SIZE; i++) {
        bool inside = i % PITCH < 12 && i % SLICE / PITCH < 3 && i / SLICE < 2;
        assert_int_equal(to[i], inside ? from[i + 4 + 2 * PITCH + SLICE] : 0);
    }
}

static void use_locked_memory(void)
{
    uint32_t *words = calloc(3, 4 * KIB);
    void *for_gpu = NULL;
    hsa_agent_t agent = gpu(0);
    assert_hsa(hsa_amd_memory_lock(words + 1000, 4 * KIB, &agent, 1, &for_gpu));
    run(new_queue(0), kernel_packet(0, "store", SAFE, (uint32_t *)for_gpu + 500, 42));
    assert_int_equal(words[1500], 42);
    assert_hsa(hsa_amd_memory_unlock(words + 1000));
    free(words);
}

TEST(locked_memory_is_reached)
{
    use_locked_memory();
}

TEST_ALONE_WITH(locked_memory_is_reached_as_shared_virtual_memory, VGPU_ENV_SVM "=1")
{
    use_locked_memory();
}

TEST(memory_that_cannot_be_written_cannot_be_locked)
{
    void *page = mmap(NULL, 4 * KIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *for_gpu;
    hsa_agent_t agent = gpu(0);
    assert_int_not_equal(hsa_amd_memory_lock(page, 4 * KIB, &agent, 1, &for_gpu), 0);
    munmap(page, 4 * KIB);
    assert_int_not_equal(hsa_amd_memory_lock(page, 4 * KIB, &agent, 1, &for_gpu), 0);
}

TEST_ALONE(host_memory_that_was_not_opened_faults)
{
    expect_fault(new_queue(0), allocate(pool_of(cpu(), FINE), 4 * KIB));
}

TEST_ALONE_WITH(a_peers_memory_that_was_not_opened_faults, VGPU_ENV_GPUS "=2")
{
    expect_fault(new_queue(0), device_memory(1, 2 * MIB));
}

TEST_ALONE(unlocked_memory_faults)
{
    static uint32_t word;
    void *for_gpu = NULL;
    hsa_agent_t agent = gpu(0);
    hsa_queue_t *queue = new_queue(0);
    assert_hsa(hsa_amd_memory_lock(&word, sizeof word, &agent, 1, &for_gpu));
    union packet packet = kernel_packet(0, "store", SAFE, for_gpu, 1);
    run(queue, packet);

    catch_page_faults();
    assert_hsa(hsa_amd_memory_unlock(&word));
    submit(queue, packet);
    assert_eventually(fault_address());
}

TEST_ALONE(a_copy_from_pageable_memory_faults)
{
    static uint8_t pageable[64];
    catch_page_faults();
    assert_hsa(hsa_amd_memory_async_copy(device_memory(0, 64), gpu(0), pageable, cpu(), 64, 0, NULL,
                                         new_signal(1)));
    assert_eventually(fault_address());
}

static void use_peer(void)
{
    uint32_t *first = device_memory(0, 2 * MIB), *second = device_memory(1, 2 * MIB);
    uint32_t *result = host_memory(FINE, 4);
    hsa_agent_t both[] = {gpu(0), gpu(1)};
    assert_hsa(hsa_amd_agents_allow_access(2, both, NULL, first));
    assert_hsa(hsa_amd_agents_allow_access(2, both, NULL, second));

    run(new_queue(1), kernel_packet(1, "store", SAFE, first, 17));
    copy(second, gpu(1), first, gpu(0), 2 * MIB);
    run(new_queue(0), kernel_packet(0, "copy_word", SAFE, result, (uintptr_t)second));
    assert_int_equal(*result, 17);
}

TEST_ALONE_WITH(peers_meet_over_pcie, VGPU_ENV_GPUS "=2")
{
    assert_int_equal(pool_of(gpu(0), FINE).handle, 0);
    use_peer();
}

TEST_ALONE_WITH(peers_in_a_hive_need_no_bar, VGPU_ENV_GPUS "=2", VGPU_ENV_FINE_GRAINED "=1",
                VGPU_ENV_SMALL_BAR "=1")
{
    assert_int_not_equal(pool_of(gpu(0), FINE).handle, 0);
    use_peer();
}

TEST_ALONE_WITH(a_small_bar_hides_device_memory, VGPU_ENV_GPUS "=2", VGPU_ENV_SMALL_BAR "=1")
{
    hsa_amd_memory_pool_t pool = pool_of(gpu(0), COARSE);
    assert_int_equal(access_to(cpu(), pool), HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED);
    assert_int_equal(access_to(gpu(1), pool), HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED);

    uint32_t *word = device_memory(0, 4), *result = host_memory(FINE, 4);
    assert_false(cpu_can_read(word));
    run(new_queue(0), kernel_packet(0, "store", SAFE, word, 5));
    copy(result, cpu(), word, gpu(0), 4);
    assert_int_equal(*result, 5);
}

TEST_ALONE_WITH(device_memory_runs_out_and_comes_back, VGPU_ENV_MEMORY "=64M")
{
    hsa_amd_memory_pool_t pool = pool_of(gpu(0), COARSE);
    size_t size = 0;
    assert_hsa(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SIZE, &size));
    assert_int_equal(size, 64 * MIB);

    void *first = NULL, *second = NULL;
    assert_hsa(hsa_amd_memory_pool_allocate(pool, 40 * MIB, 0, &first));
    assert_int_equal(hsa_amd_memory_pool_allocate(pool, 40 * MIB, 0, &second),
                     HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    assert_hsa(hsa_amd_memory_pool_free(first));
    allocate(pool, 40 * MIB);
}

TEST_ALONE_WITH(buffers_cost_no_descriptors_and_no_pages, VGPU_ENV_STRICT)
{
    device_memory(0, 2 * MIB);
    unsigned descriptors = open_descriptors();
    size_t resident = resident_bytes();
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}), 0);

    uint8_t *last = NULL;
    for (unsigned i = 0; i < 1000; i++)
        last = device_memory(0, 8 * MIB);
    last[8 * MIB - 1] = 1;
    assert_int_equal(open_descriptors(), descriptors);
    assert_true(resident_bytes() < resident + 64 * MIB);
}
