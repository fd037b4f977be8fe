/* An AMD GPU: its agent, and the regions that it can use.
 *
 * Everything here is written by probe and constant afterwards, except where a field says so. */
#ifndef KEEL_HSA_GPU_H
#define KEEL_HSA_GPU_H

#include "backend.h"
#include "driver.h"

#define MAX_ISAS 4

struct builtins;

struct hsa_gpu {
    struct gpu base;
    hsa_agent_t agent;
    hsa_agent_t cpu; /* the nearest that has memory */
    hsa_profile_t profile;

    /* Target ids that the agent accepts, most specific first, without "amdgcn-amd-amdhsa--".
     * The first is base.info.arch; newer ROCr adds a generic one. */
    char isas[MAX_ISAS][64];
    uint32_t isa_count;
};

extern __attribute__((visibility("hidden"))) const struct backend hsa_backend;

static inline struct hsa_gpu *hsa_gpu(struct gpu *gpu)
{
    return (struct hsa_gpu *)gpu;
}

#endif
