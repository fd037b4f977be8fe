/* HIP in the same process. Its few functions are declared here, and loaded by name. */
#include "registrar.h"

#include <dlfcn.h>

static void *hip_call(const char *name)
{
    void *library = dlopen("libamdhip64.so.6", RTLD_NOW);
    if (!library)
        skip_because("%s", dlerror());
    void *function = dlsym(library, name);
    assert_non_null(function);
    return function;
}

static uint8_t *hip_malloc(size_t size)
{
    int (*allocate)(void **, size_t) = hip_call("hipMalloc");
    void *memory;
    assert_int_equal(allocate(&memory, size), 0);
    return memory;
}

static void hip_free(void *memory)
{
    int (*release)(void *) = hip_call("hipFree");
    assert_int_equal(release(memory), 0);
}

TEST(the_entry_of_a_hip_buffer_goes_with_hip_free)
{
    int (*copy_to_host)(void *, void *, size_t) = hip_call("hipMemcpyDtoH");
    static const size_t sizes[] = {10000, 3 * MIB, 10000};
    test_device();
    struct registrar *nic = new_registrar();
    for (size_t round = 1; round <= COUNT_OF(sizes); round++) {
        uint8_t *memory = hip_malloc(sizes[round - 1]), seen[64];
        keel_reg *reg = must_get(nic, test_device(), memory + 5000, sizeof seen);
        write_through(&key_of(reg)->pin, memory + 5000, round, sizeof seen);
        must_put(nic, reg);
        assert_int_equal(copy_to_host(seen, memory + 5000, sizeof seen), 0);
        assert_bytes(seen, round, sizeof seen);

        assert_int_equal(touch(nic, test_device(), memory, 1), round);
        assert_int_equal(nic->live, 1);
        hip_free(memory);
        assert_int_equal(nic->live, 0);
        assert_int_equal(stats_of(nic).invalidations, round);
    }
}

TEST(a_hip_buffer_can_be_pinned_and_its_export_dies_with_it)
{
    uint8_t *memory = hip_malloc(2 * MIB);
    keel_pin *pin;
    keel_pin_info info = {.struct_size = sizeof info};
    assert_ok(keel_pin_create(test_device(), memory + 100, 100, KEEL_ROUTE_AUTO, &pin));
    assert_ok(keel_pin_get_info(pin, &info));
    write_through(&info, memory + 100, 3, 100);
    assert_device_bytes(memory + 100, 3, 100);
    assert_ok(keel_pin_destroy(pin));

    keel_ipc_handle handle;
    void *imported;
    assert_ok(keel_ipc_export(test_device(), memory, 100, &handle));
    hip_free(memory);
    assert_status(keel_ipc_import(test_device(), &handle, &imported, NULL), KEEL_ERR_NOT_FOUND);
    assert_ok(keel_ipc_release(test_device(), &handle));
}

TEST(a_hip_kernel_runs_on_keels_memory)
{
    int (*load)(void **, const void *) = hip_call("hipModuleLoadData");
    int (*find)(void **, void *, const char *) = hip_call("hipModuleGetFunction");
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *, void **, void **) = hip_call("hipModuleLaunchKernel");
    int (*synchronize)(void) = hip_call("hipDeviceSynchronize");
    int (*unload)(void *) = hip_call("hipModuleUnload");

    uint32_t count = 256, addend = 0x02020202;
    uint8_t *input = block_of(shareable_pool(KEEL_MEM_COARSE, 0), 4 * count);
    uint8_t *output = test_alloc(KEEL_MEM_COARSE, 4 * count);
    device_fill(input, 5, 4 * count);
    void *module, *add, *args[] = {&output, &input, &count, &addend};
    assert_int_equal(load(&module, read_file(test_image_path(test_device(), "conformance"), NULL)),
                     0);
    assert_int_equal(find(&add, module, "add_words"), 0);
    assert_int_equal(launch(add, count / 64, 1, 1, 64, 1, 1, 0, NULL, args, NULL), 0);
    assert_int_equal(synchronize(), 0);
    assert_device_bytes(output, 7, 4 * count);
    assert_int_equal(unload(module), 0);
}
