/* Copies and fills, and what each agent sees of another's writes. */
#include "support.h"

#define PAGEABLE KEEL_MEM_UNKNOWN
#define MARGIN   64

static void *allocate(keel_mem_kind kind, size_t size)
{
    if (kind != PAGEABLE)
        return test_alloc(kind, size);
    void *block = malloc(size);
    assert_non_null(block);
    test_defer(free, block);
    return block;
}

/* Bytes that repeat with no short period, so that a misplaced piece shows. */
static void scramble(uint8_t *bytes, size_t size, uint32_t seed)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(((uint32_t)i + seed) * 2654435761u >> 24);
}

struct buffers {
    uint8_t *src, *dst;
    uint8_t *sent, *received; /* pinned */
};

static struct buffers buffers_for(keel_mem_kind from, keel_mem_kind to, size_t size)
{
    size += 3 * MARGIN;
    return (struct buffers){allocate(from, size), allocate(to, size),
                            test_alloc(KEEL_MEM_HOST, size), test_alloc(KEEL_MEM_HOST, size)};
}

/* Four dependent copies with no wait between them. Bytes around the target must survive. */
static void check_copy(const struct buffers *b, size_t src_offset, size_t dst_offset, size_t size)
{
    static uint32_t seed;
    keel_stream *stream = test_stream();
    size_t before = MARGIN + dst_offset, whole = before + size + MARGIN;
    scramble(b->sent, size, seed += 1000003);
    memset(b->received, 0xee, whole);
    assert_ok(keel_stream_copy(stream, b->dst, b->received, whole));
    assert_ok(keel_stream_copy(stream, b->src + src_offset, b->sent, size));
    assert_ok(keel_stream_copy(stream, b->dst + before, b->src + src_offset, size));
    test_download(b->received, b->dst, whole);
    assert_bytes(b->received, 0xee, before);
    assert_true(memcmp(b->received + before, b->sent, size) == 0);
    assert_bytes(b->received + before + size, 0xee, MARGIN);
}

TEST(copies_go_between_all_kinds_and_pageable_memory)
{
    for (keel_mem_kind from = PAGEABLE; from <= KEEL_MEM_KERNARG; from++) {
        for (keel_mem_kind to = PAGEABLE; to <= KEEL_MEM_KERNARG; to++) {
            if ((from != PAGEABLE && !test_has_kind(from)) ||
                (to != PAGEABLE && !test_has_kind(to)))
                continue;
            struct buffers buffers = buffers_for(from, to, 300 * KIB);
            check_copy(&buffers, 0, 0, 100);
            check_copy(&buffers, 16, 32, 300 * KIB);
        }
    }
}

TEST(copies_take_any_size_and_alignment)
{
    const size_t sizes[] = {1, 2, 3, 4, 7, 8, 15, 16, 17, 63, 255, 1025, 4096, 16385, 65537};
    const size_t offsets[][2] = {{0, 0}, {1, 1}, {3, 0}, {0, 5}, {4, 8}, {15, 2}};
    struct buffers buffers = buffers_for(KEEL_MEM_COARSE, KEEL_MEM_COARSE, 65537);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (size_t j = 0; j < COUNT_OF(offsets); j++)
            check_copy(&buffers, offsets[j][0], offsets[j][1], sizes[i]);
}

TEST(large_copies_arrive_whole)
{
    struct buffers buffers = buffers_for(KEEL_MEM_COARSE, KEEL_MEM_COARSE, 5 * MIB + 3);
    check_copy(&buffers, 0, 0, 5 * MIB + 3);
}

TEST(pageable_copies_larger_than_any_staging_buffer_arrive_whole)
{
    const size_t size = 19 * MIB + 5;
    uint8_t *sent = allocate(PAGEABLE, size + 1), *received = allocate(PAGEABLE, size + 3);
    void *block = test_alloc(KEEL_MEM_COARSE, size);
    scramble(sent + 1, size, 1);
    assert_ok(keel_stream_copy(test_stream(), block, sent + 1, size));
    assert_ok(keel_stream_copy(test_stream(), received + 3, block, size));
    assert_true(memcmp(received + 3, sent + 1, size) == 0);
}

TEST(a_pageable_buffer_is_finished_with_when_the_copy_returns)
{
    uint32_t *block = test_alloc(KEEL_MEM_COARSE, 64 * 4), words[64], count = 64;
    for (uint32_t round = 1; round <= 20; round++) {
        memset(words, (int)round, sizeof words);
        assert_ok(keel_stream_copy(test_stream(), block, words, sizeof words));
        memset(words, 0xff, sizeof words);
        uint32_t addend = 0x01010101;
        assert_ok(LAUNCH(test_stream(), test_kernel("add_words"), 1, 64, &block, &block, &count,
                         &addend));
        assert_ok(keel_stream_copy(test_stream(), words, block, sizeof words));
        assert_bytes(words, round + 1, sizeof words);
    }
}

TEST(a_pinned_copy_returns_at_once_and_reads_when_it_runs)
{
    const size_t sizes[] = {64, 2 * MIB};
    uint8_t *first = test_alloc(KEEL_MEM_HOST, 2 * MIB),
            *second = test_alloc(KEEL_MEM_HOST, 2 * MIB);
    uint8_t *third = test_alloc(KEEL_MEM_HOST, 2 * MIB),
            *block = test_alloc(KEEL_MEM_COARSE, 2 * MIB);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        memset(first, 0, sizes[i]);
        struct hold *hold = hold_stream(test_stream());
        assert_ok(keel_stream_copy(test_stream(), second, first, sizes[i]));
        assert_ok(keel_stream_copy(test_stream(), block, second, sizes[i]));
        assert_ok(keel_stream_copy(test_stream(), third, block, sizes[i]));
        memset(first, 0x70 + i, sizes[i]);
        hold_release(hold);
        test_sync(test_stream());
        assert_bytes(third, 0x70 + i, sizes[i]);
    }
}

TEST(an_empty_copy_or_fill_does_nothing_and_completes)
{
    uint8_t *bytes = memset(test_alloc(KEEL_MEM_HOST, 2), 1, 2);
    assert_ok(keel_stream_copy(test_stream(), bytes, test_alloc(KEEL_MEM_COARSE, 1), 0));
    assert_ok(keel_stream_fill(test_stream(), bytes, 0, "x", 1));
    test_sync(test_stream());
    assert_bytes(bytes, 1, 2);
}

TEST(copies_outnumber_the_streams_depth)
{
    keel_stream *stream = test_stream_with(8, 0);
    const size_t size = 256 * KIB;
    uint8_t *host = test_alloc(KEEL_MEM_HOST, size + 100),
            *block = test_alloc(KEEL_MEM_COARSE, size);
    memset(host, 0, size + 100);
    host[0] = 77;
    for (int i = 0; i < 100; i++) { /* each round moves the mark on by a byte */
        assert_ok(keel_stream_copy(stream, block, host, size));
        assert_ok(keel_stream_copy(stream, host + 1, block, size));
    }
    test_sync(stream);
    assert_bytes(host, 77, 101);
    assert_int_equal(host[101], 0);
}

/* ---- Fills ---- */

static void check_fill(uint8_t *block, uint8_t *seen, size_t offset, size_t size, size_t width)
{
    uint8_t pattern[8], kept[8];
    size_t before = MARGIN + offset, whole = before + size + MARGIN;
    scramble(pattern, width, (uint32_t)(size + offset));
    memcpy(kept, pattern, width);
    memset(seen, 0xee, whole);
    assert_ok(keel_stream_copy(test_stream(), block, seen, whole));
    assert_ok(keel_stream_fill(test_stream(), block + before, size, pattern, width));
    explicit_bzero(pattern, sizeof pattern);
    test_download(seen, block, whole);
    assert_bytes(seen, 0xee, before);
    assert_memory_equal(seen + before, kept, width);
    assert_true(memcmp(seen + before, seen + before + width, size - width) == 0);
    assert_bytes(seen + before + size, 0xee, MARGIN);
}

TEST(fills_take_every_pattern_size_and_alignment)
{
    const size_t counts[] = {1, 2, 3, 17, 1001, 20001};
    uint8_t *block = test_alloc(KEEL_MEM_COARSE, MIB), *seen = test_alloc(KEEL_MEM_HOST, MIB);
    for (size_t width = 1; width <= 8; width *= 2)
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            for (size_t offset = 0; offset <= 3 * width; offset += width)
                check_fill(block, seen, offset, counts[i] * width, width);
}

TEST(fills_work_in_every_kind)
{
    uint8_t *seen = test_alloc(KEEL_MEM_HOST, 8 * KIB);
    for (keel_mem_kind kind = KEEL_MEM_COARSE; kind <= KEEL_MEM_KERNARG; kind++)
        for (size_t width = 1; width <= 8 && test_has_kind(kind); width *= 2)
            check_fill(test_alloc(kind, 8 * KIB), seen, width, 501 * width, width);
}

TEST(a_large_fill_is_whole)
{
    uint8_t *block = test_alloc(KEEL_MEM_COARSE, 4 * MIB),
            *seen = test_alloc(KEEL_MEM_HOST, 4 * MIB);
    check_fill(block, seen, 8, 3 * MIB + 8, 8);
}

TEST(queued_fills_keep_their_own_patterns)
{
    enum {
        COUNT = 600
    };
    uint64_t *words = test_alloc(KEEL_MEM_HOST, 8 * COUNT);
    keel_stream *stream = test_stream_with(128, 0);
    for (uint64_t i = 0; i < COUNT; i++) {
        uint64_t pattern = i << 32 | (i + 1);
        assert_ok(keel_stream_fill(stream, &words[i], 8, &pattern, 8));
    }
    test_sync(stream);
    for (uint64_t i = 0; i < COUNT; i++)
        assert_int_equal(words[i], i << 32 | (i + 1));
}

/* ---- Visibility. HOST memory is coarse-grained, so only fences keep these right. ---- */

TEST(a_second_kernel_sees_what_the_cpu_rewrote)
{
    uint32_t *in = test_alloc(KEEL_MEM_HOST, 4), *out = test_alloc(KEEL_MEM_HOST, 4);
    uint32_t count = 1, addend = 0;
    for (uint32_t value = 1; value <= 20; value++) {
        *in = value;
        assert_ok(
            LAUNCH(test_stream(), test_kernel("add_words"), 1, 1, &out, &in, &count, &addend));
        test_sync(test_stream());
        assert_int_equal(*out, value);
    }
}

TEST(kernels_and_copy_engines_see_each_others_results)
{
    const size_t size = 2 * MIB; /* large enough for a copy engine; kernels use the first words */
    uint32_t *block = test_alloc(KEEL_MEM_COARSE, size), *host = test_alloc(KEEL_MEM_HOST, size);
    uint32_t count = 256, addend = 1;
    keel_kernel *add = test_kernel("add_words");
    memset(host, 0, size);
    for (int round = 0; round < 5; round++) {
        assert_ok(keel_stream_copy(test_stream(), block, host, size));
        assert_ok(LAUNCH(test_stream(), add, 4, 64, &block, &block, &count, &addend));
        assert_ok(keel_stream_copy(test_stream(), host, block, size));
        assert_ok(LAUNCH(test_stream(), add, 4, 64, &host, &host, &count, &addend));
    }
    test_sync(test_stream());
    for (uint32_t i = 0; i < count; i++)
        assert_int_equal(host[i], 10);
}

TEST(a_kernel_with_device_inputs_sees_the_kernel_and_the_copy_before_it)
{
    const size_t size = 2 * MIB;
    uint32_t *block = test_alloc(KEEL_MEM_COARSE, size), *host = test_alloc(KEEL_MEM_HOST, size);
    keel_launch launch = {.grid = {1}, .block = {1}, .flags = KEEL_LAUNCH_DEVICE_INPUTS};
    keel_kernel *mix = test_kernel("mix");
    for (uint32_t i = 1; i <= 5; i++) {
        *host = i;
        assert_ok(keel_stream_copy(test_stream(), block, host, size));
        assert_ok(keel_stream_launch(test_stream(), mix, &launch, ARGS(&block, &i)));
        assert_ok(keel_stream_launch(test_stream(), mix, &launch, ARGS(&block, &i)));
        test_download(host, block, 4);
        assert_int_equal(*host, (i * 31 + i) * 31 + i);
    }
}
