/* Device memory, of a shareable pool or of another library, for another process. */
#ifndef KEEL_IPC_H
#define KEEL_IPC_H

#include <keel/status.h>

KEEL_BEGIN_DECLS

typedef struct keel_ipc_handle {
    uint8_t bytes[128];
} keel_ipc_handle; /* versioned, checked */

KEEL_API keel_status keel_ipc_export(keel_device *device, void *ptr, size_t size,
                                     keel_ipc_handle *out);
/* Drops the exporter's hold on the pages. Importers must have closed first. */
KEEL_API keel_status keel_ipc_release(keel_device *device, const keel_ipc_handle *handle);
KEEL_API keel_status keel_ipc_import(keel_device *device, const keel_ipc_handle *handle, void **ptr,
                                     size_t *size);
KEEL_API keel_status keel_ipc_close(keel_device *device, void *ptr);

KEEL_END_DECLS

#endif
