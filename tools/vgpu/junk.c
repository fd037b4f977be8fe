/* Fills new and freed memory with junk, under the device lock. */
#include "junk.h"

#include "config.h"
#include "util.h"

#define BUFFER_LIMIT (UINT64_C(4) << 20)
#define TOTAL_LIMIT  (UINT64_C(256) << 20)

static uint64_t live_bytes;
static struct dice dice;

void junk_reset(void)
{
    live_bytes = 0;
    dice = dice_for('J');
}

/* No byte is zero, and no word is a canonical address or a small count. */
static void fill(uint64_t *words, uint64_t size)
{
    uint64_t pattern = dice_roll(&dice, UINT64_MAX) | UINT64_C(0x8181818181818181);
    pattern &= ~UINT64_C(0x4040404040404040);
    for (uint64_t i = 0; i < size / sizeof(*words); i++)
        words[i] = pattern;
}

uint64_t junk_new_memory(void *memory, uint64_t size)
{
    if (!config_get()->strict)
        return 0;
    size = min_u64(size, live_bytes < TOTAL_LIMIT ? BUFFER_LIMIT : PAGE_BYTES);
    fill(memory, size);
    live_bytes += size;
    return size;
}

void junk_freed_memory(void *memory, uint64_t junk_bytes)
{
    if (memory && junk_bytes)
        fill(memory, junk_bytes);
    live_bytes -= junk_bytes;
}
