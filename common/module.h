/* A module lasts while the user or a batch refers to it, and then until queued launches end. */
#ifndef KEEL_COMMON_MODULE_H
#define KEEL_COMMON_MODULE_H

#include <keel/base.h>

void module_retain(keel_module *module);
void module_release(keel_module *module);

#endif
