/* What the test programs share. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, __func__, #condition))

static inline void failed(const char *file, int line, const char *function, const char *condition) {
    fprintf(stderr, "%s:%d: in %s, this is false: %s\n", file, line, function, condition);
    _Exit(9);
}

/* The PEs stand in a ring. */
static int me, pes, left, right;

static inline void start(void) {
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    left = (me + pes - 1) % pes;
    right = (me + 1) % pes;
}

/* The runner counts these lines, so a PE that leaves early is missed. */
static inline int finish(void) {
    shmem_finalize();
    puts("passed");
    return 0;
}
