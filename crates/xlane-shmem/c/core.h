/* The untyped core, which is written in Rust, and the shorthands that routines.toml calls it by. */
#include <stdbool.h>
#include <string.h>

#include <pshmem.h>

/* Which routine was called, and on what: `Call` in src/call.rs. */
enum xl_class { XL_SIGNED, XL_UNSIGNED, XL_FLOAT };
typedef const struct {
    uint8_t width, class;
    char name[54];
} xl_call;

/* Who takes part in a collective: `Group` in src/entry/collectives.rs. */
typedef const struct {
    shmem_team_t team;
    bool is_active_set;
    int start, log_stride, size;
} xl_group;

/* What a wait or a test looks at: `Watch` in src/entry/waits.rs. */
typedef const struct {
    const void *ivars;
    size_t nelems;
    const int *status;
    int cmp;
    const void *values;
    bool value_for_each;
} xl_watch;

enum xl_atomic { XL_LOAD, XL_STORE, XL_SWAP, XL_ADD, XL_AND, XL_OR, XL_XOR };
enum xl_reduction { XL_AND_ALL, XL_OR_ALL, XL_XOR_ALL, XL_MAX_ALL, XL_MIN_ALL, XL_SUM_ALL, XL_PROD_ALL };
enum xl_patience { XL_TEST, XL_WAIT };
typedef void xl_combine(enum xl_reduction, void *into, const void *from);

/* In src/entry/. */
#pragma GCC visibility push(hidden)
void xl_load(void);
void xl_init(xl_call *);
void xl_finalize(xl_call *);
_Noreturn void xl_global_exit(xl_call *, int status);
_Noreturn void xl_null_argument(xl_call *, const char *name);

void *xl_ptr(xl_call *, const void *address, int pe);
void *xl_malloc(xl_call *, size_t size);
void *xl_calloc(xl_call *, size_t count, size_t size);
void *xl_align(xl_call *, size_t alignment, size_t size);
void *xl_realloc(xl_call *, void *block, size_t size);
void xl_free(xl_call *, void *block);

int xl_my_pe(xl_call *);
int xl_n_pes(xl_call *);
int xl_team_my_pe(xl_call *, shmem_team_t);
int xl_team_n_pes(xl_call *, shmem_team_t);
int xl_team_get_config(xl_call *, shmem_team_t, shmem_team_config_t *);
int xl_team_translate_pe(xl_call *, shmem_team_t from, int pe, shmem_team_t to);
int xl_team_split_strided(xl_call *, shmem_team_t, int start, int stride, int size,
                          const shmem_team_config_t *, shmem_team_t *);
int xl_team_split_2d(xl_call *, shmem_team_t, int width, const shmem_team_config_t *,
                     shmem_team_t *row, const shmem_team_config_t *, shmem_team_t *column);
void xl_team_destroy(xl_call *, shmem_team_t);
int xl_ctx_create(xl_call *, shmem_team_t, shmem_ctx_t *);
int xl_ctx_get_team(xl_call *, shmem_ctx_t, shmem_team_t *);

void xl_put(xl_call *, shmem_ctx_t, void *dest, const void *source, size_t nelems, int pe);
void xl_get(xl_call *, shmem_ctx_t, void *dest, const void *source, size_t nelems, int pe);
void xl_iput(xl_call *, shmem_ctx_t, void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst,
             size_t nelems, int pe);
void xl_iget(xl_call *, shmem_ctx_t, void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst,
             size_t nelems, int pe);
void xl_put_signal(xl_call *, shmem_ctx_t, void *dest, const void *source, size_t nelems,
                   uint64_t *sig_addr, uint64_t signal, int sig_op, int pe);
void xl_fence(xl_call *);
void xl_quiet(xl_call *);

uint64_t xl_atomic(xl_call *, shmem_ctx_t, enum xl_atomic, const void *at, uint64_t value, int pe);
uint64_t xl_compare_swap(xl_call *, shmem_ctx_t, void *at, uint64_t cond, uint64_t value, int pe);
void xl_set_lock(xl_call *, long *lock);
int xl_test_lock(xl_call *, long *lock);
void xl_clear_lock(xl_call *, long *lock);

bool xl_all(xl_call *, enum xl_patience, xl_watch *);
size_t xl_any(xl_call *, enum xl_patience, xl_watch *);
size_t xl_some(xl_call *, enum xl_patience, xl_watch *, size_t *indices);
uint64_t xl_signal_fetch(xl_call *, const uint64_t *sig_addr);
uint64_t xl_signal_wait_until(xl_call *, uint64_t *sig_addr, int cmp, uint64_t value);

int xl_barrier(xl_call *, xl_group *);
int xl_broadcast(xl_call *, xl_group *, void *dest, const void *source, size_t nelems, int root);
int xl_collect(xl_call *, xl_group *, void *dest, const void *source, size_t nelems);
int xl_fcollect(xl_call *, xl_group *, void *dest, const void *source, size_t nelems);
int xl_alltoall(xl_call *, xl_group *, void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst,
                size_t nelems);
int xl_reduce(xl_call *, xl_group *, enum xl_reduction, xl_combine *, void *dest,
              const void *source, size_t nelems);

/* In support.c: arithmetic on the types that Rust lacks. */
xl_combine xl_combine_longdouble, xl_combine_complexf, xl_combine_complexd;
#pragma GCC visibility pop

#define CLASS(T) ((T)0.5 != 0 ? XL_FLOAT : __real__(T)-1 < 1 ? XL_SIGNED : XL_UNSIGNED)

/* Defines the routine under its profiling name, and its own name as a weak alias. The parentheses
 * keep a C11 generic of the same name from expanding. */
#define ROUTINE(T, result, name, parameters, ...)             \
    result p##name parameters {                               \
        static xl_call call = {sizeof(T), CLASS(T), #name};   \
        (void)call;                                           \
        __VA_ARGS__                                           \
    }                                                         \
    result(name) parameters __attribute__((weak, alias("p" #name)));

#define CALL (&call)
#define OUT(pointer) (pointer ? pointer : (xl_null_argument(CALL, #pointer), pointer))
#define MASKED(config, mask) (mask & SHMEM_TEAM_NUM_CONTEXTS ? OUT(config) : NULL)

/* The shmem_ctx_ forms hide this behind their parameter. */
static const shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;

#define PUT xl_put(CALL, ctx, dest, source, nelems, pe)
#define GET xl_get(CALL, ctx, dest, source, nelems, pe)
#define STRIDED(copy) copy(CALL, ctx, dest, source, dst, sst, nelems, pe)
#define PUT_SIGNAL xl_put_signal(CALL, ctx, dest, source, nelems, sig_addr, signal, sig_op, pe)

/* Values cross as their bits, so that floating-point types need no functions of their own. */
#define ATOMIC(op, at, operand)                                    \
    ({                                                             \
        union { uint64_t bits; __typeof__(+*at) typed; } word = {0}; \
        word.typed = operand;                                      \
        word.bits = xl_atomic(CALL, ctx, op, at, word.bits, pe);   \
        word.typed;                                                \
    })
#define COMPARE_SWAP xl_compare_swap(CALL, ctx, dest, cond, value, pe)

#define WATCH_ONE(patience, cmp) \
    xl_all(CALL, patience, &(xl_watch){ivar, 1, NULL, cmp, &cmp_value, false})
#define SAME (&(xl_watch){ivars, nelems, status, cmp, &cmp_value, false})
#define EACH (&(xl_watch){ivars, nelems, status, cmp, cmp_values, true})

#define WORLD (&(xl_group){SHMEM_TEAM_WORLD})
#define TEAM (&(xl_group){team})
#define ACTIVE_SET (&(xl_group){SHMEM_TEAM_INVALID, true, PE_start, logPE_stride, PE_size})
#define REDUCE(group, op)                                                        \
    xl_reduce(CALL, group, op,                                                   \
              _Generic(*dest, long double: xl_combine_longdouble,                \
                  float _Complex: xl_combine_complexf,                           \
                  double _Complex: xl_combine_complexd, default: NULL),          \
              dest, source, nreduce)
