/*
 * The driver as a process sees it: device nodes, ioctl and mmap. Any thread may call. Functions
 * that return int give -errno on failure.
 */
#ifndef KEEL_VGPU_DRIVER_H
#define KEEL_VGPU_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A device node: /dev/kfd, or from 0 up the render node of the GPU with that index. */
enum node {
    NODE_NONE = -2,
    NODE_KFD = -1,
};

/* Both return NODE_NONE for what is not the model's. */
int driver_node_at(const char *path);
int driver_node_of(int fd);

/* Whether the node exists and may be opened. */
int driver_access(int node);

/* Returns a descriptor. */
int driver_open(int node, bool close_on_exec);

/* False before the first open, and in a child until it opens a node itself. */
bool driver_is_running(void);

int driver_ioctl(unsigned long request, void *args);
int driver_mmap(int node, void **address, size_t size, int protection, int flags, uint64_t offset);

#endif
