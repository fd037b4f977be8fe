/* The CPU's branch of tools/kernels/portable.h, which is compiled as plain C. */
#ifndef KEEL_CUDA_DOUBLE_CPU_KERNEL_H
#define KEEL_CUDA_DOUBLE_CPU_KERNEL_H

#include <stdbool.h>
#include <stddef.h>

#include "cpu_abi.h"

#ifndef __kernel /* which is a marker while the kernels are being listed */
#define __kernel static
#endif
#define __global
#define __private
#define __constant const
#define __local    declare_shared_memory_with_SHARED_ARRAY
#define KERNEL     __kernel
#define SHARED

#define SHARED_ARRAY(type, name, count)                                                            \
    static const char name##_key;                                                                  \
    type *const name = keel_cpu_services->shared(&name##_key, sizeof(type) * (count))

#define dynamic_shared()  keel_cpu_services->shared(NULL, 0)
#define get_local_id(d)   keel_cpu_services->index(CPU_LOCAL_ID, d)
#define get_group_id(d)   keel_cpu_services->index(CPU_GROUP_ID, d)
#define get_local_size(d) keel_cpu_services->index(CPU_LOCAL_SIZE, d)
#define get_num_groups(d) keel_cpu_services->index(CPU_GROUP_COUNT, d)
#define block_barrier()   keel_cpu_services->barrier()
#define short_sleep()     keel_cpu_services->sleep()
#define trap()            keel_cpu_services->stop()
#define fence_system()    __atomic_thread_fence(__ATOMIC_SEQ_CST)

#define CPU_ATOMIC(kind, type, word, value, expected)                                              \
    ((type)keel_cpu_services->atomic(kind, word, sizeof(type), value, expected))

#define atomic_add_u32(word, value)           CPU_ATOMIC(CPU_ADD, uint, word, value, 0)
#define atomic_add_u64(word, value)           CPU_ATOMIC(CPU_ADD, ulong, word, value, 0)
#define atomic_add_shared_u32(word, value)    CPU_ATOMIC(CPU_ADD, uint, word, value, 0)
#define atomic_add_system_u32(word, value)    CPU_ATOMIC(CPU_ADD_SYSTEM, uint, word, value, 0)
#define atomic_add_system_u64(word, value)    CPU_ATOMIC(CPU_ADD_SYSTEM, ulong, word, value, 0)
#define atomic_cas_u32(word, expected, value) CPU_ATOMIC(CPU_REPLACE, uint, word, value, expected)
#define load_acquire_u32(word)                CPU_ATOMIC(CPU_LOAD, uint, word, 0, 0)
#define load_acquire_u64(word)                CPU_ATOMIC(CPU_LOAD, ulong, word, 0, 0)
#define store_release_u32(word, value)        CPU_ATOMIC(CPU_STORE, uint, word, value, 0)
#define store_release_u64(word, value)        CPU_ATOMIC(CPU_STORE, ulong, word, value, 0)

/* For keel/channel_kernel.h. */
#define KEEL_PORT_FUNCTION INLINE
#define KEEL_PORT_GLOBAL
#define KEEL_PORT_LOAD(value, word)  ((value) = load_acquire_u64(word))
#define KEEL_PORT_STORE(word, value) store_release_u64(word, value)
#define KEEL_PORT_PAUSE()            short_sleep()
#define KEEL_PORT_TRAP()             trap()

#endif
