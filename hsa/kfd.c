/* Facts about the kernel driver that ROCr does not pass on. */
#include "kfd.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

keel_status kfd_check_access(void)
{
    int fd = open("/dev/kfd", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return fail_native(KEEL_ERR_NO_DEVICE, errno, "/dev/kfd: %s", strerror(errno));
    close(fd);
    return KEEL_OK;
}
