/* Pins: memory in the form that a NIC registers. */
#ifndef KEEL_PIN_H
#define KEEL_PIN_H

#include <keel/status.h>

KEEL_BEGIN_DECLS

typedef enum keel_route {
    KEEL_ROUTE_AUTO,   /* the first that suits the memory, in the order below */
    KEEL_ROUTE_HOST,   /* plain pages: register the address */
    KEEL_ROUTE_DMABUF, /* register the descriptor, at its offset */
    KEEL_ROUTE_PEERMEM /* register the device address, through a peer-memory driver */
} keel_route;

typedef struct keel_pin_info {
    size_t struct_size;
    void *address; /* the range, rounded outward to pages */
    size_t size;
    uint64_t dmabuf_offset; /* of `address` within the dma-buf */
    int dmabuf_fd;          /* owned by the pin; -1 on other routes */
    keel_route route;
} keel_pin_info;

/* A shareable pool's memory, another library's device memory, or host memory (for which the
 * device may be NULL). While the pin lives, a pool neither releases nor remaps the pages behind
 * it. Never covers less than was asked. */
KEEL_API keel_status keel_pin_create(keel_device *device, void *ptr, size_t size, keel_route route,
                                     keel_pin **out);
KEEL_API keel_status keel_pin_get_info(keel_pin *pin, keel_pin_info *info);

/* Deregister from the NIC first. */
KEEL_API keel_status keel_pin_destroy(keel_pin *pin);

/* Makes RDMA writes that have completed visible to a kernel that is already running, or gives
 * KEEL_ERR_UNSUPPORTED. Work queued after the completion needs no flush. */
KEEL_API keel_status keel_rdma_flush(keel_device *device);

KEEL_END_DECLS

#endif
