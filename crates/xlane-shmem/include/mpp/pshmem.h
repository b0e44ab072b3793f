/* Deprecated: include <pshmem.h>. */
#include "../pshmem.h"
