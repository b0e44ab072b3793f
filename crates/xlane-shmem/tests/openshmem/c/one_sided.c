/* Puts, gets, atomics, signals and waits: every type, through the C11 generics. */
#include "check.h"

static shmem_ctx_t ctx;

#define RMA(N, T)                                                          \
    static void rma_##N(void) {                                            \
        static T box[12];                                                  \
        static uint64_t flag;                                              \
        const T mine[2] = {me + 1, me + 2};                                \
        shmem_put(box, mine, 2, right);                                    \
        shmem_put_nbi(ctx, box + 2, mine, 1, right);                       \
        shmem_p(box + 3, 77, right);                                       \
        shmem_iput(ctx, box + 4, mine, 2, 1, 2, right);                    \
        shmem_fence();                                                     \
        shmem_ctx_quiet(ctx);                                              \
        shmem_put_signal(box + 8, mine, 1, &flag, 5, SHMEM_SIGNAL_SET, right); \
        shmem_put_signal_nbi(box + 9, mine, 2, &flag, 2, SHMEM_SIGNAL_ADD, right); \
        CHECK(shmem_signal_wait_until(&flag, SHMEM_CMP_GT, 5) == 7);       \
        CHECK(shmem_signal_fetch(&flag) == 7);                             \
        const T a = left + 1, b = left + 2;                                \
        const T expected[12] = {a, b, a, 77, a, 0, b, 0, a, a, b, 0};      \
        for (int i = 0; i < 12; i++) CHECK(box[i] == expected[i]);         \
        shmem_barrier_all();                                               \
        T got[6] = {0};                                                    \
        shmem_get(ctx, got, box, 1, right);                                \
        shmem_get_nbi(got + 1, box + 1, 1, right);                         \
        shmem_iget(got + 2, box + 4, 3, 2, 2, right);                      \
        shmem_quiet();                                                     \
        CHECK(got[0] == mine[0] && got[1] == mine[1] && got[3] == 0);      \
        CHECK(got[2] == mine[0] && got[5] == mine[1]);                     \
        CHECK(shmem_g((const T *)box + 3, right) == 77);                   \
    }
XLANE_SHMEM_EACH_RMA(RMA)

#define SIZED(N, T)                                                        \
    static void sized_##N(void) {                                          \
        static T box[6];                                                   \
        T mine[2] = {-1, me}, got[4] = {0};                                \
        shmem_put##N(box, mine, 2, right);                                 \
        shmem_ctx_iput##N(ctx, box + 3, mine, 2, 1, 2, right);             \
        shmem_barrier_all();                                               \
        CHECK(box[0] == (T)-1 && box[1] == (T)left && box[2] == 0 && box[5] == (T)left); \
        shmem_get##N##_nbi(got, box, 1, right);                            \
        shmem_iget##N(got + 2, box + 3, 1, 2, 2, right);                   \
        shmem_quiet();                                                     \
        CHECK(got[0] == (T)-1 && got[1] == 0 && got[3] == (T)me);          \
    }
XLANE_SHMEM_EACH_SIZED(SIZED)

#define SWAP(N, T)                                                         \
    static void swap_##N(void) {                                           \
        static T word[2];                                                  \
        T old;                                                             \
        shmem_atomic_set(word, (T)2.5, right);                             \
        CHECK(shmem_atomic_swap(ctx, word, -3, right) == (T)2.5);          \
        shmem_atomic_swap_nbi(&old, word, 4, right);                       \
        shmem_quiet();                                                     \
        CHECK(old == (T)-3 && shmem_atomic_fetch(word, right) == 4);       \
        shmem_atomic_fetch_nbi(&old, word + 1, right);                     \
        shmem_quiet();                                                     \
        CHECK(old == 0);                                                   \
    }
XLANE_SHMEM_EACH_EXTENDED_AMO(SWAP)

#define ADD(N, T)                                                          \
    static void add_##N(void) {                                            \
        static T word;                                                     \
        T old[3];                                                          \
        shmem_atomic_inc(&word, right);                                    \
        shmem_atomic_add(ctx, &word, 10, right);                           \
        CHECK(shmem_atomic_fetch_inc(&word, right) == 11);                 \
        CHECK(shmem_atomic_fetch_add(&word, -13, right) == 12);            \
        CHECK(shmem_atomic_compare_swap(&word, 0, 5, right) == (T)-1);     \
        CHECK(shmem_atomic_compare_swap(&word, -1, 5, right) == (T)-1);    \
        shmem_atomic_fetch_inc_nbi(old, &word, right);                     \
        shmem_atomic_fetch_add_nbi(old + 1, &word, 2, right);              \
        shmem_atomic_compare_swap_nbi(old + 2, &word, 8, 1, right);        \
        shmem_barrier_all();                                               \
        CHECK(old[0] == 5 && old[1] == 6 && old[2] == 8 && word == 1);     \
    }
XLANE_SHMEM_EACH_AMO(ADD)

#define BITS(N, T)                                                         \
    static void bits_##N(void) {                                           \
        static T word;                                                     \
        T old[3];                                                          \
        shmem_atomic_or(&word, 0xff, right);                               \
        shmem_atomic_and(&word, 0x13c, right);                             \
        shmem_atomic_xor(ctx, &word, 0x0f, right);                         \
        CHECK(shmem_atomic_fetch_or(&word, 0x06, right) == 0x33);          \
        CHECK(shmem_atomic_fetch_and(&word, 0x1e, right) == 0x37);         \
        CHECK(shmem_atomic_fetch_xor(&word, 0x03, right) == 0x16);         \
        shmem_atomic_fetch_or_nbi(old, &word, 0x03, right);                \
        shmem_atomic_fetch_and_nbi(old + 1, &word, 0x0e, right);           \
        shmem_atomic_fetch_xor_nbi(old + 2, &word, 0x03, right);           \
        shmem_barrier_all();                                               \
        CHECK(old[0] == 0x15 && old[1] == 0x17 && old[2] == 6 && word == 5); \
    }
XLANE_SHMEM_EACH_BITWISE_AMO(BITS)

#define OLD(N, T)                                                          \
    static void old_##N(void) {                                            \
        static T word;                                                     \
        shmem_set(&word, 1, right);                                        \
        shmem_inc(&word, right);                                           \
        shmem_add(&word, 2, right);                                        \
        CHECK(shmem_finc(&word, right) == 4 && shmem_fadd(&word, 2, right) == 5); \
        CHECK(shmem_cswap(&word, 7, 8, right) == 7 && shmem_swap(&word, 9, right) == 8); \
        CHECK(shmem_fetch(&word, right) == 9);                             \
        shmem_##N##_wait(&word, 0);                                        \
    }
XLANE_SHMEM_EACH_AMO(OLD)

#define WAIT(N, T)                                                         \
    static void wait_##N(void) {                                           \
        static T v[3];                                                     \
        const T each[3] = {1, 5, -1};                                      \
        const int skip_middle[3] = {0, 1, 0}, skip_all[3] = {1, 1, 1};     \
        size_t at[3];                                                      \
        CHECK(!shmem_test(v, SHMEM_CMP_NE, 0));                            \
        CHECK(shmem_test_any(v, 3, NULL, SHMEM_CMP_GT, 0) == SIZE_MAX);    \
        CHECK(shmem_test_some(v, 3, at, NULL, SHMEM_CMP_GT, 0) == 0);      \
        shmem_barrier_all();                                               \
        shmem_p(v, 1, right);                                              \
        shmem_p(v + 2, -1, right);                                         \
        shmem_wait_until(v, SHMEM_CMP_GE, 1);                              \
        shmem_wait_until_all(v, 3, skip_middle, SHMEM_CMP_NE, 0);          \
        shmem_wait_until_all_vector(v, 3, skip_middle, SHMEM_CMP_EQ, each); \
        CHECK(shmem_test(v + 2, SHMEM_CMP_LT, 1) == ((T)-1 < 1));          \
        CHECK(shmem_test_all_vector(v, 3, NULL, SHMEM_CMP_LE, each));      \
        CHECK(!shmem_test_all(v, 3, NULL, SHMEM_CMP_NE, 0));               \
        CHECK(shmem_test_all(v, 3, skip_all, SHMEM_CMP_EQ, 9));            \
        CHECK(shmem_wait_until_any(v, 3, skip_all, SHMEM_CMP_EQ, 9) == SIZE_MAX); \
        CHECK(shmem_wait_until_any_vector(v, 3, NULL, SHMEM_CMP_NE, each) == 1); \
        CHECK(shmem_test_any_vector(v, 3, NULL, SHMEM_CMP_LT, each) == 1); \
        CHECK(shmem_wait_until_some(v, 0, at, NULL, SHMEM_CMP_EQ, 9) == 0); \
        CHECK(shmem_test_some_vector(v, 3, at, NULL, SHMEM_CMP_NE, each) == 1 && at[0] == 1); \
        CHECK(shmem_wait_until_some_vector(v, 3, at, NULL, SHMEM_CMP_EQ, each) == 2); \
        CHECK(at[0] + at[1] == 2 && at[0] != at[1]);                       \
    }
XLANE_SHMEM_EACH_WATCHED(WAIT)

/* "A series of calls must eventually return" each element that meets the condition. */
static void any_starves_no_element(void) {
    static int a[4], b[2];
    int seen = 0;
    for (int i = 0; i < 1000; i++) {
        seen |= 1 << shmem_wait_until_any(a, 4, NULL, SHMEM_CMP_EQ, 0);
        seen |= 16 << shmem_test_any(b, 2, NULL, SHMEM_CMP_EQ, 0);
    }
    CHECK(seen == 63);
}

static void nothing_needs_no_address(void) {
    shmem_putmem(NULL, NULL, 0, right);
    shmem_getmem(NULL, NULL, 0, right);
    shmem_int_iput(NULL, NULL, 1, 1, 0, right);
    static uint64_t flag;
    shmem_putmem_signal(NULL, NULL, 0, &flag, 1, SHMEM_SIGNAL_SET, right);
    shmem_wait_until(&flag, SHMEM_CMP_EQ, 1);
}

static void a_lock_excludes(void) {
    static long lock, count;
    for (int i = 0; i < 200; i++) {
        shmem_set_lock(&lock);
        shmem_long_p(&count, shmem_long_g(&count, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&count, 0) == 200 * pes);
    if (me == 0) CHECK(shmem_test_lock(&lock) == 0);
    shmem_barrier_all();
    if (me != 0) CHECK(shmem_test_lock(&lock) == 1);
    shmem_barrier_all();
    if (me == 0) shmem_clear_lock(&lock);
}

#define RUN_RMA(N, T) rma_##N();
#define RUN_SIZED(N, T) sized_##N();
#define RUN_SWAP(N, T) swap_##N();
#define RUN_ADD(N, T) add_##N();
#define RUN_BITS(N, T) bits_##N();
#define RUN_OLD(N, T) old_##N();
#define RUN_WAIT(N, T) wait_##N();

int main(void) {
    start();
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    XLANE_SHMEM_EACH_RMA(RUN_RMA)
    XLANE_SHMEM_EACH_SIZED(RUN_SIZED)
    XLANE_SHMEM_EACH_EXTENDED_AMO(RUN_SWAP)
    XLANE_SHMEM_EACH_AMO(RUN_ADD)
    XLANE_SHMEM_EACH_BITWISE_AMO(RUN_BITS)
    XLANE_SHMEM_EACH_AMO(RUN_OLD)
    XLANE_SHMEM_EACH_WATCHED(RUN_WAIT)
    any_starves_no_element();
    nothing_needs_no_address();
    a_lock_excludes();
    shmem_ctx_destroy(ctx);
    return finish();
}
