#include "hip.h"

#include <dlfcn.h>

struct hip hip;

static bool load(void)
{
    static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                        "/opt/rocm/lib/libamdhip64.so"};
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(names); i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    bool complete = true;
#define BIND(name, ...) complete &= peer_bind(library, "hip" #name, &hip.name);
    HIP_FUNCTIONS(BIND)
#undef BIND
    return complete;
}

bool hip_open(const char *pci_address)
{
    static bool tried;
    if (tried)
        return hip.tally != NULL;
    tried = true;
    if (!load() || hip.DeviceGetByPCIBusId(&hip.device, pci_address) != 0)
        return false;

    void *module;
    rig_prepare(&hip.rig, KEEL_BACKEND_HSA);
    HIP(SetDevice, hip.device);
    if (hip.ModuleLoadData(&module, hip.rig.image) != 0)
        return false;
    HIP(ModuleGetFunction, &hip.tally, module, "tally");
    HIP(StreamCreateWithFlags, &hip.stream, HIP_STREAM_NON_BLOCKING);
    HIP(Malloc, &hip.rig.counter, sizeof(*hip.rig.counter));
    HIP(MemsetAsync, hip.rig.counter, 0, sizeof(*hip.rig.counter), hip.stream);
    HIP(StreamSynchronize, hip.stream);
    return true;
}

void hip_check(void)
{
    uint32_t counted;
    HIP(MemcpyDtoH, &counted, hip.rig.counter, sizeof(counted));
    if (counted != hip.rig.launches)
        exit(cli_fail("%u of HIP's kernels ran, of %u that were launched", counted,
                      hip.rig.launches));
}
