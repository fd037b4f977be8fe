/* A small runtime that serves requests of different sizes, and waits for the GPU only at the end.
 *
 * One stream uploads the next request while the other computes. Device memory is allocated and
 * freed in stream order, and the step is recorded once and replayed with new buffers.
 *
 * Usage: runtime KERNELS, where runtime.cl was compiled to KERNELS.bundle and KERNELS.ptx. */
#include <keel/keel.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUESTS   24
#define BLOCK_SIZE 256

#define CHECK(call) check(call, #call)

static void check(keel_status status, const char *call)
{
    if (status != KEEL_OK) {
        fprintf(stderr, "%s: %s: %s\n", call, keel_status_name(status), keel_last_error());
        exit(EXIT_FAILURE);
    }
}

struct runtime {
    keel_device *device;
    keel_pool *pool;
    keel_stream *upload, *compute;
    keel_event *uploaded;
    keel_batch *step;
    uint32_t square, difference; /* the step's two launches */
};

/* Both buffers are pinned, so copying them does not make the CPU wait. */
struct request {
    uint32_t count;
    uint32_t *input, *output;
};

static keel_module *load_kernels(keel_device *device, const char *stem)
{
    keel_device_info info = {.struct_size = sizeof(info)};
    keel_module *module;
    char path[4096];

    CHECK(keel_device_get_info(device, &info));
    snprintf(path, sizeof(path), "%s.%s", stem,
             info.backend == KEEL_BACKEND_HSA ? "bundle" : "ptx");
    CHECK(keel_module_load_file(device, path, &module));
    return module;
}

static keel_launch shape_for(uint32_t count)
{
    return (keel_launch){.grid = {(count + BLOCK_SIZE - 1) / BLOCK_SIZE}, .block = {BLOCK_SIZE}};
}

/* Records a launch with placeholders, which bind() replaces. Returns its number in the batch. */
static uint32_t record(keel_batch *step, keel_module *module, const char *name)
{
    keel_launch shape = shape_for(1);
    keel_kernel *kernel;
    void *no_buffer = NULL;
    uint32_t no_count = 0, number;
    void *args[] = {&no_buffer, &no_buffer, &no_count};

    CHECK(keel_module_kernel(module, name, &kernel));
    CHECK(keel_batch_launch(step, kernel, &shape, args, 3, &number));
    return number;
}

/* Submissions that are already queued keep the arguments that they had. */
static void bind(keel_batch *step, uint32_t number, const void *in, void *out, uint32_t count)
{
    keel_launch shape = shape_for(count);

    CHECK(keel_batch_set_launch(step, number, &shape));
    CHECK(keel_batch_set_arg(step, number, 0, &in, sizeof(in)));
    CHECK(keel_batch_set_arg(step, number, 1, &out, sizeof(out)));
    CHECK(keel_batch_set_arg(step, number, 2, &count, sizeof(count)));
}

static void runtime_open(struct runtime *runtime, const char *kernels)
{
    keel_pool_opts pool = {
        .struct_size = sizeof(pool),
        .kind = KEEL_MEM_COARSE,
        .initial_size = 2 << 20, /* so that no request has to call the driver for memory */
    };

    CHECK(keel_device_open(NULL, &runtime->device));
    CHECK(keel_pool_create(runtime->device, &pool, &runtime->pool));
    CHECK(keel_stream_create(runtime->device, NULL, &runtime->upload));
    CHECK(keel_stream_create(runtime->device, NULL, &runtime->compute));
    CHECK(keel_event_create(runtime->device, 0, &runtime->uploaded));

    keel_module *module = load_kernels(runtime->device, kernels);
    CHECK(keel_batch_create(runtime->device, 0, &runtime->step));
    runtime->square = record(runtime->step, module, "square");
    runtime->difference = record(runtime->step, module, "difference");
    CHECK(keel_batch_seal(runtime->step));
}

/* Queues all of a request's work and returns at once. */
static void runtime_submit(struct runtime *runtime, const struct request *request)
{
    size_t size = request->count * sizeof(uint32_t);
    void *data, *squares;

    CHECK(keel_pool_alloc_async(runtime->pool, size, runtime->upload, &data));
    CHECK(keel_stream_copy(runtime->upload, data, request->input, size));

    /* A wait binds to the latest record, so one event serves every request. */
    CHECK(keel_stream_record(runtime->upload, runtime->uploaded));
    CHECK(keel_stream_wait(runtime->compute, runtime->uploaded));

    CHECK(keel_pool_alloc_async(runtime->pool, size, runtime->compute, &squares));
    bind(runtime->step, runtime->square, data, squares, request->count);
    bind(runtime->step, runtime->difference, squares, data, request->count);
    CHECK(keel_stream_submit(runtime->compute, runtime->step));
    CHECK(keel_stream_copy(runtime->compute, request->output, data, size));

    /* Free on the stream that uses a block last. Nothing reuses it before that work is done. */
    CHECK(keel_pool_free_async(runtime->pool, squares, runtime->compute));
    CHECK(keel_pool_free_async(runtime->pool, data, runtime->compute));
}

static struct request make_request(keel_device *device, uint32_t number)
{
    uint32_t count = 1000 + 700 * (number % 5);
    void *memory;

    CHECK(keel_alloc(device, KEEL_MEM_HOST, 2 * sizeof(uint32_t) * count, &memory));
    struct request request = {count, memory, (uint32_t *)memory + count};
    for (uint32_t i = 0; i < count; i++)
        request.input[i] = number + i;
    return request;
}

/* Consecutive squares differ by the odd numbers. */
static int is_right(const struct request *request)
{
    for (uint32_t i = 0; i < request->count; i++) {
        uint32_t x = request->input[i];
        if (request->output[i] != (i > 0 ? 2 * x - 1 : x * x))
            return 0;
    }
    return 1;
}

int main(int argc, char **argv)
{
    struct runtime runtime;
    struct request requests[REQUESTS];
    keel_pool_stats stats = {.struct_size = sizeof(stats)};
    int right = 0;

    if (argc != 2) {
        fprintf(stderr, "Usage: %s KERNELS\n", argv[0]);
        return 2;
    }
    runtime_open(&runtime, argv[1]);
    for (uint32_t i = 0; i < REQUESTS; i++) {
        requests[i] = make_request(runtime.device, i);
        runtime_submit(&runtime, &requests[i]);
    }
    CHECK(keel_stream_sync(runtime.compute, KEEL_FOREVER));

    for (uint32_t i = 0; i < REQUESTS; i++)
        right += is_right(&requests[i]);
    CHECK(keel_pool_get_stats(runtime.pool, &stats));
    printf("%d of %d requests are right. The pool served %" PRIu64 " allocations from %" PRIu64
           " KiB.\n",
           right, REQUESTS, stats.allocs, stats.peak_reserved_bytes >> 10);

    /* This releases everything that was made from the device. */
    CHECK(keel_device_close(runtime.device));
    return right == REQUESTS ? EXIT_SUCCESS : EXIT_FAILURE;
}
