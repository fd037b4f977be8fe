/*
 * The driver's two ways of passing a buffer to another process: as a dma-buf, and as the token of
 * AMD's own kernel module. The caller holds the device lock. All return 0 or -errno.
 */
#ifndef KEEL_VGPU_SHARE_H
#define KEEL_VGPU_SHARE_H

#include "kfd_abi.h"

int share_ioctl_export_dmabuf(struct kfd_export_dmabuf *args);
int share_ioctl_dmabuf_info(struct kfd_dmabuf_info *args);
int share_ioctl_import_dmabuf(struct kfd_import_dmabuf *args);
int share_ioctl_ipc_export(struct kfd_ipc_export *args);
int share_ioctl_ipc_import(struct kfd_ipc_import *args);

#endif
