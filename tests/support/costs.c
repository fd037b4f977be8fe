/* Counts one thread's heap allocations, system calls and page faults, the driver's included.
 * One thread counts at a time. */
#include "support.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

static _Thread_local volatile struct costs counted;
static uint64_t faults_before;

#if SANITIZED

int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                              void (*on_free)(const volatile void *));

static void on_malloc(const volatile void *block, size_t size)
{
    (void)block, (void)size;
    counted.allocations++;
}

static void on_free(const volatile void *block)
{
    (void)block;
}

__attribute__((constructor)) static void watch_heap(void)
{
    __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
}

#else

static void count_system_call(long number)
{
    counted.system_calls++;
    counted.last_system_call = number;
}

/* The program's definitions come first for every library. glibc's own free suits them all. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORT void *malloc(size_t size)
{
    counted.allocations++;
    return __libc_malloc(size);
}

EXPORT void *calloc(size_t count, size_t size)
{
    counted.allocations++;
    return __libc_calloc(count, size);
}

EXPORT void *realloc(void *block, size_t size)
{
    counted.allocations++;
    return __libc_realloc(block, size);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    counted.allocations++;
    return __libc_memalign(alignment, size);
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t size)
{
    *block = aligned_alloc(alignment, size);
    return *block ? 0 : ENOMEM;
}

/* The virtual GPU answers these without entering the kernel; on hardware each is a system call.
 * A test may bring its own. */
__attribute__((weak)) EXPORT int ioctl(int fd, unsigned long request, ...)
{
    static int (*_Atomic next)(int, unsigned long, ...);
    if (!next)
        next = (int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl");
    va_list args;
    va_start(args, request);
    void *argument = va_arg(args, void *);
    va_end(args);
    count_system_call(SYS_ioctl);
    return next(fd, request, argument);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

#endif

#if !SANITIZED && defined(__x86_64__) && defined(PR_SET_SYSCALL_USER_DISPATCH)

/* While this says BLOCK, the kernel turns the thread's system calls into SIGSYS. */
static volatile char selector;

static void on_system_call(int signal, siginfo_t *info, void *context)
{
    (void)signal;
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    int saved_errno = errno;
    selector = SYSCALL_DISPATCH_FILTER_ALLOW;
    if (info->si_syscall != SYS_futex)
        count_system_call(info->si_syscall);
    long result = syscall(info->si_syscall, r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10],
                          r[REG_R8], r[REG_R9]);
    r[REG_RAX] = result == -1 ? -errno : result;
    errno = saved_errno;
    selector = SYSCALL_DISPATCH_FILTER_BLOCK;
}

static struct sigaction previous_action;

static void trap_system_calls(void)
{
    struct sigaction action = {.sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO};
    sigaction(SIGSYS, &action, &previous_action);
    /* The return from the handler is a system call too, made by libc's few bytes of restorer. */
    sigaction(SIGSYS, NULL, &action);
    selector = SYSCALL_DISPATCH_FILTER_BLOCK;
    prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, action.sa_restorer, 16, &selector);
}

static void stop_trapping(void)
{
    selector = SYSCALL_DISPATCH_FILTER_ALLOW;
    prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0);
    sigaction(SIGSYS, &previous_action, NULL);
}

#else

static void trap_system_calls(void)
{
}

static void stop_trapping(void)
{
}

#endif

static uint64_t page_faults(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return SANITIZED ? 0 : usage.ru_minflt + usage.ru_majflt;
}

static __attribute__((noinline)) void touch_stack(void)
{
    volatile char stack[64 * KIB];
    for (size_t i = 0; i < sizeof stack; i += KIB)
        stack[i] = 0;
}

void costs_begin(void)
{
    touch_stack();
    trap_system_calls();
    faults_before = page_faults(); /* twice, since the first call warms the handler */
    faults_before = page_faults();
    counted = (struct costs){0};
}

struct costs costs_end(void)
{
    struct costs costs = counted;
    costs.page_faults = page_faults() - faults_before;
    stop_trapping();
    return costs;
}

void check_no_costs(struct costs costs, const char *file, int line)
{
    if (!costs.allocations && !costs.system_calls && !costs.page_faults)
        return;
    print_error("%s:%d: %ju allocations, %ju page faults and %ju system calls (the last was %ld)\n",
                file, line, (uintmax_t)costs.allocations, (uintmax_t)costs.page_faults,
                (uintmax_t)costs.system_calls, costs.last_system_call);
    _fail(file, line);
}
