/* The files under /sys and /proc through which the driver describes the machine. No state. */
#ifndef KEEL_VGPU_TOPOLOGY_H
#define KEEL_VGPU_TOPOLOGY_H

#include <stdbool.h>

/* Whether the model answers for this path, be it with a file or with ENOENT. */
bool topology_owns(const char *path);

/* For a directory of the model, the number of its entries, which are 0, 1, ... Otherwise -1. */
int topology_entry_count(const char *path);

/* Opens a copy of such a file's contents. Returns a descriptor or -errno. */
int topology_open(const char *path, bool close_on_exec);

#endif
