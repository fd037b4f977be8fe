/* A program that uses the whole interface, and checks its results, while one call below it fails.
 */
#ifndef KEEL_TESTS_TOUR_H
#define KEEL_TESTS_TOUR_H

#include <keel/keel.h>

#include <stdbool.h>

struct tour_plan {
    char image_path[4096];
    const keel_ipc_handle *foreign_memory; /* another process's, or NULL */
    bool second_gpu;
    uint32_t config_flags;
};

/* The Keel call that the failure reaches must give an error and a message, and succeed when it is
 * made again. Gives whether any did: Keel may also cope, or ignore a release that fails. */
bool take_tour(const struct tour_plan *plan);

#endif
