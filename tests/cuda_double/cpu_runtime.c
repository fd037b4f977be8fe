/*
 * Linked into each kernel object. clang's address instrumentation, with a prefix of our own, calls
 * these before every access that it cannot prove safe; the double then checks it as a GPU would.
 */
#include "cpu_abi.h"

#pragma GCC visibility push(default)

const struct cpu_services *keel_cpu_services;

#define HOOKS(suffix, parameters, size, alignment)                                                 \
    void keel_cpu_load##suffix##_noabort parameters;                                               \
    void keel_cpu_load##suffix##_noabort parameters                                                \
    {                                                                                              \
        keel_cpu_services->access(address, size, alignment, 0);                                    \
    }                                                                                              \
    void keel_cpu_store##suffix##_noabort parameters;                                              \
    void keel_cpu_store##suffix##_noabort parameters                                               \
    {                                                                                              \
        keel_cpu_services->access(address, size, alignment, 1);                                    \
    }

HOOKS(1, (const void *address), 1, 1)
HOOKS(2, (const void *address), 2, 2)
HOOKS(4, (const void *address), 4, 4)
HOOKS(8, (const void *address), 8, 8)
HOOKS(16, (const void *address), 16, 8)
HOOKS(N, (const void *address, unsigned long size), size, 1)

void __asan_handle_no_return(void);
void __asan_handle_no_return(void)
{
}

/* The instrumentation leaves copies of structs and arrays to these. */
void *memmove(void *dst, const void *src, unsigned long size);
void *memcpy(void *dst, const void *src, unsigned long size);
void *memset(void *dst, int value, unsigned long size);

void *memmove(void *dst, const void *src, unsigned long size)
{
    for (unsigned long i = 0; i < size; i++) {
        unsigned long at = dst < src ? i : size - 1 - i;
        keel_cpu_load1_noabort((const char *)src + at);
        char byte = ((const char *)src)[at];
        keel_cpu_store1_noabort((char *)dst + at);
        ((char *)dst)[at] = byte;
    }
    return dst;
}

void *memcpy(void *dst, const void *src, unsigned long size)
{
    return memmove(dst, src, size);
}

void *memset(void *dst, int value, unsigned long size)
{
    keel_cpu_storeN_noabort(dst, size);
    for (unsigned long i = 0; i < size; i++)
        ((char *)dst)[i] = (char)value;
    return dst;
}

#pragma GCC visibility pop
