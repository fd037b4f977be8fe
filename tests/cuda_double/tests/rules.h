/* For the double's own tests. Each case has a process to itself, since settings and faults last. */
#ifndef KEEL_CUDA_DOUBLE_RULES_H
#define KEEL_CUDA_DOUBLE_RULES_H

#include "client.h"

#define PROFILE(name)  DOUBLE_ENV_PROFILE "=" name
#define SCHEDULE(name) DOUBLE_ENV_SCHEDULE "=" name
#define LAZY           SCHEDULE("lazy")
#define NO_DRAIN       DOUBLE_ENV_DRAIN "=none"
#define TWO_GPUS       DOUBLE_ENV_GPUS "=2"

/* A case whose body, run with the driver started, must end the process for breaking that rule. */
#define BREAKS(rule, name, ...)                                                                    \
    static void break_##name(void);                                                                \
    TEST_ALONE_WITH(name, __VA_ARGS__)                                                             \
    {                                                                                              \
        assert_breaks(rule, break_##name);                                                         \
    }                                                                                              \
    static void break_##name(void)

void assert_breaks(const char *rule, void (*body)(void));

/* Of kernels.cl. These skip if no kernels were built. */
const char *own_ptx(void);
CUfunction own_kernel(const char *name, CUmodule *module);

uint32_t read_word(CUdeviceptr address, CUstream stream);

#endif
