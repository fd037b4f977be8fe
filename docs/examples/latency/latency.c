/* An experiment: how long does the GPU take to answer, with a launch and without one?
 *
 * It times round trips through a launch and a sync, and through a channel to a kernel that is
 * already running, whose inbox is in system memory and, if the GPU allows, in its own.
 *
 * Usage: latency KERNELS, where latency.cl was compiled to KERNELS.bundle and KERNELS.ptx. */
#include <keel/keel.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define WARM_UP 50
#define SAMPLES 500
#define TIMEOUT UINT64_C(30000000000) /* in nanoseconds */

#define CHECK(call) check(call, #call)

static void check(keel_status status, const char *call)
{
    if (status != KEEL_OK) {
        fprintf(stderr, "%s: %s: %s\n", call, keel_status_name(status),
                status == KEEL_NOT_READY ? "timed out" : keel_last_error());
        exit(EXIT_FAILURE);
    }
}

struct experiment {
    keel_device *device;
    keel_stream *stream;
    keel_kernel *answer_once, *answer_all;
    void *answer; /* pinned system memory */
    keel_channel *channel;
};

/* A way to put a question to the GPU and get its answer. */
typedef uint64_t round_trip(struct experiment *experiment, uint64_t question);

static const keel_launch one_thread = {.grid = {1}, .block = {1}};

static uint64_t by_launch(struct experiment *experiment, uint64_t question)
{
    void *args[] = {&experiment->answer, &question};

    CHECK(keel_stream_launch(experiment->stream, experiment->answer_once, &one_thread, args, 2));
    CHECK(keel_stream_sync(experiment->stream, TIMEOUT));
    return *(uint64_t *)experiment->answer;
}

static uint64_t by_channel(struct experiment *experiment, uint64_t question)
{
    uint64_t answer;

    CHECK(keel_channel_send(experiment->channel, &question, TIMEOUT));
    CHECK(keel_channel_receive(experiment->channel, &answer, TIMEOUT));
    return answer;
}

static double microseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static void measure(struct experiment *experiment, const char *name, round_trip *ask)
{
    double times[WARM_UP + SAMPLES], *samples = times + WARM_UP;

    for (uint64_t i = 0; i < WARM_UP + SAMPLES; i++) {
        double start = microseconds();
        uint64_t answer = ask(experiment, i);
        times[i] = microseconds() - start;
        if (answer != i + 1) {
            fprintf(stderr, "%s: a wrong answer\n", name);
            exit(EXIT_FAILURE);
        }
    }
    qsort(samples, SAMPLES, sizeof(*samples), by_value);
    printf("%-34s %10.2f %10.2f\n", name, samples[SAMPLES / 2], samples[SAMPLES * 99 / 100]);
}

static void measure_resident(struct experiment *experiment, const char *name, uint32_t flags)
{
    keel_channel_opts opts = {
        .struct_size = sizeof(opts),
        .message_size = sizeof(uint64_t),
        .flags = flags,
    };

    keel_status status = keel_channel_create(experiment->device, &opts, &experiment->channel);
    if (status == KEEL_ERR_UNSUPPORTED) {
        printf("%-34s not on this GPU: %s\n", name, keel_last_error());
        return;
    }
    check(status, "keel_channel_create");

    void *port = keel_channel_device_ptr(experiment->channel);
    void *args[] = {&port};
    CHECK(keel_stream_launch(experiment->stream, experiment->answer_all, &one_thread, args, 1));
    measure(experiment, name, by_channel);

    /* Closing ends the kernel's loop. Until then the stream is never idle. */
    CHECK(keel_channel_close(experiment->channel));
    CHECK(keel_stream_sync(experiment->stream, TIMEOUT));
    CHECK(keel_channel_destroy(experiment->channel));
}

static void set_up(struct experiment *experiment, const char *kernels)
{
    /* KEEL_WAIT_SPIN gives the best times, if a core can be spared for it. Try all three. */
    keel_config config = {.struct_size = sizeof(config), .wait_mode = KEEL_WAIT_ADAPTIVE};
    keel_device_info info = {.struct_size = sizeof(info)};
    keel_module *module;
    char path[4096];

    CHECK(keel_device_open(&config, &experiment->device));
    CHECK(keel_device_get_info(experiment->device, &info));
    snprintf(path, sizeof(path), "%s.%s", kernels,
             info.backend == KEEL_BACKEND_HSA ? "bundle" : "ptx");
    CHECK(keel_module_load_file(experiment->device, path, &module));
    CHECK(keel_module_kernel(module, "answer_once", &experiment->answer_once));
    CHECK(keel_module_kernel(module, "answer_all", &experiment->answer_all));
    CHECK(keel_stream_create(experiment->device, NULL, &experiment->stream));
    CHECK(keel_alloc(experiment->device, KEEL_MEM_HOST, sizeof(uint64_t), &experiment->answer));
    printf("%s\n%-34s %10s %10s\n", info.name, "Round trip in microseconds", "median", "99%");
}

int main(int argc, char **argv)
{
    struct experiment experiment;

    if (argc != 2) {
        fprintf(stderr, "Usage: %s KERNELS\n", argv[0]);
        return 2;
    }
    set_up(&experiment, argv[1]);
    measure(&experiment, "launch and sync", by_launch);
    measure_resident(&experiment, "resident, inbox in system memory", 0);
    measure_resident(&experiment, "resident, inbox in device memory", KEEL_CHANNEL_DEVICE_INBOX);
    CHECK(keel_device_close(experiment.device));
    return EXIT_SUCCESS;
}
