/* Kernel arguments and the arena that holds them, with no GPU. */
#include "hsa_internals.h"

TEST(hidden_arguments_are_zeroed_then_filled_and_end_with_the_block)
{
    const struct kernel_arg layout[] = {{0, 8}, {8, 4}, {12, 3}};
    struct rocr_kernel kernel = {
        .base = {.args = layout, .arg_count = 3, .args_size = 15, .kernarg_size = 16 + 256},
        .hidden_offset = 16,
        .hidden = HIDDEN_GRID | HIDDEN_DYNAMIC_SHARED | HIDDEN_APERTURES | HIDDEN_QUEUE};
    amd_queue_t queue = {.group_segment_aperture_base_hi = 11,
                         .private_segment_aperture_base_hi = 12};
    struct shape shape = {.grid = {7, 8, 1}, .block = {4, 5, 1}, .shared_bytes = 99};
    _Alignas(16) char block[512];
    memset(block, 0xA5, sizeof block);
    kernargs_write(block, &kernel.base, &shape, (void *[]){"abcdefgh", "ijkl", "mno"},
                   &queue.hsa_queue);

    uint32_t wanted[64] = {7, 8, 1, 4 | 5 << 16, 1};
    uintptr_t address = (uintptr_t)&queue;
    wanted[64 / 4] = 2;
    wanted[120 / 4] = 99;
    wanted[192 / 4] = 12;
    wanted[196 / 4] = 11;
    memcpy(&wanted[200 / 4], &address, sizeof address);
    assert_memory_equal(block, "abcdefghijklmno", 15);
    assert_memory_equal(block + 16, wanted, 256);
    assert_bytes(block + 272, 0xA5, sizeof block - 272);
}

TEST(the_arena_never_hands_out_bytes_that_are_in_use)
{
    enum {
        CAPACITY = 4096,
        LARGEST = 1500
    };
    struct arena arena = {.capacity = CAPACITY};
    struct {
        size_t at, size;
    } line[CAPACITY];
    uint8_t used[CAPACITY] = {0};
    uint32_t oldest = 0, next = 0;
    uint64_t random = 1;
    for (int turn = 0; turn < 100000; turn++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        size_t size = 1 + (random >> 33) % (turn % 3 ? 128 : LARGEST), at;
        size_t alignment = (size_t)64 << (random >> 62);
        if (arena_find(&arena, size, alignment, &at)) {
            assert_true(at % alignment == 0 && at + size <= CAPACITY);
            assert_null(memchr(used + at, 1, size));
            memset(used + at, 1, size);
            line[next % CAPACITY].at = at;
            line[next++ % CAPACITY].size = size;
            arena.head = at + size;
            assert_int_not_equal(arena.head, arena.tail);
        } else {
            assert_int_not_equal(oldest, next); /* an empty arena has room */
            at = line[oldest % CAPACITY].at;
            size = line[oldest++ % CAPACITY].size;
            memset(used + at, 0, size);
            arena.tail = at + size;
        }
    }
}
