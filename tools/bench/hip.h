/* HIP as a peer, loaded at run time so that the command needs it neither to build nor to start. */
#ifndef KEEL_TOOLS_BENCH_HIP_H
#define KEEL_TOOLS_BENCH_HIP_H

#include "rig.h"

#define HIP_FUNCTIONS(X)                                                                           \
    X(DeviceGetByPCIBusId, int *device, const char *address)                                       \
    X(SetDevice, int device)                                                                       \
    X(Malloc, void *pointer, size_t size)                                                          \
    X(MemcpyDtoH, void *dst, void *src, size_t size)                                               \
    X(MemsetAsync, void *dst, int value, size_t size, void *stream)                                \
    X(MallocAsync, void **pointer, size_t size, void *stream)                                      \
    X(FreeAsync, void *pointer, void *stream)                                                      \
    X(DeviceGetDefaultMemPool, void **pool, int device)                                            \
    X(MemPoolSetAttribute, void *pool, int attribute, void *value)                                 \
    X(ModuleLoadData, void **module, const void *image)                                            \
    X(ModuleGetFunction, void **function, void *module, const char *name)                          \
    X(ModuleLaunchKernel, void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,       \
      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,   \
      void **args, void **extra)                                                                   \
    X(StreamCreateWithFlags, void **stream, unsigned flags)                                        \
    X(StreamSynchronize, void *stream)                                                             \
    X(StreamWaitEvent, void *stream, void *event, unsigned flags)                                  \
    X(EventCreateWithFlags, void **event, unsigned flags)                                          \
    X(EventRecord, void *event, void *stream)                                                      \
    X(StreamBeginCapture, void *stream, int mode)                                                  \
    X(StreamEndCapture, void *stream, void **graph)                                                \
    X(GraphInstantiateWithFlags, void **exec, void *graph, unsigned long long flags)               \
    X(GraphLaunch, void *exec, void *stream)

#define HIP_STREAM_NON_BLOCKING         1
#define HIP_EVENT_DISABLE_TIMING        2
#define HIP_POOL_RELEASE_THRESHOLD      4
#define HIP_STREAM_CAPTURE_THREAD_LOCAL 1

struct hip {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
    HIP_FUNCTIONS(DECLARE)
#undef DECLARE
    int device;
    void *stream, *tally;
    struct rig rig; /* its arguments and its count only */
};

extern struct hip hip;

/* Ends the program unless the call succeeds. */
#define HIP(name, ...) peer_must(hip.name(__VA_ARGS__), "hip" #name)

/* Sets HIP up on the GPU at this address, once. False if it cannot be had. */
bool hip_open(const char *pci_address);

/* Ends the program unless every launch has run. */
void hip_check(void);

static inline void hip_launch(void)
{
    HIP(ModuleLaunchKernel, hip.tally, 1, 1, 1, 1, 1, 1, 0, hip.stream, hip.rig.args, NULL);
    hip.rig.launches++;
}

#endif
