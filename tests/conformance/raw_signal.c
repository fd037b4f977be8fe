/* Signals, and waiting for them. */
#include <keel/hsa.h>
#include <unistd.h>

#include "support.h"

static keel_signal new_signal(int64_t value, uint32_t flags)
{
    require_caps(KEEL_CAP_RAW_QUEUE);
    keel_signal signal;
    assert_ok(keel_signal_create(test_device(), value, flags, &signal));
    return signal;
}

TEST(a_wait_ends_at_or_below_its_value)
{
    keel_signal signal = new_signal(INT64_MAX, 0);
    assert_true(keel_signal_load(signal) == INT64_MAX);
    assert_ok(keel_signal_wait(test_device(), signal, INT64_MAX, KEEL_WAIT_SLEEP, 0));
    keel_signal_store(signal, -3);
    assert_true(keel_signal_load(signal) == -3);
    assert_ok(keel_signal_wait(test_device(), signal, 0, KEEL_WAIT_SPIN, 0));
    assert_not_ready(keel_signal_wait(test_device(), signal, -4, KEEL_WAIT_SPIN, 0));
    assert_ok(keel_signal_destroy(test_device(), signal));
}

TEST(a_timeout_takes_its_time_and_only_spinning_keeps_the_cpu)
{
    for (uint32_t flags = 0; flags <= KEEL_SIGNAL_POLLED; flags++) {
        keel_signal signal = new_signal(1, flags);
        for (keel_wait_mode mode = KEEL_WAIT_ADAPTIVE; mode <= KEEL_WAIT_SLEEP; mode++) {
            uint64_t start = now_ns(), cpu = thread_cpu_ns();
            assert_not_ready(keel_signal_wait(test_device(), signal, 0, mode, 50 * MILLISECOND));
            assert_in_range(now_ns() - start, 50 * MILLISECOND, 2 * SECOND);
            if (mode != KEEL_WAIT_SPIN)
                assert_true(thread_cpu_ns() - cpu < 15 * MILLISECOND);
        }
    }
}

#define SLEEPERS 6

struct sleeper {
    keel_device *device;
    keel_signal signal;
    int64_t value;
    atomic_int id;
    uint64_t cpu_ns;
};

static void *sleep_on_signal(void *ctx)
{
    struct sleeper *sleeper = ctx;
    uint64_t cpu = thread_cpu_ns();
    sleeper->id = gettid();
    assert_ok(keel_signal_wait(sleeper->device, sleeper->signal, sleeper->value, KEEL_WAIT_SLEEP,
                               PATIENCE));
    assert_true(keel_signal_load(sleeper->signal) <= sleeper->value);
    sleeper->cpu_ns = thread_cpu_ns() - cpu;
    return NULL;
}

/* The GPU and the CPU take turns to count down, and each step frees one sleeper. */
TEST(any_number_of_waiters_sleep_and_each_wakes_for_its_own_value)
{
    keel_signal signal = new_signal(SLEEPERS, 0);
    struct sleeper sleepers[SLEEPERS];
    pthread_t threads[SLEEPERS];
    keel_queue *queue;
    keel_packet packet;
    assert_ok(keel_queue_create(test_device(), NULL, &queue));
    assert_ok(keel_packet_barrier(&packet, NULL, 0, signal));
    for (int i = 0; i < SLEEPERS; i++) {
        sleepers[i] = (struct sleeper){.device = test_device(), .signal = signal, .value = i};
        threads[i] = start_thread(sleep_on_signal, &sleepers[i]);
        assert_eventually(sleepers[i].id && thread_is_asleep(sleepers[i].id));
    }
    assert_not_ready(keel_signal_wait(test_device(), signal, 0, KEEL_WAIT_SLEEP, SECOND / 5));
    for (int i = SLEEPERS - 1; i >= 0; i--) {
        if (i % 2)
            assert_ok(keel_queue_submit(queue, &packet, 1, PATIENCE));
        else
            keel_signal_store(signal, i);
        join_thread(threads[i]);
        assert_true(sleepers[i].cpu_ns < 20 * MILLISECOND);
    }
}

TEST(with_nobody_asleep_storing_loading_and_polling_are_free)
{
    for (uint32_t flags = 0; flags <= KEEL_SIGNAL_POLLED; flags++) {
        keel_signal signal = new_signal(1, flags);
        keel_device *device = test_device();
        for (int warm = 0; warm < 2; warm++) {
            costs_begin();
            keel_signal_store(signal, 0);
            bool ok = keel_signal_load(signal) == 0 &&
                      keel_signal_wait(device, signal, 0, KEEL_WAIT_SLEEP, PATIENCE) == KEEL_OK;
            struct costs costs = costs_end();
            assert_true(ok);
            if (warm)
                assert_no_costs(costs);
        }
    }
}

TEST(bad_arguments_and_double_and_foreign_destroys_are_refused)
{
    keel_signal signal = new_signal(1, 0), none = {0}, other;
    keel_config config = test_config();
    assert_invalid(keel_signal_create(test_device(), 1, 2, &other));
    assert_invalid(keel_signal_create(test_device(), 1, 0, NULL));
    assert_invalid(keel_signal_create(NULL, 1, 0, &other));
    assert_invalid(keel_signal_wait(test_device(), none, 0, KEEL_WAIT_SPIN, 0));
    assert_invalid(keel_signal_wait(test_device(), signal, 0, (keel_wait_mode)3, 0));
    assert_invalid(keel_signal_wait(NULL, signal, 0, KEEL_WAIT_SPIN, 0));
    keel_signal_store(none, 1);
    assert_int_equal(keel_signal_load(none), 0);

    assert_ok(keel_signal_destroy(test_device(), none));
    assert_invalid(keel_signal_destroy(test_open(&config), signal));
    assert_ok(keel_signal_destroy(test_device(), signal));
    assert_invalid(keel_signal_destroy(test_device(), signal));
    assert_message("destroyed already");
}
