/* What Rust cannot say. */
#include "core.h"

/* Runs before the program's own constructors, and so before it can have started a thread. */
__attribute__((constructor)) static void load(void) { xl_load(); }

/* The elements come as bytes, which need not be aligned. */
#define COMBINE(name, T, unless_a_sum)                                           \
    void xl_combine_##name(enum xl_reduction op, void *into, const void *from) { \
        typedef T __attribute__((aligned(1))) unaligned;                         \
        T a = *(unaligned *)into, b = *(const unaligned *)from;                  \
        *(unaligned *)into = op == XL_SUM_ALL ? a + b : unless_a_sum;            \
    }

COMBINE(longdouble, long double, op == XL_PROD_ALL ? a * b : (op == XL_MAX_ALL) == (a > b) ? a : b)
COMBINE(complexf, float _Complex, a * b)
COMBINE(complexd, double _Complex, a * b)
