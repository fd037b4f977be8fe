/* Exports that a library must never call. This file sees none of their prototypes. */

_Noreturn void violation(const char *rule, const char *format, ...);

#define TRAP(name, rule, why)                                                                      \
    __attribute__((visibility("default"))) void name(void);                                        \
    void name(void)                                                                                \
    {                                                                                              \
        violation(rule, #name " " why);                                                            \
    }

#define OBSOLETE(name) TRAP(name, "obsolete", "is the old entry: bind " #name "_v2")
#define SHARED(name)   TRAP(name, "shared context", "changes the context for every user of it")

OBSOLETE(cuCtxPopCurrent)
OBSOLETE(cuCtxPushCurrent)
OBSOLETE(cuDeviceGetUuid)
OBSOLETE(cuDevicePrimaryCtxRelease)
OBSOLETE(cuDeviceTotalMem)
OBSOLETE(cuEventDestroy)
OBSOLETE(cuIpcOpenMemHandle)
OBSOLETE(cuMemAlloc)
OBSOLETE(cuMemFree)
OBSOLETE(cuMemGetAddressRange)
OBSOLETE(cuMemGetInfo)
OBSOLETE(cuMemHostGetDevicePointer)
OBSOLETE(cuMemHostRegister)
OBSOLETE(cuModuleGetGlobal)
OBSOLETE(cuStreamDestroy)
OBSOLETE(cuStreamWaitValue32)
OBSOLETE(cuStreamWaitValue64)
OBSOLETE(cuStreamWriteValue32)
OBSOLETE(cuStreamWriteValue64)

SHARED(cuCtxSetFlags)
SHARED(cuDevicePrimaryCtxReset)
SHARED(cuDevicePrimaryCtxReset_v2)
SHARED(cuDevicePrimaryCtxSetFlags)
SHARED(cuDevicePrimaryCtxSetFlags_v2)
