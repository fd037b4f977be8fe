/* The images of tests/images, and the means to damage them. */
#ifndef KEEL_TESTS_UNIT_SAMPLE_H
#define KEEL_TESTS_UNIT_SAMPLE_H

#include "support.h"

struct sample {
    uint8_t *bytes; /* a fresh copy, until the case ends */
    size_t size;
};

static inline struct sample sample(const char *name)
{
    struct sample image;
    image.bytes = read_file(build_path("kernels/%s", name), &image.size);
    if (!image.bytes)
        skip_because("this machine's tools cannot build %s", name);
    return image;
}

/* Stores a little-endian number. */
static inline void put(void *at, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)at)[i] = (uint8_t)(value >> 8 * i);
}

/* Just past the first place where the text occurs. */
static inline uint8_t *after(struct sample image, const char *text)
{
    uint8_t *found = memmem(image.bytes, image.size, text, strlen(text));
    assert_non_null(found);
    return found + strlen(text);
}

#endif
