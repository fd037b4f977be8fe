/* Channels to a resident kernel. */
#ifndef KEEL_COMMON_CHANNEL_H
#define KEEL_COMMON_CHANNEL_H

#include <keel/base.h>

/* Closes the device's channels, so that resident kernels end and their streams can drain. */
void channel_close_device(keel_device *device);

#endif
