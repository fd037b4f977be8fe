#include <keel/keel.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    keel_device *device;
    keel_module *module;
    keel_kernel *kernel;
    keel_stream *stream;
    uint32_t *words, count = 256, factor = 6, addend = 0, seven = 7, result;
    void *args[] = {&words, &count, &factor, &addend};
    keel_launch launch = {.grid = {1}, .block = {256}};

    if (keel_device_open(NULL, &device) || keel_stream_default(device, &stream) ||
        keel_module_load_file(device, argc > 1 ? argv[1] : "demo.bundle", &module) ||
        keel_module_kernel(module, "scale_and_add", &kernel) ||
        keel_alloc(device, KEEL_MEM_COARSE, count * sizeof(*words), (void **)&words) ||
        keel_stream_fill(stream, words, count * sizeof(*words), &seven, sizeof(seven)) ||
        keel_stream_launch(stream, kernel, &launch, args, 4) ||
        keel_stream_copy(stream, &result, &words[255], sizeof(result))) {
        fprintf(stderr, "%s\n", keel_last_error());
        return 1;
    }
    printf("%u\n", result); /* 42 */
    return keel_device_close(device) != KEEL_OK;
}
