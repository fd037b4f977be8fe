/* Raw AQL queues and signals. Needs no ROCm header.
 * On a CUDA device the create calls give KEEL_ERR_UNSUPPORTED. */
#ifndef KEEL_HSA_H
#define KEEL_HSA_H

#include <keel/keel.h>

KEEL_BEGIN_DECLS

typedef struct keel_queue keel_queue;
typedef struct keel_signal {
    uint64_t handle;
} keel_signal; /* an hsa_signal_t; 0 is none */
typedef struct keel_packet {
    uint32_t words[16];
} keel_packet; /* any AQL packet */

enum {
    KEEL_SIGNAL_POLLED = 1
}; /* raises no interrupt */
KEEL_API keel_status keel_signal_create(keel_device *device, int64_t value, uint32_t flags,
                                        keel_signal *out);
KEEL_API keel_status keel_signal_destroy(keel_device *device, keel_signal signal);
KEEL_API void keel_signal_store(keel_signal signal, int64_t value);
KEEL_API int64_t keel_signal_load(keel_signal signal);
/* Until the value is at most `value`, the time runs out or the device faults. */
KEEL_API keel_status keel_signal_wait(keel_device *device, keel_signal signal, int64_t value,
                                      keel_wait_mode mode, uint64_t timeout_ns);

/* keel_queue_opts.flags */
enum {
    KEEL_QUEUE_MULTI_PRODUCER = 1, /* otherwise one thread at a time */
    KEEL_QUEUE_DIRECT_DOORBELL =
        2, /* store to it without ROCr; creation fails where that is invalid */
    KEEL_QUEUE_TIMESTAMPS = 4
};

typedef struct keel_queue_opts {
    size_t struct_size;
    uint32_t slots, flags;
    keel_priority priority;
    uint32_t cu_mask_bits;
    const uint32_t *cu_mask;
} keel_queue_opts;

KEEL_API keel_status keel_queue_create(keel_device *device, const keel_queue_opts *opts,
                                       keel_queue **out);
KEEL_API keel_status keel_queue_destroy(keel_queue *queue);
KEEL_API void *keel_queue_native(keel_queue *queue); /* hsa_queue_t * */

/* Reserve, fill all but word 0, publish, ring. The doorbell never moves back and never
 * passes a slot that is not yet published. */
KEEL_API keel_status keel_queue_reserve(keel_queue *queue, uint32_t count, uint64_t timeout_ns,
                                        uint64_t *first_id);
KEEL_API keel_packet *keel_queue_slot(keel_queue *queue, uint64_t id);
KEEL_API void keel_queue_publish(keel_queue *queue, uint64_t id, uint32_t word0);
KEEL_API void keel_queue_ring(keel_queue *queue, uint64_t last_id);
/* All four steps, with one doorbell. */
KEEL_API keel_status keel_queue_submit(keel_queue *queue, const keel_packet *packets,
                                       uint32_t count, uint64_t timeout_ns);

typedef enum keel_scope {
    KEEL_SCOPE_NONE,
    KEEL_SCOPE_AGENT,
    KEEL_SCOPE_SYSTEM
} keel_scope;

/* Builders for packets in the caller's memory, with the barrier bit and system fences.
 * `kernargs` has kernarg_size bytes of KERNARG memory, or of HOST_VISIBLE memory followed by
 * keel_host_flush; hidden arguments are filled in. */
KEEL_API keel_status keel_packet_dispatch(keel_packet *packet, keel_queue *queue,
                                          keel_kernel *kernel, const keel_launch *launch,
                                          void *const *args, uint32_t arg_count, void *kernargs,
                                          keel_signal done);
KEEL_API keel_status keel_packet_barrier(keel_packet *packet, const keel_signal *deps,
                                         uint32_t count, keel_signal done);
KEEL_API void keel_packet_set_fences(keel_packet *packet, keel_scope acquire, keel_scope release);
/* Start and end of the packet that completed `done`, in CLOCK_MONOTONIC nanoseconds. */
KEEL_API keel_status keel_queue_packet_time(keel_queue *queue, keel_signal done, uint64_t *start_ns,
                                            uint64_t *end_ns);

KEEL_END_DECLS

#endif
