#include "driver.h"

#include <dlfcn.h>
#include <keel/hsa.h>

#include "support.h"

/* Calls a driver's function, whose parameters have the types of the arguments given. */
#define DRIVER(result, name, parameters, ...) ((result(*) parameters)symbol(#name))(__VA_ARGS__)
#define SUCCEED(name, parameters, ...)                                                             \
    assert_int_equal(DRIVER(int, name, parameters, __VA_ARGS__), 0)

/* The start of hsa_queue_t. */
struct aql_queue {
    uint32_t type, features;
    keel_packet *slots;
    uint64_t doorbell;
    uint32_t size;
};

struct driver_launcher {
    keel_queue *queue; /* keel_packet_dispatch needs one, though the packet goes elsewhere */
    void *kernargs;
};

static bool is_cuda;

static void *symbol(const char *name)
{
    void *library =
        dlopen(is_cuda ? "libcuda.so.1" : "libhsa-runtime64.so.1", RTLD_NOW | RTLD_NOLOAD);
    assert_non_null(library);
    void *function = dlsym(library, name);
    assert_non_null(function);
    dlclose(library);
    return function;
}

bool driver_has_contexts(void)
{
    return is_cuda = test_info().backend == KEEL_BACKEND_CUDA;
}

void *driver_context(void)
{
    void *context = NULL;
    if (is_cuda)
        SUCCEED(cuCtxGetCurrent, (void **), &context);
    return context;
}

void driver_set_context(void *context)
{
    if (is_cuda)
        SUCCEED(cuCtxSetCurrent, (void *), context);
}

static void enter_context(void)
{
    driver_set_context((void *)(uintptr_t)keel_device_native(test_device()));
}

static void driver_free(void *block)
{
    enter_context();
    if (is_cuda)
        SUCCEED(cuMemFree_v2, (uint64_t), (uintptr_t)block);
    else
        SUCCEED(hsa_amd_memory_pool_free, (void *), block);
    driver_set_context(NULL);
}

void *driver_allocate(size_t size)
{
    void *block;
    if (driver_has_contexts()) {
        enter_context();
        SUCCEED(cuMemAlloc_v2, (void **, size_t), &block, size);
        driver_set_context(NULL);
    } else {
        SUCCEED(hsa_amd_memory_pool_allocate, (uint64_t, size_t, uint32_t, void **),
                require_kind(KEEL_MEM_COARSE).native, size, 0, &block);
    }
    test_defer(driver_free, block);
    return block;
}

struct driver_launcher *driver_launcher_create(void)
{
    struct driver_launcher *launcher = calloc(1, sizeof *launcher);
    assert_non_null(launcher);
    test_defer(free, launcher);
    if (!driver_has_contexts()) {
        assert_ok(keel_queue_create(test_device(), NULL, &launcher->queue));
        launcher->kernargs = test_alloc(KEEL_MEM_KERNARG, 4096);
    }
    return launcher;
}

static void submit_packet(struct aql_queue *queue, const keel_packet *packet)
{
    uint64_t id =
        DRIVER(uint64_t, hsa_queue_add_write_index_scacq_screl, (void *, uint64_t), queue, 1);
    keel_packet *slot = &queue->slots[id % queue->size];
    memcpy(&slot->words[1], &packet->words[1], sizeof *slot - 4);
    __atomic_store_n(&slot->words[0], packet->words[0], __ATOMIC_RELEASE);
    DRIVER(void, hsa_signal_store_screlease, (uint64_t, uint64_t), queue->doorbell, id);
}

void driver_launch(struct driver_launcher *launcher, void *native, keel_kernel *kernel,
                   void *const *args, uint32_t arg_count)
{
    if (!is_cuda) {
        keel_packet packet;
        assert_ok(keel_packet_dispatch(&packet, launcher->queue, kernel, SHAPE(1, 1), args,
                                       arg_count, launcher->kernargs, (keel_signal){0}));
        submit_packet(native, &packet);
        return;
    }
    keel_kernel_info info = {.struct_size = sizeof info};
    assert_ok(keel_kernel_get_info(kernel, &info));
    enter_context();
    SUCCEED(cuLaunchKernel,
            (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
             void *const *, void **),
            (void *)(uintptr_t)info.native, 1, 1, 1, 1, 1, 1, 0, native, args, NULL);
    driver_set_context(NULL);
}
