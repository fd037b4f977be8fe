/* dma-bufs, virtual memory and IPC on the virtual GPU. */
#include "rocr.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define HANDLE_FILE "KEEL_TEST_IPC_HANDLE"
#define SHARED_SIZE (4 * MIB)

/* Declared here because the headers of ROCr 5.2 lack them. A vmem handle is one 64-bit word. */
struct access {
    hsa_access_permission_t permissions;
    hsa_agent_t agent;
};

static struct {
    hsa_status_t (*reserve)(void **address, size_t size, uint64_t hint, uint64_t flags);
    hsa_status_t (*unreserve)(void *address, size_t size);
    hsa_status_t (*create)(hsa_amd_memory_pool_t pool, size_t size, int type, uint64_t flags,
                           uint64_t *handle);
    hsa_status_t (*release)(uint64_t handle);
    hsa_status_t (*map)(void *address, size_t size, size_t offset, uint64_t handle, uint64_t flags);
    hsa_status_t (*unmap)(void *address, size_t size);
    hsa_status_t (*set_access)(void *address, size_t size, const struct access *list, size_t count);
} vmem;

static void load_vmem(void)
{
    vmem.reserve = newer_function("hsa_amd_vmem_address_reserve");
    vmem.unreserve = newer_function("hsa_amd_vmem_address_free");
    vmem.create = newer_function("hsa_amd_vmem_handle_create");
    vmem.release = newer_function("hsa_amd_vmem_handle_release");
    vmem.map = newer_function("hsa_amd_vmem_map");
    vmem.unmap = newer_function("hsa_amd_vmem_unmap");
    vmem.set_access = newer_function("hsa_amd_vmem_set_access");
    gpu_count();
}

static hsa_status_t export_dmabuf(const void *memory, size_t size, int *fd, uint64_t *offset)
{
    hsa_status_t (*function)(const void *, size_t, int *, uint64_t *) =
        newer_function("hsa_amd_portable_export_dmabuf");
    return function(memory, size, fd, offset);
}

TEST_ALONE_WITH(a_dmabuf_is_a_file_of_the_same_pages, VGPU_ENV_SMALL_BAR "=1")
{
    device_memory(0, 8 * KIB);
    uint32_t *words = device_memory(0, 8 * KIB), *result = host_memory(FINE, 4);
    hsa_queue_t *queue = new_queue(0);
    run(queue, kernel_packet(0, "store", SAFE, words, 11));

    int fd = -1;
    uint64_t offset = 0;
    assert_hsa(export_dmabuf(words, 8 * KIB, &fd, &offset));
    assert_int_not_equal(offset, 0);
    assert_int_equal(lseek(fd, 0, SEEK_END), 2 * MIB);
    assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);

    uint32_t word = 0;
    assert_int_equal(pread(fd, &word, 4, (off_t)offset), 4);
    assert_int_equal(word, 11);
    assert_int_equal(pwrite(fd, &(uint32_t){12}, 4, (off_t)offset + 4), 4);
    run(queue, kernel_packet(0, "copy_word", SAFE, result, (uintptr_t)(words + 1)));
    assert_int_equal(*result, 12);

    uint32_t *mapped = mmap(NULL, 8 * KIB, PROT_READ, MAP_SHARED, fd, (off_t)offset);
    assert_ptr_not_equal(mapped, MAP_FAILED);
    close(fd);
    run(queue, kernel_packet(0, "store", SAFE, words + 2, 13));
    assert_int_equal(mapped[2], 13);
    munmap(mapped, 8 * KIB);
}

TEST_ALONE_WITH(a_dmabuf_outlives_its_buffer, "HSA_DISABLE_FRAGMENT_ALLOCATOR=1")
{
    uint8_t *memory = NULL, byte = 0;
    assert_hsa(hsa_amd_memory_pool_allocate(pool_of(gpu(0), COARSE), MIB, 0, (void **)&memory));
    *memory = 9;
    unsigned descriptors = open_descriptors();
    int fd = -1;
    uint64_t offset = 0;
    assert_hsa(export_dmabuf(memory, MIB, &fd, &offset));
    assert_int_equal(open_descriptors(), descriptors + 1);

    assert_hsa(hsa_amd_memory_pool_free(memory));
    memset(device_memory(0, MIB), 1, MIB);
    assert_int_equal(pread(fd, &byte, 1, 0), 1);
    assert_int_equal(byte, 9);
    close(fd);
}

TEST_ALONE_WITH(an_old_driver_exports_no_dmabuf, VGPU_ENV_KFD_VERSION "=1.11")
{
    int fd = -1;
    uint64_t offset = 0;
    assert_int_not_equal(export_dmabuf(device_memory(0, MIB), MIB, &fd, &offset), 0);
}

TEST(mapped_pages_keep_their_contents_at_a_new_address)
{
    load_vmem();
    const struct access both[] = {{HSA_ACCESS_PERMISSION_RW, gpu(0)},
                                  {HSA_ACCESS_PERMISSION_RW, cpu()}};
    hsa_queue_t *queue = new_queue(0);
    unsigned descriptors = open_descriptors();
    uint8_t *range = NULL;
    uint64_t handle = 0;
    assert_hsa(vmem.reserve((void **)&range, 4 * MIB, 0, 0));
    assert_hsa(vmem.create(pool_of(gpu(0), COARSE), 2 * MIB, 0, 0, &handle));

    assert_hsa(vmem.map(range, 2 * MIB, 0, handle, 0));
    assert_hsa(vmem.set_access(range, 2 * MIB, both, 1));
    run(queue, kernel_packet(0, "store", SAFE, range + MIB, 21));
    assert_hsa(vmem.unmap(range, 2 * MIB));

    assert_hsa(vmem.map(range + 2 * MIB, 2 * MIB, 0, handle, 0));
    assert_hsa(vmem.set_access(range + 2 * MIB, 2 * MIB, both, 2));
    assert_int_equal(range[3 * MIB], 21);
    assert_int_equal(open_descriptors(), descriptors);

    assert_hsa(vmem.unmap(range + 2 * MIB, 2 * MIB));
    assert_hsa(vmem.release(handle));
    assert_hsa(vmem.unreserve(range, 4 * MIB));
}

TEST_ALONE(mapped_pages_fault_until_access_is_set)
{
    load_vmem();
    catch_page_faults();
    void *range = NULL;
    uint64_t handle = 0;
    assert_hsa(vmem.reserve(&range, 2 * MIB, 0, 0));
    assert_hsa(vmem.create(pool_of(gpu(0), COARSE), 2 * MIB, 0, 0, &handle));
    assert_hsa(vmem.map(range, 2 * MIB, 0, handle, 0));
    submit(new_queue(0), kernel_packet(0, "store", SAFE, range, 1));
    assert_eventually(fault_address() == (uintptr_t)range);
}

static void save_handle(const char *path, void *memory)
{
    hsa_amd_ipc_memory_t handle;
    assert_hsa(hsa_amd_ipc_memory_create(memory, SHARED_SIZE, &handle));
    FILE *file = fopen(path, "wbe");
    assert_non_null(file);
    assert_int_equal(fwrite(&handle, sizeof handle, 1, file), 1);
    assert_int_equal(fclose(file), 0);
}

static hsa_status_t attach(const char *path, void **memory)
{
    hsa_agent_t agent = gpu(0);
    return hsa_amd_ipc_memory_attach(read_file(path, NULL), SHARED_SIZE, 1, &agent, memory);
}

static int run_other_process(const char *name, const char *path)
{
    char variable[512];
    snprintf(variable, sizeof variable, HANDLE_FILE "=%s", path);
    return run_case_alone(name, ENVIRONMENT(variable));
}

TEST(_importer)
{
    uint32_t *words = NULL;
    assert_hsa(attach(getenv(HANDLE_FILE), (void **)&words));
    run(new_queue(0), kernel_packet(0, "copy_word", SAFE, words + 1, (uintptr_t)words));
    assert_hsa(hsa_amd_ipc_memory_detach(words));
}

TEST(_exporter)
{
    save_handle(getenv(HANDLE_FILE), device_memory(0, SHARED_SIZE));
}

static void share_with_another_process(void)
{
    uint32_t *words = device_memory(0, SHARED_SIZE);
    run(new_queue(0), kernel_packet(0, "store", SAFE, words, 31));
    const char *path = temporary_path("handle");
    save_handle(path, words);
    assert_int_equal(run_other_process("_importer", path), 0);
    assert_int_equal(words[1], 31);
}

TEST(memory_is_shared_by_token)
{
    share_with_another_process();
}

TEST_ALONE_WITH(memory_is_shared_by_dmabuf, VGPU_ENV_NO_LEGACY_IPC "=1",
                "HSA_ENABLE_IPC_MODE_LEGACY=0")
{
    newer_function("hsa_amd_portable_export_dmabuf");
    share_with_another_process();
}

TEST_ALONE_WITH(a_mainline_driver_has_no_tokens, VGPU_ENV_NO_LEGACY_IPC "=1")
{
    hsa_amd_ipc_memory_t handle;
    assert_int_equal(hsa_amd_ipc_memory_create(device_memory(0, SHARED_SIZE), SHARED_SIZE, &handle),
                     HSA_STATUS_ERROR_INVALID_ARGUMENT);
}

TEST(the_token_of_a_process_that_has_gone_is_refused)
{
    const char *path = temporary_path("handle");
    assert_int_equal(run_other_process("_exporter", path), 0);
    void *memory = NULL;
    assert_int_equal(attach(path, &memory), HSA_STATUS_ERROR_INVALID_ARGUMENT);
}

TEST(a_token_with_the_wrong_file_is_refused)
{
    hsa_amd_ipc_memory_t handle;
    hsa_agent_t agent = gpu(0);
    void *memory = device_memory(0, SHARED_SIZE);
    assert_hsa(hsa_amd_ipc_memory_create(memory, SHARED_SIZE, &handle));
    handle.handle[2] ^= 1;
    assert_int_equal(hsa_amd_ipc_memory_attach(&handle, SHARED_SIZE, 1, &agent, &memory),
                     HSA_STATUS_ERROR_INVALID_ARGUMENT);
}
