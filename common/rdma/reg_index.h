/* The entries of one registration cache, and the index that finds them without a lock.
 *
 * Counting. Threads are spread over LANES lanes, and an entry has one keel_reg in each, with its
 * own count of uses. So threads that share an entry write to no common cache line. A keel_reg is
 * what the user holds, and any thread may put it.
 *
 * Lifetime. Entries and tables are freed only with the index, so a reader can follow any pointer
 * that it finds. It reads the keel_reg's word, then the entry's range and rights, and takes a use
 * by compare-and-swap. Those fields change only while the word is closed, and closing changes its
 * generation, so a swap that succeeds vouches for what was read.
 *
 * Finding. An entry is filed at the lowest level whose cells are as large as it is, under the one
 * or two cells that it touches. One of them is even and one odd, a bucket has its cells' parity,
 * and so two links are enough. A reader that races a writer may be led astray; it then finds
 * nothing, and looks again under the lock.
 *
 * Everything but the inline functions is called locked (hold_table.h). */
#ifndef KEEL_COMMON_RDMA_REG_INDEX_H
#define KEEL_COMMON_RDMA_REG_INDEX_H

#include "hold_table.h"

#define LANES        8
#define SLAB_ENTRIES 32

#define CELL_SHIFT  12 /* of level 0; the cells of each level are four times the last's */
#define LEVEL_SHIFT 2
#define LEVELS      26
#define MAX_STEPS   64 /* along one chain without the lock, where a race could make a loop */

/* keel_reg.word */
#define REG_OPEN       UINT64_C(1) /* a use may be taken without the lock */
#define REG_NOTIFY     UINT64_C(2) /* the last use must be put under the lock */
#define REG_USE        UINT64_C(4)
#define REG_GENERATION (UINT64_C(1) << 42)
#define REG_USES       (REG_GENERATION - REG_USE)

struct keel_reg {
    _Atomic uint64_t word;
    _Atomic uint64_t stamp; /* of the latest hit */
    struct entry *entry;
};

struct entry {
    /* All that a hit reads. */
    _Alignas(CACHE_LINE) _Atomic(struct entry *) next[2];
    _Atomic uintptr_t start, end;
    keel_reg *regs; /* lane n's is regs[n * SLAB_ENTRIES] */
    keel_regcache *cache;
    void *handle;
    _Atomic uint32_t access;
    bool checks_id;

    /* Fixed while it is in use. */
    uint64_t buffer_id;
    size_t bytes;
    keel_route route;

    /* Locked. */
    bool filed;      /* in the index */
    bool registered; /* `handle` is valid */
    bool keep;       /* may stay while idle */
    struct hold hold;
    struct list link; /* among the cache's parked entries, or the index's spare ones */
    struct list audit_link;
    uint64_t parked_stamp;
};

struct reg_table {
    struct reg_table *smaller; /* outgrown, but readers may still be in it */
    uint32_t bits;
    _Atomic(struct entry *) buckets[];
};

struct reg_index {
    struct { /* on a line that misses seldom write to */
        _Alignas(CACHE_LINE) _Atomic(struct reg_table *) table;
        _Atomic uint32_t levels; /* a bit for each that has entries */
    };
    size_t filed;
    size_t filed_at[LEVELS];
    struct slab *slabs;
    struct list spare;
};

/* These two need no lock. */
keel_status index_init(struct reg_index *index);
void index_destroy(struct reg_index *index);

/* Files a new entry, closed, with no uses. */
keel_status index_add(struct reg_index *index, keel_regcache *cache, uintptr_t start, uintptr_t end,
                      uint32_t access, struct entry **out);
void index_unfile(struct reg_index *index, struct entry *entry);
/* The entry is closed, unused and not filed. */
void index_recycle(struct reg_index *index, struct entry *entry);

/* An entry that serves the request: a registered one, if there is any. */
struct entry *index_find(struct reg_index *index, uintptr_t start, size_t size, uint32_t access);

void entry_open(struct entry *entry);
void entry_close(struct entry *entry);
/* Closes it only if it has no use; otherwise it stays as it was. */
bool entry_close_idle(struct entry *entry);
bool entry_in_use(const struct entry *entry);
/* If it is in use, flags one of its lanes with REG_NOTIFY. */
bool entry_await_put(struct entry *entry);
uint64_t entry_stamp(const struct entry *entry);

static inline keel_reg *entry_reg(const struct entry *entry, uint32_t lane)
{
    return entry->regs + (size_t)lane * SLAB_ENTRIES;
}

/* Remote rights and ordering must be exactly those asked for; local writes may be extra. */
static inline bool entry_serves(const struct entry *entry, uintptr_t start, size_t size,
                                uint32_t access)
{
    uintptr_t low = load_relaxed(&entry->start), length = load_relaxed(&entry->end) - low;
    uint32_t granted = load_relaxed(&entry->access);
    return range_within((void *)start, size, (void *)low, length) &&
           (access | (granted & KEEL_ACCESS_LOCAL_WRITE)) == granted;
}

static inline uintptr_t cell_of(uintptr_t address, uint32_t level)
{
    return address >> (CELL_SHIFT + LEVEL_SHIFT * level);
}

static inline _Atomic(struct entry *) *bucket_of(struct reg_table *table, uintptr_t cell,
                                                 uint32_t level)
{
    uint64_t hash = ((cell >> 1) + ((uint64_t)level << 52)) * UINT64_C(0x9e3779b97f4a7c15);
    return &table->buckets[(hash >> (64 - table->bits) & ~UINT64_C(1)) | (cell & 1)];
}

/* The lowest level whose cells hold `size` bytes, which is not 0. */
static inline uint32_t level_of(size_t size)
{
    uint32_t bits = 64 - (uint32_t)__builtin_clzll((size - 1) | ((1U << CELL_SHIFT) - 1));
    return MIN((bits - CELL_SHIFT + LEVEL_SHIFT - 1) / LEVEL_SHIFT, LEVELS - 1);
}

INLINE keel_reg *entry_try_use(struct entry *entry, uint32_t lane, uintptr_t start, size_t size,
                               uint32_t access)
{
    keel_reg *reg = entry_reg(entry, lane);
    uint64_t word = load_acquire(&reg->word);
    while (word & REG_OPEN && entry_serves(entry, start, size, access))
        if (likely(atomic_compare_exchange_weak_explicit(
                &reg->word, &word, word + REG_USE, memory_order_acq_rel, memory_order_acquire)))
            return reg;
    return NULL;
}

/* Takes a use of an entry that serves the request, with no lock. NULL proves nothing. */
INLINE keel_reg *index_try_use(struct reg_index *index, uint32_t lane, uintptr_t start, size_t size,
                               uint32_t access)
{
    struct reg_table *table = load_acquire(&index->table);
    uint32_t levels = load_relaxed(&index->levels) & ~0U << level_of(size);
    for (; levels; levels &= levels - 1) {
        uint32_t level = (uint32_t)__builtin_ctz(levels);
        uintptr_t cell = cell_of(start, level);
        struct entry *entry = load_acquire(bucket_of(table, cell, level));
        for (int steps = MAX_STEPS; entry && steps; steps--) {
            keel_reg *reg = entry_try_use(entry, lane, start, size, access);
            if (reg)
                return reg;
            entry = load_acquire(&entry->next[cell & 1]);
        }
    }
    return NULL;
}

#endif
