/* Ways for a job to end early. The argument picks one, and PE 1 is the one at fault. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define ON(name) if (strcmp(argv[1], name) == 0)

static long word[4], lock, psync[SHMEM_SYNC_SIZE];

static void busy_elsewhere(void) {
    for (;;) usleep(1000);
}

int main(int argc, char **argv) {
    long local = 0;
    shmem_team_t team;
    shmem_ctx_t ctx;
    CHECK(argc == 2);
    ON("before-init") shmem_long_p(word, 0, 0);
    start();
    char *block = shmem_malloc(64);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &team);
    shmem_team_create_ctx(team, 0, &ctx);
    ON("lock") if (me == 1) shmem_set_lock(&lock);
    printf("PE %d was here\n", me);
    shmem_barrier_all();

    ON("sizes") shmem_malloc(100 + me);
    ON("counts") shmem_long_sum_reduce(team, word, word, 1 + me);
    ON("after-finalize") shmem_finalize(), shmem_barrier_all();
    ON("old-team") shmem_team_destroy(team), shmem_team_sync(team);
    ON("old-context") shmem_team_destroy(team), shmem_ctx_long_p(ctx, word, 0, 0);
    if (me == 1) {
        ON("private") shmem_long_put(&local, word, 1, 0);
        ON("overrun") shmem_getmem(block, word, 1 << 30, 0);
        ON("overflow") shmem_long_put(word, word, SIZE_MAX / 4, 0);
        ON("null") shmem_putmem(word, NULL, 8, 0);
        ON("pe") shmem_long_atomic_inc(word, pes);
        ON("team-pe") shmem_ctx_long_g(ctx, word, -1);
        ON("context") shmem_ctx_long_g(SHMEM_CTX_INVALID, word, 0);
        ON("unaligned") shmem_long_atomic_inc((long *)(block + 1), 0);
        ON("stride") shmem_long_iput(word, word, 0, 1, 2, 0);
        ON("comparison") shmem_long_wait_until(word, 99, 0);
        ON("free") shmem_free(&local);
        ON("root") shmem_long_broadcast(team, word, word, 1, 7);
        ON("outsider") shmem_barrier(0, 0, 1, psync);
        ON("child") fork() ? (wait(NULL), exit(1)) : shmem_quiet();
        ON("early-return") return 0;
        ON("failure") return 5;
        ON("global-exit") shmem_global_exit(7);
        ON("global-success") shmem_global_exit(0);
        ON("killed") raise(SIGKILL);
        ON("killed-unwatched") raise(SIGKILL);
        ON("lock") raise(SIGKILL);
        ON("stuck") busy_elsewhere();
    }
    ON("killed-unwatched") busy_elsewhere();
    ON("global-exit") busy_elsewhere();
    ON("global-success") if (me == 0) shmem_finalize();
    ON("lock") shmem_set_lock(&lock);
    shmem_barrier_all();
    return finish();
}
