/* Schedules ROCr's threads so that the one which destroys a queue misses its wake-up. */
#include "support.h"

#include <dlfcn.h>
#include <keel/hsa.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { /* the kernel driver's calls */
    SET_EVENT = 0x0A,
    WAIT_EVENTS = 0x0C
};

static _Atomic enum stage {
    OFF,
    HOLDING,  /* ROCr's handler thread is to stop at its next wait */
    HELD,     /* so the destroyer gets no answer, and goes to sleep */
    RELEASED, /* the destroyer has had its last look at the signal, and loses its core */
    ANSWERED, /* the handler thread has set the event */
    TAKEN     /* and its own next wait has reset it */
} stage;

static void advance(enum stage from, enum stage to)
{
    atomic_compare_exchange_strong(&stage, &from, to);
}

static void stop_if_held(void)
{
    advance(HOLDING, HELD);
    while (stage == HELD)
        sched_yield();
}

static void lose_the_core(void)
{
    advance(HELD, RELEASED);
    while (stage == RELEASED || stage == ANSWERED)
        sched_yield();
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int ioctl(int fd, unsigned long request, ...)
{
    static int (*_Atomic next)(int, unsigned long, ...);
    if (!next)
        next = (int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl");
    va_list args;
    va_start(args, request);
    void *argument = va_arg(args, void *);
    va_end(args);

    unsigned call = _IOC_TYPE(request) == 'K' ? _IOC_NR(request) : 0;
    if (gettid() == getpid()) {
        if (call == WAIT_EVENTS)
            lose_the_core();
        return next(fd, request, argument);
    }
    if (call == WAIT_EVENTS)
        stop_if_held();
    int result = next(fd, request, argument);
    if (call == SET_EVENT)
        advance(RELEASED, ANSWERED);
    if (call == WAIT_EVENTS)
        advance(ANSWERED, TAKEN);
    return result;
}

TEST(destroying_a_queue_ends_although_its_wake_up_is_lost)
{
    keel_device *device = test_device();
    keel_device_info info = {.struct_size = sizeof info};
    assert_ok(keel_device_get_info(device, &info));
    if (info.caps & KEEL_CAP_REMAP)
        skip_because("this ROCr is new enough to lose no wake-up");

    keel_queue *first, *second;
    stage = HOLDING;
    assert_ok(keel_queue_create(device, NULL, &first));
    assert_eventually(stage == HELD);
    assert_ok(keel_queue_create(device, NULL, &second));
    assert_ok(keel_queue_destroy(second));
    assert_int_equal(stage, TAKEN);
    assert_ok(keel_queue_destroy(first));
}
