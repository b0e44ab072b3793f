/* OpenSHMEM 1.5 on xlane's symmetric heap. */
#ifndef XLANE_SHMEM_H
#define XLANE_SHMEM_H

#include <stddef.h>
#include <stdint.h>

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 5
#define SHMEM_MAX_NAME_LEN 256
#define SHMEM_VENDOR_STRING "xlane"

#define SHMEM_THREAD_SINGLE 0
#define SHMEM_THREAD_FUNNELED 1
#define SHMEM_THREAD_SERIALIZED 2
#define SHMEM_THREAD_MULTIPLE 3

#define SHMEM_CMP_EQ 1
#define SHMEM_CMP_NE 2
#define SHMEM_CMP_GT 3
#define SHMEM_CMP_GE 4
#define SHMEM_CMP_LT 5
#define SHMEM_CMP_LE 6

#define SHMEM_SIGNAL_SET 1
#define SHMEM_SIGNAL_ADD 2

#define SHMEM_MALLOC_ATOMICS_REMOTE 1L
#define SHMEM_MALLOC_SIGNAL_REMOTE 2L

/* Handles are numbers that the library checks. They are pointers only to have types of their own. */
typedef struct xlane_shmem_team *shmem_team_t;
#define SHMEM_TEAM_INVALID ((shmem_team_t)0)
#define SHMEM_TEAM_WORLD ((shmem_team_t)1)
#define SHMEM_TEAM_SHARED ((shmem_team_t)2)

typedef struct {
    int num_contexts;
} shmem_team_config_t;
#define SHMEM_TEAM_NUM_CONTEXTS 1L

typedef struct xlane_shmem_ctx *shmem_ctx_t;
#define SHMEM_CTX_INVALID ((shmem_ctx_t)0)
#define SHMEM_CTX_DEFAULT ((shmem_ctx_t)1)
#define SHMEM_CTX_SERIALIZED 1L
#define SHMEM_CTX_PRIVATE 2L
#define SHMEM_CTX_NOSTORE 4L

/* Deprecated. The library never touches pSync or pWrk. */
#define SHMEM_SYNC_VALUE 0L
#define SHMEM_SYNC_SIZE 1
#define SHMEM_BARRIER_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_BCAST_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_COLLECT_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALL_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALLS_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_MIN_WRKDATA_SIZE 1

/* Deprecated spellings. */
#define _SHMEM_MAJOR_VERSION SHMEM_MAJOR_VERSION
#define _SHMEM_MINOR_VERSION SHMEM_MINOR_VERSION
#define _SHMEM_MAX_NAME_LEN SHMEM_MAX_NAME_LEN
#define _SHMEM_VENDOR_STRING SHMEM_VENDOR_STRING
#define _SHMEM_CMP_EQ SHMEM_CMP_EQ
#define _SHMEM_CMP_NE SHMEM_CMP_NE
#define _SHMEM_CMP_GT SHMEM_CMP_GT
#define _SHMEM_CMP_GE SHMEM_CMP_GE
#define _SHMEM_CMP_LT SHMEM_CMP_LT
#define _SHMEM_CMP_LE SHMEM_CMP_LE
#define _SHMEM_SYNC_VALUE SHMEM_SYNC_VALUE
#define _SHMEM_BARRIER_SYNC_SIZE SHMEM_BARRIER_SYNC_SIZE
#define _SHMEM_BCAST_SYNC_SIZE SHMEM_BCAST_SYNC_SIZE
#define _SHMEM_COLLECT_SYNC_SIZE SHMEM_COLLECT_SYNC_SIZE
#define _SHMEM_REDUCE_SYNC_SIZE SHMEM_REDUCE_SYNC_SIZE
#define _SHMEM_REDUCE_MIN_WRKDATA_SIZE SHMEM_REDUCE_MIN_WRKDATA_SIZE

__extension__ typedef float _Complex xlane_shmem_complexf;
__extension__ typedef double _Complex xlane_shmem_complexd;
#define XLANE_SHMEM_NORETURN __attribute__((__noreturn__))

#include "xlane-shmem/types.h"

#ifdef __cplusplus
extern "C" {
#endif
#include "xlane-shmem/routines.h"
#ifdef __cplusplus
}
#endif

#if !defined(__cplusplus) && defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

#define XLANE_SHMEM_FIRST(first, ...) (first)
#define XLANE_SHMEM_SECOND(first, second, ...) (second)
#define XLANE_SHMEM_CASE(name, type, prefix, suffix) , type: prefix##name##suffix

/* Choosing by the element, not by the pointer, lets it be const or volatile. */
#define XLANE_SHMEM_CHOOSE(types, prefix, suffix, pointer) \
    _Generic(*pointer types(XLANE_SHMEM_CASE, prefix, suffix))

/* The argument that decides the type: the first, unless that is a handle. */
#define XLANE_SHMEM_POINTER(...)                           \
    _Generic(XLANE_SHMEM_FIRST(__VA_ARGS__, 0),            \
        shmem_ctx_t: XLANE_SHMEM_SECOND(__VA_ARGS__, 0),   \
        shmem_team_t: XLANE_SHMEM_SECOND(__VA_ARGS__, 0),  \
        default: XLANE_SHMEM_FIRST(__VA_ARGS__, 0))

#define XLANE_SHMEM_GENERIC(types, suffix, ...) \
    XLANE_SHMEM_CHOOSE(types, shmem_, suffix, XLANE_SHMEM_POINTER(__VA_ARGS__))(__VA_ARGS__)

#define XLANE_SHMEM_GENERIC_CTX(types, suffix, ...)                                                 \
    _Generic(XLANE_SHMEM_FIRST(__VA_ARGS__, 0),                                                     \
        shmem_ctx_t: XLANE_SHMEM_CHOOSE(types, shmem_ctx_, suffix, XLANE_SHMEM_POINTER(__VA_ARGS__)), \
        default: XLANE_SHMEM_CHOOSE(types, shmem_, suffix, XLANE_SHMEM_POINTER(__VA_ARGS__)))(__VA_ARGS__)

#include "xlane-shmem/generics.h"

#define shmem_sync(...)                         \
    _Generic(XLANE_SHMEM_FIRST(__VA_ARGS__, 0), \
        shmem_team_t: shmem_team_sync, default: shmem_sync)(__VA_ARGS__)

#endif /* C11 */
#endif
