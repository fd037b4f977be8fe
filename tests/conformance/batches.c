/* Batches: recording, editing, submitting, and their lifetimes. */
#include "support.h"

static keel_batch *new_batch(void)
{
    keel_batch *batch;
    assert_ok(keel_batch_create(test_device(), 0, &batch));
    return batch;
}

/* A sealed batch that mixes 0, 1, ... steps - 1 into the word. */
static keel_batch *mixing_batch(uint32_t *word, uint32_t steps)
{
    keel_batch *batch = new_batch();
    keel_kernel *mix = test_kernel("mix");
    for (uint32_t i = 0; i < steps; i++) {
        uint32_t step;
        assert_ok(keel_batch_launch(batch, mix, SHAPE(1, 1), ARGS(&word, &i), &step));
        assert_int_equal(step, i);
    }
    assert_ok(keel_batch_seal(batch));
    return batch;
}

static uint32_t mixed(uint32_t steps, uint32_t submissions)
{
    uint32_t word = 0;
    for (uint32_t i = 0; i < steps * submissions; i++)
        word = word * 31 + i % steps;
    return word;
}

TEST(a_batch_runs_only_when_submitted_and_each_time_in_order)
{
    uint32_t *word = test_zeroed_words(1);
    keel_batch *batch = mixing_batch(word, 10);
    assert_ok(keel_device_sync(test_device(), PATIENCE));
    assert_int_equal(*word, 0);
    for (int i = 0; i < 30; i++)
        assert_ok(keel_stream_submit(test_stream(), batch));
    test_sync(test_stream());
    assert_int_equal(*word, mixed(10, 30));
}

TEST(an_empty_batch_does_nothing)
{
    assert_ok(keel_stream_submit(test_stream(), mixing_batch(NULL, 0)));
    test_sync(test_stream());
}

TEST(a_copy_to_the_host_sees_a_batchs_results)
{
    uint32_t *block = test_alloc(KEEL_MEM_COARSE, 2 * MIB), *host = test_zeroed_words(2 * MIB / 4);
    keel_batch *batch = mixing_batch(block, 5);
    test_upload(block, host, 2 * MIB);
    for (uint32_t round = 1; round <= 4; round++) {
        assert_ok(keel_stream_submit(test_stream(), batch));
        test_download(host, block, round % 2 ? 2 * MIB : 4);
        assert_int_equal(*host, mixed(5, round));
    }
}

TEST(each_submission_sees_what_the_cpu_wrote_before_it)
{
    uint32_t *in = test_zeroed_words(1), *out = test_zeroed_words(1), count = 1, addend = 1;
    keel_batch *batch = new_batch();
    assert_ok(keel_batch_launch(batch, test_kernel("nothing"), SHAPE(1, 1), NULL, 0, NULL));
    assert_ok(keel_batch_launch(batch, test_kernel("add_words"), SHAPE(1, 1),
                                ARGS(&out, &in, &count, &addend), NULL));
    assert_ok(keel_batch_seal(batch));
    for (uint32_t i = 0; i < 10; i++) {
        *in = 100 * i;
        assert_ok(keel_stream_submit(test_stream(), batch));
        test_sync(test_stream());
        assert_int_equal(*out, 100 * i + 1);
    }
}

TEST(launches_copies_and_fills_mix_in_one_batch)
{
    enum {
        COUNT = 100000
    };
    uint32_t *a = test_alloc(KEEL_MEM_COARSE, 4 * COUNT),
             *b = test_alloc(KEEL_MEM_COARSE, 4 * COUNT);
    uint32_t *in = test_zeroed_words(COUNT), *out = test_zeroed_words(COUNT),
             *echo = test_zeroed_words(COUNT);
    uint32_t count = 128, addend = 5;
    uint64_t pattern = UINT64_C(2) << 32 | 1;
    keel_batch *batch = new_batch();
    assert_ok(keel_batch_copy(batch, a, in, 4 * COUNT, NULL));
    assert_ok(keel_batch_fill(batch, a + 64, 64 * 4, &pattern, 8, NULL));
    assert_ok(keel_batch_copy(batch, b, a, 4 * COUNT, NULL));
    assert_ok(keel_batch_copy(batch, b, a, 0, NULL));
    assert_ok(keel_batch_launch(batch, test_kernel("add_words"), SHAPE(2, 64),
                                ARGS(&b, &b, &count, &addend), NULL));
    assert_ok(keel_batch_copy(batch, out, b, 4 * COUNT, NULL));
    assert_ok(keel_batch_copy(batch, echo, out, 4 * COUNT, NULL));
    assert_ok(keel_batch_seal(batch));
    pattern = 0;

    for (uint32_t round = 1; round <= 2; round++) {
        for (uint32_t i = 0; i < COUNT; i++)
            in[i] = round * i;
        assert_ok(keel_stream_submit(test_stream(), batch));
        test_sync(test_stream());
        for (uint32_t i = 0; i < COUNT; i++)
            assert_int_equal(echo[i], i < 64 ? in[i] + 5 : i < 128 ? 6 + i % 2 : in[i]);
    }
}

TEST(an_edit_leaves_queued_submissions_alone)
{
    enum {
        COUNT = 200
    };
    uint32_t *words = test_zeroed_words(COUNT), zero = 0;
    keel_batch *batch = new_batch();
    assert_ok(
        keel_batch_launch(batch, test_kernel("store"), SHAPE(1, 1), ARGS(&words, &zero), NULL));
    assert_ok(keel_batch_seal(batch));
    struct hold *hold = hold_stream(test_stream());
    for (uint32_t i = 0; i < COUNT; i++) {
        uint32_t *word = &words[i], value = 1000 + i;
        assert_ok(keel_batch_set_arg(batch, 0, 0, &word, sizeof word));
        assert_ok(keel_batch_set_arg(batch, 0, 1, &value, sizeof value));
        assert_ok(keel_stream_submit(test_stream(), batch));
    }
    assert_ok(keel_batch_set_arg(batch, 0, 1, &zero, sizeof zero));
    hold_release(hold);
    test_sync(test_stream());
    for (uint32_t i = 0; i < COUNT; i++)
        assert_int_equal(words[i], 1000 + i);
}

TEST(edits_keep_up_with_a_running_stream_over_several_wraps)
{
    uint32_t *word = test_zeroed_words(1), expected = 0;
    keel_batch *batch = mixing_batch(word, 3);
    keel_stream *stream = test_stream_with(32, 0);
    for (uint32_t i = 0; i < 500; i++) {
        assert_ok(keel_batch_set_arg(batch, 1, 1, &i, sizeof i));
        assert_ok(keel_stream_submit(stream, batch));
        expected = (expected * 31 * 31 + i) * 31 + 2;
    }
    test_sync(stream);
    assert_int_equal(*word, expected);
}

/* A v5 kernel reads its grid from hidden arguments, which an edit must change too. */
static void check_grid_edit(keel_kernel *geometry)
{
    uint32_t *first = test_zeroed_words(6), *second = test_zeroed_words(6),
             *cells = test_zeroed_words(400);
    keel_batch *batch = new_batch();
    assert_ok(keel_batch_launch(batch, geometry, SHAPE(1, 1), ARGS(&first, &cells), NULL));
    assert_ok(keel_batch_set_launch(batch, 0, SHAPE(2, 8)));
    assert_ok(keel_batch_seal(batch));
    struct hold *hold = hold_stream(test_stream());
    assert_ok(keel_stream_submit(test_stream(), batch));
    assert_ok(
        keel_batch_set_launch(batch, 0, &(keel_launch){.grid = {3, 2, 2}, .block = {5, 2, 3}}));
    assert_ok(keel_batch_set_arg(batch, 0, 0, &second, sizeof second));
    assert_ok(keel_stream_submit(test_stream(), batch));
    hold_release(hold);
    test_sync(test_stream());
    assert_memory_equal(first, ((uint32_t[]){8, 1, 1, 2, 1, 1}), 24);
    assert_memory_equal(second, ((uint32_t[]){5, 2, 3, 3, 2, 2}), 24);
    for (uint32_t i = 0; i < 400; i++)
        assert_int_equal(cells[i], (i + 1) * ((i < 16) + (i < 360)));
}

TEST(a_grid_can_be_edited)
{
    check_grid_edit(test_kernel("geometry"));
    keel_module *v5;
    if (keel_module_load_file(test_device(), build_path("kernels/conformance.v5.co"), &v5) ==
        KEEL_OK)
        check_grid_edit(test_kernel_of(v5, "geometry"));
}

TEST(copies_and_fills_can_be_edited)
{
    uint8_t *block = test_alloc(KEEL_MEM_COARSE, 4096), *host = (uint8_t *)test_zeroed_words(1024);
    uint8_t *src = block + 1001, *dst = host + 2003;
    size_t size = 1501, none = 0;
    keel_batch *batch = new_batch();
    assert_ok(keel_batch_fill(batch, block, 16, "f", 1, NULL));
    assert_ok(keel_batch_copy(batch, host, block, 16, NULL));
    assert_ok(keel_batch_seal(batch));
    assert_ok(keel_stream_submit(test_stream(), batch));

    assert_ok(keel_batch_set_arg(batch, 0, 0, &src, sizeof src));
    assert_ok(keel_batch_set_arg(batch, 0, 1, &size, sizeof size));
    assert_ok(keel_batch_set_arg(batch, 1, 0, &dst, sizeof dst));
    assert_ok(keel_batch_set_arg(batch, 1, 1, &src, sizeof src));
    assert_ok(keel_batch_set_arg(batch, 1, 2, &size, sizeof size));
    assert_ok(keel_stream_submit(test_stream(), batch));
    test_sync(test_stream());
    assert_bytes(host, 'f', 16);
    assert_bytes(host + 16, 0, 2003 - 16);
    assert_bytes(dst, 'f', size);
    assert_int_equal(dst[size], 0);

    /* To nothing, and back again from another kind of memory. */
    memset(dst, 0, size);
    assert_ok(keel_batch_set_arg(batch, 1, 2, &none, sizeof none));
    assert_ok(keel_stream_submit(test_stream(), batch));
    test_sync(test_stream());
    assert_bytes(dst, 0, size);
    size = 17;
    assert_ok(keel_batch_set_arg(batch, 1, 1, &host, sizeof host));
    assert_ok(keel_batch_set_arg(batch, 1, 2, &size, sizeof size));
    assert_ok(keel_stream_submit(test_stream(), batch));
    test_sync(test_stream());
    assert_memory_equal(dst, host, 18);
}

TEST(a_batch_longer_than_the_stream_goes_in_as_room_appears)
{
    uint32_t *word = test_zeroed_words(1);
    keel_batch *batch = mixing_batch(word, 700);
    keel_stream *stream = test_stream_with(16, 0);
    assert_ok(keel_stream_submit(stream, batch));
    assert_ok(keel_stream_submit(stream, batch));
    test_sync(stream);
    assert_int_equal(*word, mixed(700, 2));
}

TEST(a_no_wait_stream_takes_all_of_a_batch_or_none)
{
    uint32_t *word = test_zeroed_words(1), accepted = 0;
    keel_batch *batch = mixing_batch(word, 7);
    keel_stream *stream = test_stream_with(64, KEEL_STREAM_NO_WAIT);
    struct hold *hold = hold_stream(stream);
    keel_status status;
    while ((status = keel_stream_submit(stream, batch)) == KEEL_OK)
        assert_in_range(++accepted, 1, 64);
    assert_not_ready(status);
    hold_release(hold);
    test_sync(stream);
    assert_true(accepted > 0);
    assert_int_equal(*word, mixed(7, accepted));
}

/* The GPU may read a slot as soon as its header is valid, doorbell or not. */
TEST(a_hundred_thousand_batched_launches_each_run_once)
{
    enum {
        STEPS = 125,
        SUBMISSIONS = 800
    }; /* so that a slot seldom holds the same step twice */
    uint32_t *word = test_zeroed_words(1);
    keel_batch *batch = mixing_batch(word, STEPS);
    keel_stream *stream = test_stream_with(256, 0);
    for (int i = 0; i < SUBMISSIONS; i++)
        assert_ok(keel_stream_submit(stream, batch));
    test_sync(stream);
    assert_int_equal(*word, mixed(STEPS, SUBMISSIONS));
}

struct submitter {
    keel_stream *stream;
    keel_batch *batch;
};

static void *submit_100_times(void *ctx)
{
    struct submitter *submitter = ctx;
    for (int i = 0; i < 100; i++)
        assert_ok(keel_stream_submit(submitter->stream, submitter->batch));
    test_sync(submitter->stream);
    return NULL;
}

TEST(threads_submit_one_batch_while_another_edits_it)
{
    uint32_t *counter = test_alloc(KEEL_MEM_COARSE, 4), total = 0;
    test_upload(counter, &total, 4);
    keel_batch *batch = new_batch();
    for (int i = 0; i < 3; i++)
        assert_ok(keel_batch_launch(batch, test_kernel("count_threads"), SHAPE(2, 3),
                                    ARGS(&counter), NULL));
    assert_ok(keel_batch_seal(batch));
    struct submitter submitters[] = {{test_new_stream(), batch}, {test_new_stream(), batch}};
    pthread_t first = start_thread(submit_100_times, &submitters[0]);
    pthread_t second = start_thread(submit_100_times, &submitters[1]);
    for (uint32_t i = 0; i < 200; i++)
        assert_ok(keel_batch_set_launch(batch, 1, i % 2 ? SHAPE(6, 1) : SHAPE(1, 6)));
    join_thread(first);
    join_thread(second);
    test_download(&total, counter, 4);
    assert_int_equal(total, 200 * 3 * 6);
}

TEST(submissions_outlive_their_batch_and_a_batch_its_module)
{
    uint32_t *word = test_zeroed_words(1), *scrap = test_zeroed_words(1);
    keel_module *module = test_load_module(test_device(), "other");
    keel_batch *batch = new_batch();
    assert_ok(keel_batch_launch(batch, test_kernel_of(module, "identify"), SHAPE(1, 1), ARGS(&word),
                                NULL));
    assert_ok(keel_batch_seal(batch));
    assert_ok(keel_module_unload(module));
    keel_batch *another = mixing_batch(scrap, 4);

    struct hold *hold = hold_stream(test_stream());
    assert_ok(keel_stream_submit(test_stream(), batch));
    assert_ok(keel_batch_destroy(batch));
    assert_ok(keel_stream_submit(test_stream(), another));
    assert_ok(keel_batch_destroy(another));
    hold_release(hold);
    test_sync(test_stream());
    assert_int_equal(*word, 'B');
    assert_int_equal(*scrap, mixed(4, 1));
}

TEST(bad_input_is_refused_and_the_batch_stays_usable)
{
    uint32_t *word = test_zeroed_words(2), pageable = 0, *pageable_ptr = &pageable, seven = 7,
             step = 99;
    uint64_t wide = 0;
    keel_kernel *store = test_kernel("store");
    keel_batch *batch = new_batch();
    assert_invalid(keel_batch_launch(batch, store, SHAPE(1, 1), ARGS(&word), &step));
    assert_invalid(keel_batch_launch(batch, store, SHAPE(1, 2000), ARGS(&word, &seven), &step));
    assert_status(keel_batch_copy(batch, word, &pageable, 4, &step), KEEL_ERR_INVALID_POINTER);
    assert_message("pageable");
    assert_status(keel_batch_copy(batch, &pageable, word, 4, &step), KEEL_ERR_INVALID_POINTER);
    assert_status(keel_batch_fill(batch, &pageable, 4, "x", 1, &step), KEEL_ERR_INVALID_POINTER);
    assert_int_equal(step, 99);
    assert_ok(keel_batch_launch(batch, store, SHAPE(1, 1), ARGS(&word, &seven), &step));
    assert_int_equal(step, 0);
    assert_ok(keel_batch_copy(batch, &word[1], word, 4, NULL));

    assert_invalid(keel_stream_submit(test_stream(), batch));
    assert_message("keel_batch_seal");
    assert_ok(keel_batch_seal(batch));
    assert_invalid(keel_batch_fill(batch, word, 4, "x", 1, NULL));
    assert_invalid(keel_batch_set_arg(batch, 0, 1, &wide, sizeof wide));
    assert_message("4 bytes");
    assert_message("8");
    assert_invalid(keel_batch_set_arg(batch, 0, 2, &seven, sizeof seven));
    assert_invalid(keel_batch_set_arg(batch, 2, 0, &word, sizeof word));
    assert_status(keel_batch_set_arg(batch, 1, 0, &pageable_ptr, sizeof pageable_ptr),
                  KEEL_ERR_INVALID_POINTER);
    assert_invalid(keel_batch_set_launch(batch, 0, SHAPE(0, 1)));
    assert_invalid(keel_batch_set_launch(batch, 1, SHAPE(1, 1)));

    assert_ok(keel_stream_submit(test_stream(), batch));
    test_sync(test_stream());
    assert_memory_equal(word, ((uint32_t[]){7, 7}), 8);
}

TEST(a_copy_can_swap_its_buffers_but_is_not_submitted_halfway)
{
    char *a = memset(test_alloc(KEEL_MEM_HOST, 64), 'a', 64), *b = test_alloc(KEEL_MEM_HOST, 64);
    keel_batch *batch;
    assert_ok(keel_batch_create(test_device(), 0, &batch));
    assert_ok(keel_batch_copy(batch, b, a, 64, NULL));
    assert_ok(keel_batch_seal(batch));

    assert_ok(keel_batch_set_arg(batch, 0, 0, &a, sizeof a));
    assert_invalid(keel_stream_submit(test_stream(), batch));
    assert_message("step 0");
    assert_ok(keel_batch_set_arg(batch, 0, 1, &b, sizeof b));
    memset(b, 'b', 64);
    assert_ok(keel_stream_submit(test_stream(), batch));
    test_sync(test_stream());
    assert_bytes(a, 'b', 64);
}
