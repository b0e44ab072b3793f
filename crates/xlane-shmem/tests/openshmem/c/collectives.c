/* Teams, and collectives on teams and on active sets. Needs 2 to 4 PEs. */
#include <complex.h>

#include "check.h"

enum { MOST = 4 };
static const shmem_team_t world = SHMEM_TEAM_WORLD;
static long psync[SHMEM_SYNC_SIZE];

#define MOVE(N, T)                                                         \
    static void move_##N(void) {                                           \
        static T from[3 * MOST], to[3 * MOST];                             \
        for (int i = 0; i < 3 * MOST; i++) from[i] = 20 * me + i;          \
        CHECK(shmem_broadcast(world, to, from, 2, 1) == 0);                \
        CHECK(to[0] == 20 && to[1] == 21 && to[2] == 0);                   \
        shmem_sync(world);                                                 \
        CHECK(shmem_fcollect(world, to, from, 2) == 0);                    \
        for (int i = 0; i < 2 * pes; i++) CHECK(to[i] == (T)(i / 2 * 20 + i % 2)); \
        shmem_sync(world);                                                 \
        CHECK(shmem_collect(world, to, from, me) == 0);                    \
        for (int pe = 0, at = 0; pe < pes; pe++)                           \
            for (int i = 0; i < pe; i++) CHECK(to[at++] == (T)(20 * pe + i)); \
        shmem_sync(world);                                                 \
        CHECK(shmem_alltoall(world, to, from, 2) == 0);                    \
        for (int i = 0; i < 2 * pes; i++) CHECK(to[i] == (T)(i / 2 * 20 + 2 * me + i % 2)); \
        memset(to, 0, sizeof to);                                          \
        shmem_sync(world);                                                 \
        CHECK(shmem_alltoalls(world, to, from, 2, 3, 1) == 0);             \
        for (int pe = 0; pe < pes; pe++)                                   \
            CHECK(to[2 * pe] == (T)(20 * pe + 3 * me) && to[2 * pe + 1] == 0); \
    }
XLANE_SHMEM_EACH_RMA(MOVE)

/* Reduces on the team, or with `reduce` as given, and compares with a plain loop. */
#define REDUCES(T, value, step, reduce)                                    \
    {                                                                      \
        static T from[2], to[2];                                           \
        int pe = me;                                                       \
        from[0] = from[1] = value;                                         \
        reduce;                                                            \
        pe = 0;                                                            \
        T a = value, b;                                                    \
        for (pe = 1; pe < pes; pe++) b = value, a = step;                  \
        CHECK(to[0] == a && to[1] == a);                                   \
    }
#define ON_TEAM(N, op) CHECK(shmem_##op##_reduce(world, to, from, 2) == 0)
#define ON_SET(N, op) shmem_##N##_##op##_to_all(to, from, 2, 0, 0, pes, from, psync)

#define BITWISE(N, T, on)                          \
    REDUCES(T, 5 + 3 * pe, a & b, on(N, and))      \
    REDUCES(T, 5 + 3 * pe, a | b, on(N, or))       \
    REDUCES(T, 5 + 3 * pe, a ^ b, on(N, xor))
#define ORDERED(N, T, on)                          \
    REDUCES(T, pe - 1, a > b ? a : b, on(N, max))  \
    REDUCES(T, pe - 1, a < b ? a : b, on(N, min))
#define ARITHMETIC(N, T, on)                       \
    REDUCES(T, (T)(pe + 1.5 + I), a + b, on(N, sum)) \
    REDUCES(T, (T)(pe + 1.5 + I), a * b, on(N, prod))

static void reductions(void) {
#define X(N, T) BITWISE(N, T, ON_TEAM)
    XLANE_SHMEM_EACH_BITWISE(X)
#undef X
#define X(N, T) ORDERED(N, T, ON_TEAM)
    XLANE_SHMEM_EACH_RMA(X)
#undef X
#define X(N, T) ARITHMETIC(N, T, ON_TEAM)
    XLANE_SHMEM_EACH_ARITHMETIC(X)
#undef X
    BITWISE(short, short, ON_SET)
    ORDERED(longdouble, long double, ON_SET)
    ARITHMETIC(complexd, double complex, ON_SET)
}

static void large_and_in_place(void) {
    enum { COUNT = 100001 };
    long *numbers = shmem_malloc(COUNT * sizeof *numbers);
    long double *wide = shmem_malloc(COUNT * sizeof *wide);
    for (int i = 0; i < COUNT; i++) wide[i] = numbers[i] = i + me;
    shmem_sum_reduce(world, numbers, numbers, COUNT);
    shmem_max_reduce(world, wide, wide, COUNT);
    for (int i = 0; i < COUNT; i++) {
        CHECK(numbers[i] == (long)i * pes + pes * (pes - 1) / 2 && wide[i] == i + pes - 1);
        numbers[i] = i * me;
    }
    shmem_sync_all();
    shmem_broadcastmem(world, numbers, numbers, COUNT * sizeof *numbers, 1);
    for (int i = 0; i < COUNT; i++) CHECK(numbers[i] == i);
    CHECK(shmem_long_sum_reduce(world, NULL, NULL, 0) == 0);
    shmem_free(numbers);
    shmem_free(wide);
}

/* The odd PEs and the even ones work at the same time, each without the others. */
static void active_sets(void) {
    static int32_t from[MOST], to[MOST];
    int first = me % 2, size = (pes - first + 1) / 2, index = me / 2;
    for (int i = 0; i < MOST; i++) from[i] = 10 * me + i + 1;
    shmem_barrier(first, 1, size, psync);
    shmem_broadcast32(to, from, 1, 0, first, 1, size, psync);
    CHECK(to[0] == (index == 0 ? 0 : 10 * first + 1));
    shmem_sync(first, 1, size, psync);
    shmem_fcollect32(to, from, 1, first, 1, size, psync);
    for (int i = 0; i < size; i++) CHECK(to[i] == 10 * (first + 2 * i) + 1);
    shmem_sync(first, 1, size, psync);
    shmem_alltoall32(to, from, 1, first, 1, size, psync);
    for (int i = 0; i < size; i++) CHECK(to[i] == 10 * (first + 2 * i) + index + 1);
    shmem_sync(first, 1, size, psync);
    shmem_collect32(to, from + 2, index == 0, first, 1, size, psync);
    CHECK(to[0] == 10 * first + 3 && psync[0] == SHMEM_SYNC_VALUE);
}

static void teams(void) {
    shmem_team_t reversed, row, column, none;
    shmem_team_config_t config = {.num_contexts = 3}, read = {0};
    static int near;
    for (int pe = 0; pe < pes; pe++) near += shmem_ptr(&near, pe) != NULL;
    CHECK(shmem_team_n_pes(SHMEM_TEAM_SHARED) == near && shmem_sync(SHMEM_TEAM_SHARED) == 0);
    CHECK(shmem_team_split_strided(world, pes - 1, -1, pes, &config, SHMEM_TEAM_NUM_CONTEXTS, &reversed) == 0);
    CHECK(shmem_team_get_config(reversed, SHMEM_TEAM_NUM_CONTEXTS, &read) == 0 && read.num_contexts == 3);
    int index = pes - 1 - me;
    CHECK(shmem_team_my_pe(reversed) == index);

    CHECK(shmem_team_split_2d(reversed, 2, NULL, 0, &row, NULL, 0, &column) == 0);
    CHECK(shmem_team_my_pe(row) == index % 2 && shmem_team_my_pe(column) == index / 2);
    CHECK(shmem_team_translate_pe(column, 0, world) == pes - 1 - index % 2);
    CHECK(shmem_team_translate_pe(reversed, 1 - index % 2, column) == -1);

    /* A context numbers the PEs as its team does. */
    static int arrivals;
    shmem_ctx_t ctx;
    CHECK(shmem_team_create_ctx(column, 0, &ctx) == 0);
    CHECK(shmem_ctx_get_team(ctx, &none) == 0 && none == column);
    shmem_atomic_inc(ctx, &arrivals, 0);
    shmem_ctx_destroy(ctx);
    shmem_sync(column);
    CHECK(arrivals == (index < 2 ? shmem_team_n_pes(column) : 0));

    CHECK(shmem_team_split_strided(world, 1, 1, pes, NULL, 0, &none) != 0 && none == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_split_strided(none, 0, 1, 1, NULL, 0, &none) != 0);
    CHECK(shmem_team_my_pe(none) == -1 && shmem_team_n_pes(none) == -1);
    CHECK(shmem_team_create_ctx(none, 0, &ctx) != 0 && ctx == SHMEM_CTX_INVALID);
    shmem_team_destroy(none);
    shmem_team_destroy(row);
    shmem_team_destroy(column);
    shmem_team_destroy(reversed);
}

/* Only PE 0 runs out of teams, and all must hear of it. It then runs out of room to keep active
 * sets, which must work on all the same. */
static void too_many_teams(void) {
    static shmem_team_t made[1000];
    int count = 0;
    while (shmem_team_split_strided(world, 0, 1, 1, NULL, 0, &made[count]) == 0) {
        CHECK((made[count] != SHMEM_TEAM_INVALID) == (me == 0));
        CHECK(++count < 1000);
    }
    CHECK(count >= 128);
    for (int log_stride = 0; me == 0 && log_stride < 100; log_stride++) shmem_barrier(0, log_stride, 1, psync);
    for (int i = 0; me < 2 && i < 300; i++) shmem_barrier(0, 0, 2, psync);
    while (count--) shmem_team_destroy(made[count]);
    CHECK(shmem_team_split_strided(world, 0, 1, 1, NULL, 0, made) == 0);
}

#define RUN_MOVE(N, T) move_##N();

int main(void) {
    start();
    CHECK(pes >= 2 && pes <= MOST);
    XLANE_SHMEM_EACH_RMA(RUN_MOVE)
    reductions();
    large_and_in_place();
    active_sets();
    teams();
    too_many_teams();
    return finish();
}
