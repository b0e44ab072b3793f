/* Deprecated: include <shmemx.h>. */
#include "../shmemx.h"
