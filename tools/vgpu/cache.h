/*
 * Strict mode's model of the GPUs' caches, which makes fence scopes matter for coarse-grained
 * memory. Outside strict mode, and for fine-grained memory, every access goes straight through.
 *
 * - A kernel's writes stay in its GPU's L2 until a release at system scope. Until then the CPU, a
 *   copy engine or another GPU that uses those bytes is reported.
 * - What a kernel has read stays in the L2 until an acquire at system scope. A kernel that reads
 *   such bytes after somebody else changed them in memory is reported.
 * - A kernel that reads another's writes on the same GPU needs a release and then an acquire, at
 *   agent scope at least, or else an atomic or an L1 invalidation of its own.
 *
 * As in hardware, a fence acts on the whole GPU, whichever queue it is on. The caller holds the
 * device lock.
 */
#ifndef KEEL_VGPU_CACHE_H
#define KEEL_VGPU_CACHE_H

#include "aql_abi.h"
#include "shader.h"
#include "vm.h"

/* A running kernel, as the caches see it. */
struct cache_user {
    struct cache *cache; /* NULL outside strict mode */
    uint32_t queue_id;
    uint64_t packet;
    uint32_t writer;      /* the mark on the bytes that it wrote, or 0 */
    uint64_t acquired_at; /* the GPU's last acquire before its launch */
    bool synchronises;    /* it has invalidated its L1 itself */
};

void cache_reset(void);

/* A packet's fences. */
void cache_acquire(struct gpu *gpu, enum scope scope);
void cache_release(struct gpu *gpu, enum scope scope);

void cache_user_begin(struct cache_user *user, struct gpu *gpu, uint32_t queue_id, uint64_t packet);
void cache_user_end(struct cache_user *user);
void cache_instruction(struct cache_user *user, enum shader_cache_op op);

/* Returns where a kernel finds bytes within one page. `access` is of enum shader_access. */
void *cache_access(struct cache_user *user, const struct mapping *mapping, uint64_t address,
                   uint64_t size, unsigned access);

/* Returns the bytes in memory itself. The access is checked unless `who` is NULL. */
void *cache_bypass(const struct mapping *mapping, uint64_t address, uint64_t size, bool write,
                   const char *who);

/* Writes back and drops a range that is being unmapped. */
void cache_evict(struct gpu *gpu, const uint8_t *host, uint64_t size);

/* The host may now look: arranges for it to trap on writes that have not been released. */
void cache_guard_unreleased(void);

#endif
