/* The files under /sys and /proc through which the driver describes the machine. No state. */
#ifndef KEEL_VGPU_TOPOLOGY_H
#define KEEL_VGPU_TOPOLOGY_H

#include <stdbool.h>

/* Whether the model answers for this path, be it with a file or with ENOENT. */
bool topology_owns(const char *path);

/* Whether the path is the directory of nodes, whose entries are 0, 1, ... */
bool topology_is_node_directory(const char *path);
unsigned topology_node_count(void);

/* Opens a copy of such a file's contents. Returns a descriptor or -errno. */
int topology_open(const char *path, bool close_on_exec);

#endif
