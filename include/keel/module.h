/* Loading GPU code, and what it says of its kernels. */
#ifndef KEEL_MODULE_H
#define KEEL_MODULE_H

#include <keel/status.h>

KEEL_BEGIN_DECLS

typedef struct keel_kernel_info {
    size_t struct_size;
    const char *name;        /* lasts as long as the module */
    uint64_t native;         /* kernel object address or CUfunction */
    uint32_t arg_count;      /* explicit arguments */
    uint32_t kernarg_size;   /* in bytes, hidden arguments included */
    uint32_t shared_bytes;   /* static shared memory */
    uint32_t max_block_size; /* threads in a block */
} keel_kernel_info;

/* An AMD code object (v4 and later) or offload bundle; PTX, cubin or fatbin. The image is copied.
 * KEEL_ERR_BAD_MODULE if it is damaged or holds no code for this GPU. Changes driver memory. */
KEEL_API keel_status keel_module_load(keel_device *device, const void *image, size_t size,
                                      keel_module **out);
KEEL_API keel_status keel_module_load_file(keel_device *device, const char *path,
                                           keel_module **out);

/* Ends the module's kernel handles. Launches queued on streams, and batches that hold its
 * kernels, still work; packets on raw queues must have finished. Changes driver memory. */
KEEL_API keel_status keel_module_unload(keel_module *module);

/* The module owns the handle, and gives the same one each time. KEEL_ERR_NOT_FOUND lists the
 * names that exist. */
KEEL_API keel_status keel_module_kernel(keel_module *module, const char *name, keel_kernel **out);

/* A global variable, in device memory. `size` may be NULL. */
KEEL_API keel_status keel_module_global(keel_module *module, const char *name, void **ptr,
                                        size_t *size);

KEEL_API keel_status keel_kernel_get_info(keel_kernel *kernel, keel_kernel_info *info);

/* Where an explicit argument lies in the argument block. Either output may be NULL. */
KEEL_API keel_status keel_kernel_arg(keel_kernel *kernel, uint32_t index, uint32_t *offset,
                                     uint32_t *size);

KEEL_END_DECLS

#endif
