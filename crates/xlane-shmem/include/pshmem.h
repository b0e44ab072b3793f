/* The profiling interface: every routine again, with a `p` in front of its name. A tool defines
 * shmem_x, which is weak in the library, and calls pshmem_x. */
#ifndef XLANE_PSHMEM_H
#define XLANE_PSHMEM_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif
#include "xlane-shmem/shifted.h"
#ifdef __cplusplus
}
#endif

#endif
