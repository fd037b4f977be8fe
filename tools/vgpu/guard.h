/*
 * Strict mode's way of seeing the CPU touch a page: the page is closed, and the fault is caught.
 * The caller holds the device lock.
 */
#ifndef KEEL_VGPU_GUARD_H
#define KEEL_VGPU_GUARD_H

#include <stdbool.h>
#include <stdint.h>

void guard_reset(void);

/*
 * Puts the model's SIGSEGV handler in front of the program's, again if the program has replaced it.
 * `judge` runs in the faulting thread, with the device lock, and lowers a guard that it knows.
 */
void guard_claim_faults(void (*judge)(uint64_t address));

/* Closes a page that the CPU could read and write. Returns whether it could. */
bool guard_raise(uint64_t page);
void guard_lower(uint64_t page);

bool guard_is_any_raised(void);

#endif
