/* IPC under a kernel that lacks the calls of ROCr's default route, as mainline Linux does. */
#include "registrar.h"

static keel_status export_sixes(keel_ipc_handle *handle)
{
    uint8_t *block = block_of(shareable_pool(KEEL_MEM_COARSE, 0), 100);
    device_fill(block, 6, 100);
    return keel_ipc_export(test_device(), block, 100, handle);
}

TEST_ALONE_WITH(the_message_names_the_setting, "HSA_ENABLE_IPC_MODE_LEGACY")
{
    keel_ipc_handle handle;
    assert_status(export_sixes(&handle), KEEL_ERR_UNSUPPORTED);
    assert_message("HSA_ENABLE_IPC_MODE_LEGACY=0");
}

TEST(_import_sixes)
{
    void *block;
    assert_ok(keel_ipc_import(test_device(), received_handles(), &block, NULL));
    assert_device_bytes(block, 6, 100);
}

TEST_ALONE_WITH(the_setting_helps, "HSA_ENABLE_IPC_MODE_LEGACY=0")
{
    keel_ipc_handle handle;
    assert_ok(export_sixes(&handle));
    for (int importer = 0; importer < 2; importer++)
        run_with_handles("_import_sixes", &handle, 1);
}
