/* A peer: the Vulkan Memory Allocator's virtual block, with a mutex and a lookup by address. */
#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS  0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 0
#include <vk_mem_alloc.h>

#include <cstdint>
#include <mutex>
#include <new>
#include <vector>

#include "pool_peer.h"

namespace
{

constexpr uintptr_t base_address = uintptr_t{1} << 40;

/* Open addressing, since std::unordered_map would charge VMA a heap allocation per block. */
struct table {
    struct slot {
        uintptr_t address;
        VmaVirtualAllocation handle;
    };
    std::vector<slot> slots = std::vector<slot>(4096);
    size_t count = 0;

    size_t home(uintptr_t address) const
    {
        return address * UINT64_C(0x9e3779b97f4a7c15) >> 36 & (slots.size() - 1);
    }

    size_t find(uintptr_t address) const
    {
        size_t i = home(address);
        while (slots[i].address && slots[i].address != address)
            i = (i + 1) & (slots.size() - 1);
        return i;
    }

    void insert(slot entry)
    {
        if (++count > slots.size() / 3) {
            std::vector<slot> old(2 * slots.size());
            old.swap(slots);
            for (const slot &other : old)
                slots[find(other.address)] = other;
        }
        slots[find(entry.address)] = entry;
    }

    VmaVirtualAllocation remove(uintptr_t address)
    {
        size_t gap = find(address), mask = slots.size() - 1;
        VmaVirtualAllocation handle = slots[gap].handle;
        for (size_t i = (gap + 1) & mask; handle && slots[i].address; i = (i + 1) & mask) {
            if (((i - home(slots[i].address)) & mask) >= ((i - gap) & mask)) {
                slots[gap] = slots[i];
                gap = i;
            }
        }
        slots[gap] = {};
        count -= handle != VK_NULL_HANDLE;
        return handle;
    }
};

struct peer {
    std::mutex mutex;
    VmaVirtualBlock block = VK_NULL_HANDLE;
    table live;
};

void *create()
{
    VmaVirtualBlockCreateInfo info = {};
    info.size = VkDeviceSize{1} << 40;
    auto *self = new (std::nothrow) peer;
    if (self && vmaCreateVirtualBlock(&info, &self->block) == VK_SUCCESS)
        return self;
    delete self;
    return nullptr;
}

void destroy(void *opaque)
{
    auto *self = static_cast<peer *>(opaque);
    vmaClearVirtualBlock(self->block);
    vmaDestroyVirtualBlock(self->block);
    delete self;
}

/* Rounding the size keeps every offset aligned, and spares VMA its slower aligned search. */
int allocate(void *opaque, size_t size, void **out)
{
    auto *self = static_cast<peer *>(opaque);
    VmaVirtualAllocationCreateInfo info = {};
    info.size = (size + POOL_ALIGNMENT - 1) / POOL_ALIGNMENT * POOL_ALIGNMENT;
    VmaVirtualAllocation handle;
    VkDeviceSize offset;
    std::lock_guard<std::mutex> guard(self->mutex);
    if (vmaVirtualAllocate(self->block, &info, &handle, &offset) != VK_SUCCESS)
        return 1;
    self->live.insert({base_address + offset, handle});
    *out = reinterpret_cast<void *>(base_address + offset);
    return 0;
}

int release(void *opaque, void *ptr)
{
    auto *self = static_cast<peer *>(opaque);
    std::lock_guard<std::mutex> guard(self->mutex);
    VmaVirtualAllocation handle = self->live.remove(reinterpret_cast<uintptr_t>(ptr));
    vmaVirtualFree(self->block, handle);
    return handle == VK_NULL_HANDLE;
}

} // namespace

const allocator keel_bench_allocator = {"VMA", create, destroy, allocate, release};
