/* Channels: messages to and from a kernel that stays resident.
 *
 * One thread sends and one receives. The kernel uses keel/channel_kernel.h. */
#ifndef KEEL_CHANNEL_H
#define KEEL_CHANNEL_H

#include <keel/status.h>

KEEL_BEGIN_DECLS

/* keel_channel_opts.flags */
enum {
    /* The kernel polls device memory, not across the bus. Needs a COHERENT region with
     * KEEL_REGION_CPU_ACCESS. */
    KEEL_CHANNEL_DEVICE_INBOX = 1
};

typedef struct keel_channel_opts {
    size_t struct_size;
    uint32_t slots;        /* messages in flight each way, a power of two up to 2^20; 64 */
    uint32_t message_size; /* in bytes, up to 65536; 64 */
    uint32_t flags;
    uint32_t reserved;
} keel_channel_opts;

/* Changes driver memory: on CUDA, create every channel before a resident kernel starts. */
KEEL_API keel_status keel_channel_create(keel_device *device, const keel_channel_opts *opts,
                                         keel_channel **out);

/* Closes the channel. Its memory goes once the work now queued on the device's streams has
 * finished; a kernel on a raw queue must have ended. Changes driver memory. */
KEEL_API keel_status keel_channel_destroy(keel_channel *channel);

/* Pass it as a kernel argument. */
KEEL_API void *keel_channel_device_ptr(keel_channel *channel);

/* Copy message_size bytes, waiting for room or for a message. The other side then also sees what
 * this one wrote to fine-grained memory beforehand. A fault gives KEEL_ERR_DEVICE_LOST. Once the
 * channel is closed, send gives KEEL_ERR_INVALID_ARGUMENT, and so does a receive that would have
 * to wait. */
KEEL_API keel_status keel_channel_send(keel_channel *channel, const void *message,
                                       uint64_t timeout_ns);
KEEL_API keel_status keel_channel_receive(keel_channel *channel, void *message,
                                          uint64_t timeout_ns);

/* Any thread may call it, more than once. The kernel's receive ends after the messages already
 * sent, and its send ends instead of waiting. */
KEEL_API keel_status keel_channel_close(keel_channel *channel);

KEEL_END_DECLS

#endif
