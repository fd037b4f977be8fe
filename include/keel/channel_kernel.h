/* The kernel's half of a channel (keel/channel.h). */
#ifndef KEEL_CHANNEL_KERNEL_H
#define KEEL_CHANNEL_KERNEL_H

/* The layout, which compiled kernels depend on and which therefore never changes.
 *
 * A channel is two arrays of 64-bit words. Only the CPU writes the inbox, which
 * keel_channel_device_ptr gives; only the kernel writes the outbox. Each ends in a ring of slots.
 * Message n (from 0) goes in slot n % slots: its bytes from the slot's second word on, then n + 1
 * in the first word, with release order. A writer may be `slots` messages ahead of the reader. */
enum {
    /* Inbox: constants. */
    KEEL_CHANNEL_OUTBOX = 0,       /* the outbox's address */
    KEEL_CHANNEL_SLOTS = 1,        /* a power of two */
    KEEL_CHANNEL_MESSAGE_SIZE = 2, /* in bytes */
    KEEL_CHANNEL_STRIDE = 3,       /* of slots, in words */
    /* Inbox: becomes 1, after the last message. */
    KEEL_CHANNEL_CLOSED = 8,
    /* Outbox: messages that the kernel has sent, for a later kernel to go on from. */
    KEEL_CHANNEL_SENT = 8,
    /* Both: messages that this box's writer has taken from the other. */
    KEEL_CHANNEL_TAKEN = 16,
    KEEL_CHANNEL_FIRST_SLOT = 32
};

#ifndef KEEL_CHANNEL_LAYOUT_ONLY
#endif

#endif
