/*
 * Lets one OpenCL C source compile for AMD, for PTX and, under the CUDA double, for the CPU.
 *
 * No OpenCL library is linked, so a kernel has the language's scalar types and what is listed here.
 *
 *   KERNEL void name(__global T *p, uint n)    blocks of up to 1024; no `__local` arguments, whose
 *                                              size differs between the targets
 *   get_global_id, get_local_id, get_group_id, get_global_size, get_local_size, get_num_groups
 *   SHARED_ARRAY(T, name, count);              at a kernel's outermost scope
 *   SHARED T *p = dynamic_shared();            follows the arrays, with their alignment only
 *   block_barrier()
 *   atomic_add_u32, atomic_add_u64, atomic_cas_u32     device scope; they return the old value
 *   atomic_add_system_u32, atomic_add_system_u64       system scope
 *   atomic_add_shared_u32                              on shared memory
 *   load_acquire_u32, load_acquire_u64, store_release_u32, store_release_u64, fence_system
 *                                                      system scope
 *   short_sleep()                              call it in every turn of a polling loop
 *   trap()
 */
#ifndef KEEL_KERNELS_PORTABLE_H
#define KEEL_KERNELS_PORTABLE_H

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define INLINE static inline __attribute__((always_inline, unused))

#define BY_DIMENSION(prefix, d) ((d) == 0 ? prefix##x() : (d) == 1 ? prefix##y() : prefix##z())

#if defined(__AMDGCN__)

#define KERNEL                          __kernel __attribute__((amdgpu_flat_work_group_size(1, 1024)))
#define SHARED                          __local
#define SHARED_ARRAY(type, name, count) __local type name[count] __attribute__((aligned(16)))

INLINE uint get_local_id(uint d)
{
    return BY_DIMENSION(__builtin_amdgcn_workitem_id_, d);
}

INLINE uint get_group_id(uint d)
{
    return BY_DIMENSION(__builtin_amdgcn_workgroup_id_, d);
}

/* Sizes come from the hidden arguments since code object v5, and from the packet before that. */
INLINE uint get_local_size(uint d)
{
#if KEEL_CODE_OBJECT_VERSION >= 5
    return ((__constant ushort *)__builtin_amdgcn_implicitarg_ptr())[6 + d];
#else
    return ((__constant ushort *)__builtin_amdgcn_dispatch_ptr())[2 + d];
#endif
}

INLINE uint get_num_groups(uint d)
{
#if KEEL_CODE_OBJECT_VERSION >= 5
    return ((__constant uint *)__builtin_amdgcn_implicitarg_ptr())[d];
#else
    return ((__constant uint *)__builtin_amdgcn_dispatch_ptr())[3 + d] / get_local_size(d);
#endif
}

INLINE SHARED void *dynamic_shared(void)
{
    return (SHARED void *)(ulong)__builtin_amdgcn_groupstaticsize();
}

INLINE void block_barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#define ATOMIC_ADD(name, space, type, scope)                                                       \
    INLINE type name(space type *word, type value)                                                 \
    {                                                                                              \
        return __opencl_atomic_fetch_add((volatile space atomic_##type *)word, value,              \
                                         __ATOMIC_ACQ_REL, __OPENCL_MEMORY_SCOPE_##scope);         \
    }
ATOMIC_ADD(atomic_add_u32, __global, uint, DEVICE)
ATOMIC_ADD(atomic_add_u64, __global, ulong, DEVICE)
ATOMIC_ADD(atomic_add_system_u32, __global, uint, ALL_SVM_DEVICES)
ATOMIC_ADD(atomic_add_system_u64, __global, ulong, ALL_SVM_DEVICES)
ATOMIC_ADD(atomic_add_shared_u32, __local, uint, WORK_GROUP)

INLINE uint atomic_cas_u32(__global uint *word, uint expected, uint value)
{
    __opencl_atomic_compare_exchange_strong((volatile __global atomic_uint *)word, &expected, value,
                                            __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE,
                                            __OPENCL_MEMORY_SCOPE_DEVICE);
    return expected;
}

/* In OpenCL C, the __atomic builtins have only device scope. */
#define LOAD_AND_STORE(suffix, type)                                                               \
    INLINE type load_acquire_##suffix(const __global type *word)                                   \
    {                                                                                              \
        return __opencl_atomic_load((volatile __global atomic_##type *)word, __ATOMIC_ACQUIRE,     \
                                    __OPENCL_MEMORY_SCOPE_ALL_SVM_DEVICES);                        \
    }                                                                                              \
    INLINE void store_release_##suffix(__global type *word, type value)                            \
    {                                                                                              \
        __opencl_atomic_store((volatile __global atomic_##type *)word, value, __ATOMIC_RELEASE,    \
                              __OPENCL_MEMORY_SCOPE_ALL_SVM_DEVICES);                              \
    }
LOAD_AND_STORE(u32, uint)
LOAD_AND_STORE(u64, ulong)

#define fence_system() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "")
#define short_sleep()  __builtin_amdgcn_s_sleep(2)

#ifdef __GFX11__
/* clang 22 crashes on a trap inside a loop for these GPUs, so the kernel faults instead. */
#define trap() (*(volatile __global uint *)8 = 0, __builtin_amdgcn_endpgm())
#else
#define trap() __builtin_trap()
#endif

#elif defined(__NVPTX__)

#define KERNEL                          __kernel __attribute__((flatten))
#define SHARED                          __local
#define SHARED_ARRAY(type, name, count) __local type name[count] __attribute__((aligned(16)))

#define get_local_id(d)   ((uint)BY_DIMENSION(__nvvm_read_ptx_sreg_tid_, d))
#define get_group_id(d)   ((uint)BY_DIMENSION(__nvvm_read_ptx_sreg_ctaid_, d))
#define get_local_size(d) ((uint)BY_DIMENSION(__nvvm_read_ptx_sreg_ntid_, d))
#define get_num_groups(d) ((uint)BY_DIMENSION(__nvvm_read_ptx_sreg_nctaid_, d))

/* The symbol survives into a cubin, and tells the CUDA double which source an image came from. */
__asm__(".visible .global .b8 keel_source_" KEEL_SOURCE_NAME ";\n"
        ".extern .shared .align 16 .b8 keel_dynamic_shared[];");

INLINE SHARED void *dynamic_shared(void)
{
    ulong address;
    __asm__("mov.u64 %0, keel_dynamic_shared;" : "=l"(address));
    return (SHARED void *)address;
}

/* Written as PTX because clang drops the ordering and the scope of its own atomics here. */
#define ATOMIC_ADD(name, space, type, instruction, reg)                                            \
    INLINE type name(space type *word, type value)                                                 \
    {                                                                                              \
        type old;                                                                                  \
        __asm__ volatile(instruction " %0, [%1], %2;"                                              \
                         : "=" reg(old)                                                            \
                         : "l"((ulong)word), reg(value)                                            \
                         : "memory");                                                              \
        return old;                                                                                \
    }
ATOMIC_ADD(atomic_add_u32, __global, uint, "atom.acq_rel.gpu.global.add.u32", "r")
ATOMIC_ADD(atomic_add_u64, __global, ulong, "atom.acq_rel.gpu.global.add.u64", "l")
ATOMIC_ADD(atomic_add_system_u32, __global, uint, "atom.acq_rel.sys.global.add.u32", "r")
ATOMIC_ADD(atomic_add_system_u64, __global, ulong, "atom.acq_rel.sys.global.add.u64", "l")
ATOMIC_ADD(atomic_add_shared_u32, __local, uint, "atom.acq_rel.cta.shared.add.u32", "r")

INLINE uint atomic_cas_u32(__global uint *word, uint expected, uint value)
{
    uint old;
    __asm__ volatile("atom.acq_rel.gpu.global.cas.b32 %0, [%1], %2, %3;"
                     : "=r"(old)
                     : "l"(word), "r"(expected), "r"(value)
                     : "memory");
    return old;
}

#define LOAD_AND_STORE(suffix, type, reg)                                                          \
    INLINE type load_acquire_##suffix(const __global type *word)                                   \
    {                                                                                              \
        type value;                                                                                \
        __asm__ volatile("ld.acquire.sys.global." #suffix " %0, [%1];"                             \
                         : "=" reg(value)                                                          \
                         : "l"(word)                                                               \
                         : "memory");                                                              \
        return value;                                                                              \
    }                                                                                              \
    INLINE void store_release_##suffix(__global type *word, type value)                            \
    {                                                                                              \
        __asm__ volatile("st.release.sys.global." #suffix " [%0], %1;" ::"l"(word), reg(value)     \
                         : "memory");                                                              \
    }
LOAD_AND_STORE(u32, uint, "r")
LOAD_AND_STORE(u64, ulong, "l")

#define block_barrier() __syncthreads()
#define fence_system()  __asm__ volatile("fence.sc.sys;" ::: "memory")
#define short_sleep()   __asm__ volatile("nanosleep.u32 64;")
#define trap()          __asm__ volatile("trap;")

#else
#include "cpu_kernel.h" /* the CUDA double's */
#endif

INLINE ulong get_global_id(uint d)
{
    return (ulong)get_group_id(d) * get_local_size(d) + get_local_id(d);
}

INLINE ulong get_global_size(uint d)
{
    return (ulong)get_num_groups(d) * get_local_size(d);
}

#endif
