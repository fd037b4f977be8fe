/* A user's program, in what C99 and C++11 have in common. It needs a GPU, real or virtual. */
#include <keel/hsa.h>
#include <keel/keel.h>
#ifdef WITH_VERBS
#include <keel/verbs.h>
#endif

#include <stdio.h>
#include <stdlib.h>

#ifdef _GNU_SOURCE
#ifndef __cplusplus
#error "Keel's own compiler settings have reached its user"
#endif
#endif

/* Names that Keel and its msgpack-c use inside, which must stay free. */
int error_set = 1, backends = 2, msgpack_unpack_next = 3;

static void expect(keel_status status, keel_status expected)
{
    if (status != expected) {
        fprintf(stderr, "%s: %s\n", keel_status_name(status), keel_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    keel_device *device;
    keel_stream *stream;
    keel_module *module;
    void *memory;
    const uint32_t pattern = 42;
    expect(keel_device_open(NULL, &device), KEEL_OK);
    expect(keel_stream_default(device, &stream), KEEL_OK);
    expect(keel_alloc(device, KEEL_MEM_HOST, sizeof(pattern), &memory), KEEL_OK);
    expect(keel_stream_fill(stream, memory, sizeof(pattern), &pattern, sizeof(pattern)), KEEL_OK);
    expect(keel_stream_sync(stream, KEEL_FOREVER), KEEL_OK);
    int filled = *(uint32_t *)memory == pattern;
    expect(keel_module_load(device, "junk", 4, &module), KEEL_ERR_BAD_MODULE);
#ifdef WITH_VERBS
    keel_regcache *cache;
    expect(keel_verbs_regcache_create(NULL, NULL, &cache), KEEL_ERR_INVALID_ARGUMENT);
    puts(ibv_wc_status_str(IBV_WC_SUCCESS)); /* libibverbs comes with the registrar */
#endif
    expect(keel_device_close(device), KEEL_OK);
    return filled ? EXIT_SUCCESS : EXIT_FAILURE;
}
