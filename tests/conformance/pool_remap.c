/* Pools that move idle pages to where they are needed. */
#include "pools.h"

#define PAGES 8

struct checkered {
    keel_pool *pool;
    size_t page;
    char *blocks[PAGES];
};

/* With the least growth, the first allocation takes one page. */
static size_t page_size(void)
{
    require_caps(KEEL_CAP_REMAP);
    keel_pool *pool = new_pool((keel_pool_opts){.flags = KEEL_POOL_REMAP, .growth_size = 1});
    take(pool, 1);
    size_t size = stats_of(pool).reserved_bytes;
    assert_ok(keel_pool_destroy(pool));
    return size;
}

static void stamp(char *ptr, size_t size, uint32_t value)
{
    test_upload(ptr, &value, sizeof(value));
    test_upload(ptr + size - sizeof(value), &value, sizeof(value));
}

static void assert_stamp(const char *ptr, size_t size, uint32_t value)
{
    uint32_t ends[2];
    test_download(&ends[0], ptr, sizeof(value));
    test_download(&ends[1], ptr + size - sizeof(value), sizeof(value));
    assert_int_equal(ends[0], value);
    assert_int_equal(ends[1], value);
}

/* Live and idle pages by turns, under a cap of `cap` pages, or none. */
static struct checkered make_checkered(uint32_t flags, size_t cap)
{
    struct checkered c = {.page = page_size()};
    c.pool = new_pool((keel_pool_opts){
        .flags = KEEL_POOL_REMAP | flags, .growth_size = 1, .max_size = cap * c.page});
    for (int i = 0; i < PAGES; i++)
        stamp(c.blocks[i] = take(c.pool, c.page), c.page, i);
    for (int i = 0; i < PAGES; i += 2)
        assert_ok(keel_pool_free(c.pool, c.blocks[i]));
    return c;
}

static void assert_live_data_stayed(const struct checkered *c)
{
    for (int i = 1; i < PAGES; i += 2)
        assert_stamp(c->blocks[i], c->page, i);
}

TEST(creation_says_where_the_driver_cannot_remap)
{
    keel_pool_opts opts = {.struct_size = sizeof(opts), .flags = KEEL_POOL_REMAP};
    keel_pool *pool;
    keel_status status = keel_pool_create(test_device(), &opts, &pool);
    if (status != KEEL_OK)
        assert_message("KEEL_POOL_REMAP");
    assert_status(status, test_has_caps(KEEL_CAP_REMAP) ? KEEL_OK : KEEL_ERR_UNSUPPORTED);
}

TEST(scattered_pages_serve_one_request)
{
    struct checkered c = make_checkered(0, PAGES);
    keel_pool_stats before = stats_of(c.pool);
    void *ptr;
    assert_no_memory(keel_pool_alloc(c.pool, PAGES / 2 * c.page + 1, &ptr));
    assert_unchanged(c.pool, before);

    char *large = take(c.pool, PAGES / 2 * c.page);
    for (int i = 0; i < PAGES / 2; i++)
        stamp(large + i * c.page, c.page, 100 + i);
    for (int i = 0; i < PAGES / 2; i++)
        assert_stamp(large + i * c.page, c.page, 100 + i);
    assert_live_data_stayed(&c);
    assert_int_equal(stats_of(c.pool).peak_reserved_bytes, PAGES * c.page);
    assert_int_equal(stats_of(c.pool).remapped_bytes, PAGES / 2 * c.page);
}

TEST(pages_move_before_the_pool_grows_unless_it_keeps_them)
{
    struct checkered moving = make_checkered(0, 0);
    take(moving.pool, 6 * moving.page);
    assert_int_equal(stats_of(moving.pool).reserved_bytes, (PAGES + 2) * moving.page);

    struct checkered keeping = make_checkered(KEEL_POOL_KEEP, PAGES + 2);
    take(keeping.pool, 2 * keeping.page);
    assert_int_equal(stats_of(keeping.pool).remapped_bytes, 0);
    take(keeping.pool, 3 * keeping.page);
    assert_int_equal(stats_of(keeping.pool).remapped_bytes, 3 * keeping.page);
}

TEST(a_block_continues_where_the_last_one_ended)
{
    size_t page = page_size();
    keel_pool *pool = new_pool((keel_pool_opts){.flags = KEEL_POOL_REMAP, .growth_size = 1});
    char *first = take(pool, page + page / 2);
    assert_ptr_equal(take(pool, page + page / 2), first + page + page / 2);
    assert_int_equal(stats_of(pool).reserved_bytes, 3 * page);
    stamp(first + page, 2 * page, 7);
    assert_stamp(first + page, 2 * page, 7);
}

TEST(growth_and_trim_go_by_pages)
{
    size_t page = page_size();
    keel_pool *pool = new_pool(
        (keel_pool_opts){.flags = KEEL_POOL_REMAP, .initial_size = page, .growth_size = 4 * page});
    assert_int_equal(stats_of(pool).reserved_bytes, page);
    char *block = take(pool, page + 256);
    assert_int_equal(stats_of(pool).reserved_bytes, 5 * page);
    stamp(block, page + 256, 9);
    assert_ok(keel_pool_trim(pool, 3 * page + 1));
    assert_int_equal(stats_of(pool).reserved_bytes, 4 * page);
    assert_ok(keel_pool_trim(pool, 0));
    assert_int_equal(stats_of(pool).reserved_bytes, 2 * page);
    assert_stamp(block, page + 256, 9);
}

/* Pages that lie far apart leave no gap for a large block, however few they are. */
TEST(a_request_succeeds_when_live_blocks_have_cut_up_the_addresses)
{
    size_t page = page_size();
    keel_pool *pool = new_pool(
        (keel_pool_opts){.flags = KEEL_POOL_REMAP, .growth_size = 1, .max_size = 32 * page});
    void *small[16];
    for (size_t i = 0; i < COUNT_OF(small); i++) {
        assert_ok(keel_pool_alloc_aligned(pool, page, 8 * page, &small[i]));
        stamp(small[i], page, i);
    }
    char *large = take(pool, 16 * page);
    stamp(large, 16 * page, 99);
    for (size_t i = 0; i < COUNT_OF(small); i++)
        assert_stamp(small[i], page, i);
    assert_stamp(large, 16 * page, 99);
}

TEST(a_pending_page_does_not_move)
{
    struct checkered c = make_checkered(0, PAGES);
    keel_stream *stream = test_new_stream();
    struct hold *hold = hold_stream(stream);
    assert_ok(keel_pool_free_async(c.pool, c.blocks[1], stream));
    void *ptr;
    assert_no_memory(keel_pool_alloc(c.pool, (PAGES / 2 + 1) * c.page, &ptr));
    assert_int_equal(stats_of(c.pool).remapped_bytes, 0);
    hold_release(hold);
    test_sync(stream);
    take(c.pool, (PAGES / 2 + 1) * c.page);
}

TEST(a_pinned_page_does_not_move)
{
    require_caps(KEEL_CAP_PEERMEM);
    struct checkered c = make_checkered(KEEL_POOL_SHAREABLE, PAGES);
    keel_pin *pin;
    assert_ok(keel_pin_create(test_device(), c.blocks[3], KIB, KEEL_ROUTE_AUTO, &pin));
    assert_ok(keel_pool_free(c.pool, c.blocks[3]));
    assert_ok(keel_pool_trim(c.pool, 0));
    assert_int_equal(stats_of(c.pool).reserved_bytes, PAGES / 2 * c.page);
    assert_stamp(c.blocks[3], c.page, 3);
    void *ptr;
    assert_no_memory(keel_pool_alloc(c.pool, (PAGES / 2 + 1) * c.page, &ptr));
    assert_ok(keel_pin_destroy(pin));
    take(c.pool, (PAGES / 2 + 1) * c.page);
}
