/* Facts about the kernel driver that ROCr does not pass on. These only read; any thread may call.
 */
#ifndef KEEL_HSA_KFD_H
#define KEEL_HSA_KFD_H

#include "driver.h"

/* KEEL_ERR_NO_DEVICE, with the cure, if /dev/kfd or the GPUs' render nodes cannot be opened. */
keel_status kfd_check_access(void);

#endif
