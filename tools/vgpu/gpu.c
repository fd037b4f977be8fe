/* The table of GPUs, their clock, and the device lock. */
#include "gpu.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "config.h"
#include "util.h"

static struct gpu gpus[VGPU_MAX_GPUS];

static pthread_mutex_t mutex;
static atomic_uint contenders;
static atomic_uint acquisitions;
static _Thread_local bool is_mine __attribute__((tls_model("initial-exec")));

void gpu_reset(void)
{
    for (unsigned i = 0; i < VGPU_MAX_GPUS; i++)
        gpus[i] = (struct gpu){.index = i, .id = GPU_FIRST_ID + i};
    pthread_mutex_init(&mutex, NULL);
    contenders = 0;
}

struct gpu *gpu_at(unsigned index)
{
    return index < config_get()->gpus ? &gpus[index] : NULL;
}

struct gpu *gpu_with_id(uint32_t id)
{
    return gpu_at(id - GPU_FIRST_ID);
}

uint64_t gpu_system_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

uint64_t gpu_ticks_at(uint64_t system_ns)
{
    return system_ns / (SECOND / GPU_CLOCK_HZ);
}

uint64_t gpu_ticks(void)
{
    return gpu_ticks_at(gpu_system_ns());
}

void device_lock(void)
{
    contenders++;
    pthread_mutex_lock(&mutex);
    acquisitions++;
    contenders--;
    is_mine = true;
}

void device_unlock(void)
{
    is_mine = false;
    pthread_mutex_unlock(&mutex);
}

bool device_lock_is_mine(void)
{
    return is_mine;
}

/* A mutex is not fair: a busy processor would retake it before a sleeping caller had woken. */
void device_yield_lock(void)
{
    if (!contenders)
        return;
    unsigned seen = acquisitions;
    device_unlock();
    while (acquisitions == seen)
        sched_yield();
    device_lock();
}
