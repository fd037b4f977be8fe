/*
 * The caches of cache.h, under the device lock.
 *
 * Each GPU has an L2 of whole pages, keyed by the model's address of the memory so that aliases
 * meet. Lines are valid or not; bytes are dirty or not, and carry the mark of their last writer.
 * A full cache evicts, as hardware does, and what it evicts is no longer checked.
 */
#include "cache.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "buffer.h"
#include "config.h"
#include "guard.h"

#define LINE       GPU_L2_LINE_BYTES
#define MAX_PAGES  (GPU_L2_BYTES / PAGE_BYTES)
#define BUCKETS    4096U
#define WRITERS    256U /* kernels whose fences are remembered; older ones count as released */
#define UNRELEASED UINT64_MAX

/* A polling loop may see a stale line a few times before its own invalidation takes effect. */
#define STALE_POLLS 1000U

struct page {
    struct page *next; /* in its bucket, or among the spare pages */
    uint8_t *memory;
    uint64_t address;     /* on the GPU */
    unsigned position;    /* in the cache's array */
    uint32_t used_lines;  /* whose `dirty` and `writer` entries mean something */
    uint32_t valid_lines; /* whose clean bytes have been read from memory */
    uint32_t dirty_lines;
    unsigned stale_polls;
    bool can_guard;   /* the CPU sees the page at `address` */
    bool wants_guard; /* it has been written since it was last guarded */
    bool guarded;
    _Alignas(8) uint8_t data[PAGE_BYTES];
    bool dirty[PAGE_BYTES];
    uint32_t writer[PAGE_BYTES];
};

struct writer {
    uint32_t mark;
    uint32_t queue_id;
    uint64_t packet;
    bool running;
    uint64_t released_at;
};

struct cache {
    unsigned gpu_index;
    struct page *buckets[BUCKETS];
    struct page *pages[MAX_PAGES];
    unsigned page_count;
    struct page *spare;
    unsigned next_victim;

    uint64_t time; /* counts fences */
    uint64_t acquired_at;
    uint32_t last_mark;
    unsigned awaiting_release; /* writers that have ended since the last release */
    struct writer writers[WRITERS];
};

static struct caches {
    struct cache *of_gpu[VGPU_MAX_GPUS];
    unsigned count; /* 0 outside strict mode */
    bool wants_guard;
} caches;

void cache_reset(void)
{
    const struct config *config = config_get();
    caches = (struct caches){.count = config->strict ? config->gpus : 0};
    for (unsigned i = 0; i < caches.count; i++) {
        caches.of_gpu[i] = calloc(1, sizeof(struct cache));
        if (!caches.of_gpu[i])
            violation("strict mode has run out of host memory");
        caches.of_gpu[i]->gpu_index = i;
    }
    guard_reset();
}

/* Pages */

static struct page **link_to(struct cache *cache, const uint8_t *memory)
{
    struct page **link = &cache->buckets[(uint64_t)memory / PAGE_BYTES % BUCKETS];
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    return link;
}

static void unguard(struct page *page)
{
    if (page->guarded)
        guard_lower(page->address);
    page->guarded = false;
}

/* The model reaches host memory at the CPU's address, so it must lower every GPU's guard there. */
static uint8_t *open_memory(uint8_t *memory)
{
    for (unsigned i = 0; i < caches.count && guard_is_any_raised(); i++) {
        struct page *page = *link_to(caches.of_gpu[i], memory);
        if (page && page->guarded && page->address == (uint64_t)memory) {
            unguard(page);
            page->wants_guard = caches.wants_guard = true;
        }
    }
    return memory;
}

static void write_back(struct page *page)
{
    if (!page->dirty_lines)
        return;
    uint8_t *memory = open_memory(page->memory);
    for (size_t line = 0; line < PAGE_BYTES; line += LINE) {
        if (!(page->dirty_lines >> line / LINE & 1))
            continue;
        if (!memchr(page->dirty + line, false, LINE))
            memcpy(memory + line, page->data + line, LINE);
        else
            for (size_t i = line; i < line + LINE; i++)
                if (page->dirty[i])
                    memory[i] = page->data[i];
        memset(page->dirty + line, false, LINE);
    }
    page->dirty_lines = 0;
    page->wants_guard = false;
    unguard(page);
}

static void evict(struct cache *cache, struct page *page)
{
    write_back(page);
    *link_to(cache, page->memory) = page->next;
    struct page *last = cache->pages[--cache->page_count];
    last->position = page->position;
    cache->pages[page->position] = last;
    page->next = cache->spare;
    cache->spare = page;
}

static struct page *find_or_add(struct cache *cache, const struct mapping *mapping,
                                uint64_t address)
{
    uint8_t *memory = mapping_host(mapping, address);
    struct page *page = *link_to(cache, memory);
    if (page)
        return page;

    if (cache->page_count == MAX_PAGES)
        evict(cache, cache->pages[cache->next_victim++ % MAX_PAGES]);
    page = cache->spare;
    if (page)
        cache->spare = page->next;
    else if (!(page = malloc(sizeof(*page))))
        violation("strict mode has run out of host memory");

    memset(page, 0, offsetof(struct page, data));
    page->memory = memory;
    page->address = address;
    page->can_guard = buffer_shares_address(mapping);
    page->position = cache->page_count;
    cache->pages[cache->page_count++] = page;
    *link_to(cache, memory) = page;
    return page;
}

static uint32_t lines_of(size_t offset, size_t size)
{
    uint64_t up_to_last = (UINT64_C(2) << (offset + size - 1) / LINE) - 1;
    return (uint32_t)(up_to_last >> offset / LINE << offset / LINE);
}

static void use_lines(struct page *page, uint32_t lines)
{
    for (uint32_t fresh = lines & ~page->used_lines; fresh; fresh &= fresh - 1) {
        size_t line = (size_t)__builtin_ctz(fresh) * LINE;
        memset(page->dirty + line, false, LINE);
        memset(page->writer + line, 0, LINE * sizeof(page->writer[0]));
    }
    page->used_lines |= lines;
}

static void fill_lines(struct page *page, uint32_t lines)
{
    for (uint32_t missing = lines & ~page->valid_lines; missing; missing &= missing - 1) {
        size_t line = (size_t)__builtin_ctz(missing) * LINE;
        const uint8_t *memory = open_memory(page->memory);
        if (!(page->dirty_lines >> line / LINE & 1))
            memcpy(page->data + line, memory + line, LINE);
        else
            for (size_t i = line; i < line + LINE; i++)
                if (!page->dirty[i])
                    page->data[i] = memory[i];
    }
    page->valid_lines |= lines;
}

/* Fences */

static void write_back_all(struct cache *cache)
{
    for (unsigned i = 0; i < cache->page_count; i++)
        write_back(cache->pages[i]);
}

/* Dirty bytes survive: an acquire does not stand in for a release. */
static void invalidate_all(struct cache *cache)
{
    for (unsigned i = cache->page_count; i-- > 0;) {
        struct page *page = cache->pages[i];
        page->valid_lines = 0;
        page->stale_polls = 0;
        if (!page->dirty_lines)
            evict(cache, page);
    }
}

void cache_acquire(struct gpu *gpu, enum scope scope)
{
    struct cache *cache = caches.of_gpu[gpu->index];
    if (!cache || scope == SCOPE_NONE)
        return;
    cache->acquired_at = ++cache->time;
    if (scope >= SCOPE_SYSTEM)
        invalidate_all(cache);
}

static void release(struct cache *cache, enum scope scope)
{
    cache->time++;
    for (uint32_t age = 0; age < WRITERS && cache->awaiting_release; age++) {
        struct writer *writer = &cache->writers[(cache->last_mark - age) % WRITERS];
        if (!writer->running && writer->released_at == UNRELEASED) {
            writer->released_at = cache->time;
            cache->awaiting_release--;
        }
    }
    cache->awaiting_release = 0;
    if (scope >= SCOPE_SYSTEM)
        write_back_all(cache);
}

void cache_release(struct gpu *gpu, enum scope scope)
{
    struct cache *cache = caches.of_gpu[gpu->index];
    if (cache && scope != SCOPE_NONE)
        release(cache, scope);
}

void cache_evict(struct gpu *gpu, const uint8_t *host, uint64_t size)
{
    struct cache *cache = caches.of_gpu[gpu->index];
    for (unsigned i = cache ? cache->page_count : 0; i-- > 0;)
        if ((uint64_t)cache->pages[i]->memory - (uint64_t)host < size)
            evict(cache, cache->pages[i]);
}

/* Kernels */

static struct writer *writer_with_mark(struct cache *cache, uint32_t mark)
{
    struct writer *writer = &cache->writers[mark % WRITERS];
    return mark && writer->mark == mark ? writer : NULL;
}

void cache_user_begin(struct cache_user *user, struct gpu *gpu, uint32_t queue_id, uint64_t packet)
{
    struct cache *cache = caches.of_gpu[gpu->index];
    *user = (struct cache_user){
        .cache = cache,
        .queue_id = queue_id,
        .packet = packet,
        .acquired_at = cache ? cache->acquired_at : 0,
    };
}

void cache_user_end(struct cache_user *user)
{
    struct writer *writer = user->cache ? writer_with_mark(user->cache, user->writer) : NULL;
    if (writer) {
        writer->running = false;
        user->cache->awaiting_release++;
    }
}

/* Its later writes get a new mark. */
static void release_own_writes(struct cache_user *user)
{
    cache_user_end(user);
    user->writer = 0;
    release(user->cache, SCOPE_SYSTEM);
}

void cache_instruction(struct cache_user *user, enum shader_cache_op op)
{
    if (!user->cache)
        return;
    if (op == SHADER_L2_WRITE_BACK)
        release_own_writes(user);
    else if (op == SHADER_L2_INVALIDATE)
        invalidate_all(user->cache);
    else if (op == SHADER_L1_INVALIDATE || op == SHADER_SCALAR_INVALIDATE)
        user->synchronises = true;
}

static uint32_t mark_of(struct cache_user *user)
{
    struct cache *cache = user->cache;
    while (!user->writer) {
        user->writer = ++cache->last_mark;
        cache->writers[user->writer % WRITERS] = (struct writer){
            .mark = user->writer,
            .queue_id = user->queue_id,
            .packet = user->packet,
            .running = true,
            .released_at = UNRELEASED,
        };
    }
    return user->writer;
}

/* Checks */

static void check_released(const struct cache *cache, const struct page *page, size_t offset,
                           size_t size, const char *who, const char *verb)
{
    if (!page || !(page->dirty_lines & lines_of(offset, size)))
        return;
    for (size_t i = offset; i < offset + size; i++)
        if (page->dirty_lines >> i / LINE & 1 && page->dirty[i])
            violation("%s %s 0x%" PRIx64 ", which a kernel on GPU %u wrote with no release at "
                      "system scope since",
                      who, verb, page->address + i, cache->gpu_index);
}

static void check_other_kernels(const struct cache_user *user, const struct page *page,
                                size_t offset, size_t size)
{
    uint32_t checked = 0;
    for (size_t i = offset; i < offset + size; i++) {
        uint32_t mark = page->writer[i];
        if (mark == checked || mark == user->writer)
            continue;
        checked = mark;
        const struct writer *writer = writer_with_mark(user->cache, mark);
        if (!writer || writer->released_at < user->acquired_at ||
            (writer->queue_id == user->queue_id && writer->packet == user->packet))
            continue;
        const char *lack = writer->running ? "while both were running"
                           : writer->released_at == UNRELEASED
                               ? "with no release since"
                               : "with no acquire after its release";
        violation("the kernel of packet %" PRIu64 " on queue %u read 0x%" PRIx64
                  ", which that of packet %" PRIu64 " on queue %u wrote, %s",
                  user->packet, user->queue_id, page->address + i, writer->packet, writer->queue_id,
                  lack);
    }
}

/* Only lines that were valid before this access can be stale. */
static void check_fresh(const struct cache_user *user, struct page *page, size_t offset,
                        size_t size, bool polling)
{
    if (!(page->valid_lines & lines_of(offset, size)))
        return;
    const uint8_t *memory = open_memory(page->memory);
    if (memcmp(page->data + offset, memory + offset, size) == 0)
        return;
    for (size_t i = offset; i < offset + size; i++) {
        if (!(page->valid_lines >> i / LINE & 1) || page->dirty[i] || page->data[i] == memory[i])
            continue;
        if (polling && ++page->stale_polls < STALE_POLLS)
            return;
        violation("the kernel of packet %" PRIu64 " on queue %u read 0x%" PRIx64
                  " from its cache, though the CPU, a copy engine or a peer has changed it; it "
                  "needs an acquire at system scope, or fine-grained memory",
                  user->packet, user->queue_id, page->address + i);
    }
}

static void record_write(struct cache_user *user, struct page *page, size_t offset, size_t size)
{
    uint32_t mark = mark_of(user);
    memset(page->dirty + offset, true, size);
    for (size_t i = offset; i < offset + size; i++)
        page->writer[i] = mark;
    page->dirty_lines |= lines_of(offset, size);
    if (page->can_guard && !page->guarded)
        page->wants_guard = caches.wants_guard = true;
}

void *cache_access(struct cache_user *user, const struct mapping *mapping, uint64_t address,
                   uint64_t size, unsigned access)
{
    if (!user->cache || mapping->coherent)
        return cache_bypass(mapping, address, size, access & SHADER_WRITE, NULL);

    size_t offset = address % PAGE_BYTES;
    struct page *page = find_or_add(user->cache, mapping, address - offset);
    for (unsigned i = 0; i < caches.count; i++)
        if (caches.of_gpu[i] != user->cache)
            check_released(caches.of_gpu[i], *link_to(caches.of_gpu[i], page->memory), offset, size,
                           "a kernel on another GPU", access & SHADER_READ ? "read" : "wrote");

    use_lines(page, lines_of(offset, size));
    if (access & SHADER_READ) {
        bool misses_l1 = access & (SHADER_GLC | SHADER_ATOMIC);
        if (!misses_l1 && !user->synchronises)
            check_other_kernels(user, page, offset, size);
        check_fresh(user, page, offset, size, misses_l1 && !(access & SHADER_ATOMIC));
        fill_lines(page, lines_of(offset, size));
    }
    if (access & SHADER_WRITE)
        record_write(user, page, offset, size);
    return page->data + offset;
}

void *cache_bypass(const struct mapping *mapping, uint64_t address, uint64_t size, bool write,
                   const char *who)
{
    uint8_t *host = mapping_host(mapping, address);
    bool checked = who && !mapping->coherent;
    if (!caches.count || (!checked && !guard_is_any_raised()))
        return host;

    for (uint64_t done = 0, part; done < size; done += part) {
        size_t offset = (address + done) % PAGE_BYTES;
        part = min_u64(size - done, PAGE_BYTES - offset);
        uint8_t *memory = open_memory(host + done - offset);
        for (unsigned i = 0; checked && i < caches.count; i++)
            check_released(caches.of_gpu[i], *link_to(caches.of_gpu[i], memory), offset, part, who,
                           write ? "wrote" : "read");
    }
    return host;
}

/* The CPU */

/* An access to other bytes of the page is innocent, and leaves it open until the next write. */
static void judge_cpu_access(uint64_t address)
{
    for (unsigned i = 0; i < caches.count; i++) {
        struct cache *cache = caches.of_gpu[i];
        for (unsigned j = 0; j < cache->page_count; j++) {
            struct page *page = cache->pages[j];
            if (page->guarded && address - page->address < PAGE_BYTES) {
                check_released(cache, page, address - page->address, 1, "the CPU", "used");
                unguard(page);
            }
        }
    }
}

void cache_guard_unreleased(void)
{
    if (!caches.wants_guard && !guard_is_any_raised())
        return;
    guard_claim_faults(judge_cpu_access);
    for (unsigned i = 0; caches.wants_guard && i < caches.count; i++) {
        struct cache *cache = caches.of_gpu[i];
        for (unsigned j = 0; j < cache->page_count; j++) {
            struct page *page = cache->pages[j];
            if (page->wants_guard)
                page->guarded = guard_raise(page->address);
            page->wants_guard = false;
        }
    }
    caches.wants_guard = false;
}
