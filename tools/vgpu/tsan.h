/*
 * Tells ThreadSanitizer, where the program has it, how the GPU orders the program's threads.
 *
 * The model is never instrumented, since it is loaded into programs that are not. Its thread
 * acquires what the program published (packet headers, signals, flags) and releases what the
 * program waits for (read indices, signals, flags). The GPU's own accesses stay hidden, because
 * they are often ordered through ROCr, which the sanitizer cannot see into.
 */
#ifndef KEEL_VGPU_TSAN_H
#define KEEL_VGPU_TSAN_H

#include <stdbool.h>

#define SANITIZER_HOOK __attribute__((weak, visibility("default")))

SANITIZER_HOOK void __tsan_acquire(void *address);
SANITIZER_HOOK void __tsan_release(void *address);
SANITIZER_HOOK void AnnotateIgnoreWritesBegin(const char *file, int line);

static inline bool tsan_is_present(void)
{
    return __tsan_acquire != 0;
}

static inline void tsan_acquire(const volatile void *address)
{
    if (__tsan_acquire)
        __tsan_acquire((void *)address);
}

static inline void tsan_release(const volatile void *address)
{
    if (__tsan_release)
        __tsan_release((void *)address);
}

/* Despite its name, the annotation covers reads too. */
static inline void tsan_hide_this_thread(void)
{
    if (AnnotateIgnoreWritesBegin)
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

#endif
