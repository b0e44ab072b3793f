/* The header for extensions, which the specification requires. xlane has none. */
#include "shmem.h"
