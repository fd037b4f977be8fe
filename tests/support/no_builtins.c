/* Linked with --wrap, this empties the library's image of built-in kernels. */
#include <stddef.h>

const size_t __wrap_builtins_amd_size = 0;
