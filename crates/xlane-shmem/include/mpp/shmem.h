/* Deprecated: include <shmem.h>. */
#include "../shmem.h"
