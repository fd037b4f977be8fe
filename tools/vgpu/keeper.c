/*
 * The threads that hold the buffers' files. One request runs at a time, under the device lock.
 *
 * A keeper makes its system calls directly, because sanitizers and other preloaded libraries that
 * track descriptors would take its numbers for the program's.
 */
#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util.h"

#define CLOSE_RANGE_INTO_OWN_TABLE 2U /* CLOSE_RANGE_UNSHARE */

struct request {
    int (*run)(struct request *request);
    struct kept_file file;
    const char *name;
    void *address;
    size_t size;
    int protection, flags;
    uint64_t offset;
    int result;
};

struct keeper {
    struct keeper *next;
    sem_t asked, answered;
    struct request *request;
    struct file_place place;
    uint64_t files;
};

static struct keeper *keepers;

void keeper_reset(void)
{
    keepers = NULL;
}

void file_place_path(struct file_place place, char path[FILE_PATH_BYTES])
{
    snprintf(path, FILE_PATH_BYTES, "/proc/%u/task/%u/fd/%u", place.pid, place.tid, place.fd);
}

/* Asks /proc for the numbers, since it may belong to another PID namespace than getpid(). */
struct file_place file_place_of(int fd)
{
    struct file_place place = {.fd = (uint32_t)fd};
    char link[FILE_PATH_BYTES] = "";
    if (readlink("/proc/thread-self", link, sizeof(link) - 1) > 0) {
        const char *tid = strrchr(link, '/');
        place.pid = (uint32_t)strtoul(link, NULL, 10);
        place.tid = tid ? (uint32_t)strtoul(tid + 1, NULL, 10) : 0;
    }
    return place;
}

static void semaphore_wait(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *keeper_main(void *argument)
{
    struct keeper *keeper = argument;

    /* Before Linux 5.9 this fails, and the files count against the program's limit after all. */
    syscall(SYS_close_range, 0U, ~0U, CLOSE_RANGE_INTO_OWN_TABLE);
    keeper->place = file_place_of(-1);

    for (;;) {
        semaphore_wait(&keeper->asked);
        keeper->request->result = keeper->request->run(keeper->request);
        sem_post(&keeper->answered);
    }
    return NULL;
}

static int ask(struct keeper *keeper, struct request *request)
{
    keeper->request = request;
    sem_post(&keeper->asked);
    semaphore_wait(&keeper->answered);
    keeper->request = NULL;
    return request->result;
}

/* The limit on descriptors applies to each table, so a full keeper gets a colleague. */
static struct keeper *keeper_with_room(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return NULL;
    for (struct keeper *keeper = keepers; keeper; keeper = keeper->next)
        if (keeper->files == 0 || keeper->files < limit.rlim_cur)
            return keeper;

    struct keeper *keeper = calloc(1, sizeof(*keeper));
    if (!keeper)
        return NULL;
    sem_init(&keeper->asked, 0, 0);
    sem_init(&keeper->answered, 0, 0);
    if (thread_start("keel-vgpu-files", keeper_main, keeper) != 0) {
        free(keeper);
        return NULL;
    }
    keeper->next = keepers;
    keepers = keeper;
    return keeper;
}

static int run_map(struct request *request)
{
    long address = syscall(SYS_mmap, request->address, request->size, (long)request->protection,
                           (long)request->flags, (long)request->file.place.fd, request->offset);
    if (address == -1)
        return -errno;
    request->address = (void *)address;
    return 0;
}

static int run_close(struct request *request)
{
    syscall(SYS_close, (long)request->file.place.fd);
    return 0;
}

static int close_after_error(long fd)
{
    int error = -errno;
    syscall(SYS_close, fd);
    return error;
}

/* Describes and maps a file that has just been opened, or else closes it. */
static int take_file(struct kept_file *file, long fd)
{
    struct stat status;
    if (syscall(SYS_fstat, fd, &status) != 0)
        return close_after_error(fd);
    long view = syscall(SYS_mmap, NULL, status.st_size, (long)(PROT_READ | PROT_WRITE),
                        (long)MAP_SHARED, fd, 0L);
    if (view == -1)
        return close_after_error(fd);

    file->place.fd = (uint32_t)fd;
    file->inode = status.st_ino;
    file->size = (uint64_t)status.st_size;
    file->view = (uint8_t *)view;
    madvise(file->view, file->size, MADV_DONTFORK);
    return 0;
}

static int run_create(struct request *request)
{
    long fd = syscall(SYS_memfd_create, request->name, (long)(MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0)
        return -errno;
    if (syscall(SYS_ftruncate, fd, request->size) != 0 ||
        syscall(SYS_fcntl, fd, (long)F_ADD_SEALS, (long)(F_SEAL_SHRINK | F_SEAL_GROW)) != 0)
        return close_after_error(fd);
    return take_file(&request->file, fd);
}

static int run_open(struct request *request)
{
    long fd = syscall(SYS_openat, (long)AT_FDCWD, request->name, (long)(O_RDWR | O_CLOEXEC));
    return fd < 0 ? -errno : take_file(&request->file, fd);
}

static int keep(struct request *request, struct kept_file *file)
{
    struct keeper *keeper = keeper_with_room();
    if (!keeper)
        return -ENOMEM;
    int error = ask(keeper, request);
    if (error)
        return error;

    *file = request->file;
    file->keeper = keeper;
    file->place.pid = keeper->place.pid;
    file->place.tid = keeper->place.tid;
    keeper->files++;
    return 0;
}

int keeper_create(const char *name, uint64_t size, struct kept_file *file)
{
    struct request request = {.run = run_create, .name = name, .size = size};
    return keep(&request, file);
}

int keeper_open(struct file_place place, struct kept_file *file)
{
    char path[FILE_PATH_BYTES];
    file_place_path(place, path);
    struct request request = {.run = run_open, .name = path};
    return keep(&request, file);
}

int keeper_map(const struct kept_file *file, void **address, size_t size, int protection, int flags,
               uint64_t offset)
{
    struct request request = {
        .run = run_map,
        .file = *file,
        .address = *address,
        .size = size,
        .protection = protection,
        .flags = flags,
        .offset = offset,
    };
    int error = ask(file->keeper, &request);
    *address = request.address;
    return error;
}

void keeper_close(struct kept_file *file)
{
    struct request request = {.run = run_close, .file = *file};
    munmap(file->view, file->size);
    ask(file->keeper, &request);
    file->keeper->files--;
}
