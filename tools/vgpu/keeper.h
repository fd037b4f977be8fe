/*
 * Keeps files open without using the program's descriptors.
 *
 * Each buffer is a file of its own, so that it can become a dma-buf without moving. Those files
 * are held by keepers: sleeping threads with private descriptor tables. The program's table, its
 * limit and its children never see them. The caller holds the device lock.
 */
#ifndef KEEL_VGPU_KEEPER_H
#define KEEL_VGPU_KEEPER_H

#include <stddef.h>
#include <stdint.h>

/* Names a descriptor to any process of the same user, by way of /proc. */
struct file_place {
    uint32_t pid, tid, fd;
};

struct kept_file {
    struct keeper *keeper;
    struct file_place place;
    uint64_t inode;
    uint64_t size;
    uint8_t *view; /* a shared mapping of the whole file */
};

#define FILE_PATH_BYTES 64

void file_place_path(struct file_place place, char path[FILE_PATH_BYTES]);

/* The place of one of the calling thread's descriptors. */
struct file_place file_place_of(int fd);

void keeper_reset(void);

/* These return 0 or -errno. */
int keeper_create(const char *name, uint64_t size, struct kept_file *file);
int keeper_open(struct file_place place, struct kept_file *file);
int keeper_map(const struct kept_file *file, void **address, size_t size, int protection, int flags,
               uint64_t offset);

void keeper_close(struct kept_file *file);

#endif
