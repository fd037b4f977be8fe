/* Statuses and error messages. */
#ifndef KEEL_STATUS_H
#define KEEL_STATUS_H

#include <keel/base.h>

KEEL_BEGIN_DECLS

/* Errors are negative. */
typedef enum keel_status {
    KEEL_OK = 0,
    KEEL_NOT_READY = 1, /* still pending, or full; not an error, and leaves no message */
    KEEL_ERR_INVALID_ARGUMENT = -1,
    KEEL_ERR_INVALID_POINTER = -2, /* foreign, interior or already freed */
    KEEL_ERR_NO_DEVICE = -3,       /* the message lists what was tried and why it failed */
    KEEL_ERR_UNSUPPORTED = -4,
    KEEL_ERR_OUT_OF_MEMORY = -5,
    KEEL_ERR_LIMIT = -6, /* streams, signals, descriptors, locked memory, BAR space */
    KEEL_ERR_BUSY = -7,  /* something still depends on the object */
    KEEL_ERR_BAD_MODULE = -8,
    KEEL_ERR_NOT_FOUND = -9,
    KEEL_ERR_DEVICE_LOST = -10, /* a GPU fault; lasts until exit; destroy calls still succeed */
    KEEL_ERR_FORKED = -11,      /* called in the child of a process that had used Keel */
    KEEL_ERR_SYSTEM = -12       /* any other driver or OS failure */
} keel_status;

/* The version of the library in use, as "major.minor.patch". */
KEEL_API const char *keel_version(void);

/* The enumerator's name, such as "KEEL_ERR_BUSY". Never NULL. */
KEEL_API const char *keel_status_name(keel_status status);

/* This thread's latest failure: what failed, the figures, and what to do. Never NULL. The text
 * is valid until the thread's next Keel call, and means nothing after a call that succeeded. */
KEEL_API const char *keel_last_error(void);

/* The hsa_status_t, CUresult or errno behind that failure, or 0 if Keel itself refused. */
KEEL_API int keel_last_native_error(void);

KEEL_END_DECLS

#endif
