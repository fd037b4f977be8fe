/* GPUs of both vendors in one process. */
#include "registrar.h"

static uint8_t *block_on(keel_backend backend, keel_device **device)
{
    keel_config config = {.struct_size = sizeof config, .backend = backend};
    keel_pool_opts opts = {
        .struct_size = sizeof opts, .flags = KEEL_POOL_SHAREABLE, .growth_size = 2 * MIB};
    keel_pool *pool;
    *device = test_open(&config);
    assert_ok(keel_pool_create(*device, &opts, &pool));
    return block_of(pool, 64);
}

TEST(one_cache_serves_both_but_their_objects_do_not_mix)
{
    keel_device *amd, *nvidia;
    uint8_t *on_amd = block_on(KEEL_BACKEND_HSA, &amd);
    uint8_t *on_nvidia = block_on(KEEL_BACKEND_CUDA, &nvidia);
    struct registrar *nic = new_registrar();
    assert_invalid(failing_get(nic, nvidia, on_amd, 64));
    assert_int_equal(touch(nic, amd, on_amd, 64), 1);
    assert_int_equal(touch(nic, nvidia, on_nvidia, 64), 2);

    keel_ipc_handle handle;
    void *imported;
    assert_invalid(keel_ipc_export(amd, on_nvidia, 64, &handle));
    assert_ok(keel_ipc_export(nvidia, on_nvidia, 64, &handle));
    assert_invalid(keel_ipc_import(amd, &handle, &imported, NULL));
    assert_message("another backend");
}
