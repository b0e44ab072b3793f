/* The heap, global variables, threads and fork. Expects SHMEM_SYMMETRIC_SIZE=4m. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { MIB = 1 << 20, THREADS = 3, ROUNDS = 100 };

long initialised = 41;
static long constructed;
static const long constant[2] = {7, 8};
static char huge[1024 * MIB];

__attribute__((constructor)) static void construct(void) { constructed = 5; }

static void heap(void) {
    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 1) && !shmem_align(64, 0));
    CHECK(!shmem_malloc(64 * MIB) && !shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX / 2, 4));
    char *all = shmem_malloc_with_hints(4 * MIB, SHMEM_MALLOC_ATOMICS_REMOTE);
    memset(all, 1, 4 * MIB);
    shmem_free(all);

    long *zeros = shmem_calloc(100, sizeof *zeros);
    char *aligned = shmem_align(1 << 16, 1);
    CHECK(zeros[0] == 0 && zeros[99] == 0 && (uintptr_t)aligned % (1 << 16) == 0);
    shmem_barrier_all();
    long *theirs = shmem_ptr(zeros + 99, right);
    CHECK(!theirs == (shmem_team_translate_pe(SHMEM_TEAM_WORLD, right, SHMEM_TEAM_SHARED) < 0));
    if (theirs) *theirs = me + 1;
    else shmem_long_p(zeros + 99, me + 1, right);
    CHECK(shmem_ptr(zeros, me) == zeros && !shmem_realloc(zeros, 64 * MIB));
    zeros = shmem_realloc(zeros, MIB);
    CHECK(zeros[99] == left + 1);
    CHECK(!shmem_realloc(zeros, 0));
    shfree(aligned);
    shmem_free(shrealloc(NULL, 8));
    shmem_free(NULL);
}

static void globals(void) {
    long local = 0;
    CHECK(shmem_addr_accessible(&initialised, right) && !shmem_addr_accessible(&local, right));
    CHECK(!shmem_ptr(&local, me) && !shmem_ptr(huge, pes) && shmem_ptr(huge, me) == huge);
    CHECK(shmem_pe_accessible(pes - 1) && !shmem_pe_accessible(pes) && !shmem_pe_accessible(-1));
    CHECK(shmem_long_g(&initialised, right) == 41 && shmem_long_g(&constructed, right) == 5);
    CHECK(shmem_long_g(&constant[1], right) == 8);

    shmem_char_p(&huge[sizeof huge - 1], me + 1, right);
    shmem_barrier_all();
    CHECK(huge[sizeof huge - 1] == left + 1);
}

static void untouched_pages_cost_nothing(void) {
    unsigned char resident;
    uintptr_t page = getpagesize(), middle = (uintptr_t)(huge + sizeof huge / 2) / page * page;
    CHECK(mincore((void *)middle, page, &resident) == 0 && !(resident & 1));
}

static void a_child_has_its_own_globals(void) {
    static volatile long variable;
    int go[2], status;
    variable = 1;
    CHECK(pipe(go) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(go[0], &status, 1) == 1 && variable == 1 && initialised == 41);
        untouched_pages_cost_nothing();
        variable = 3;
        exit(0); /* Must not finalise in the parent's name. */
    }
    variable = 2;
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child);
    CHECK(status == 0 && variable == 2);
}

static atomic_long laps;
static atomic_bool initialising = 1;

static void *count_through_init(void *counted) {
    for (; initialising; laps++) ++*(long *)counted;
    return NULL;
}

static shmem_team_t own_team[THREADS];
static long hits, sums[THREADS];

static void *work(void *argument) {
    intptr_t thread = (intptr_t)argument;
    shmem_ctx_t ctx;
    CHECK(shmem_team_create_ctx(own_team[thread], SHMEM_CTX_PRIVATE, &ctx) == 0);
    for (int round = 0; round < ROUNDS; round++) {
        shmem_long_atomic_inc(&hits, right);
        shmem_ctx_long_atomic_inc(ctx, &hits, left);
        sums[thread] = round + thread;
        shmem_long_sum_reduce(own_team[thread], &sums[thread], &sums[thread], 1);
        CHECK(sums[thread] == (round + thread) * pes);
    }
    shmem_ctx_destroy(ctx);
    return NULL;
}

static void threads(void) {
    int level;
    shmem_query_thread(&level);
    CHECK(level == SHMEM_THREAD_MULTIPLE);
    pthread_t workers[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) {
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &own_team[i]) == 0);
        CHECK(pthread_create(&workers[i], NULL, work, (void *)i) == 0);
    }
    shmem_long_wait_until(&hits, SHMEM_CMP_EQ, 2 * THREADS * ROUNDS);
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i], NULL);
}

int main(void) {
    a_child_has_its_own_globals();

    /* A thread that writes to a global while the library starts loses no write. */
    pthread_t early;
    long counted = 0;
    CHECK(pthread_create(&early, NULL, count_through_init, &counted) == 0);
    start();
    initialising = 0;
    pthread_join(early, NULL);
    CHECK(laps == counted);

    heap();
    globals();
    a_child_has_its_own_globals();
    untouched_pages_cost_nothing();
    threads();
    finish();
    CHECK(initialised == 41);
}
