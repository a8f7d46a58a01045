/* What every layout in shared memory is made of. Each concept has a layout.h of its own, and
 * docs/formats.md specifies every stored byte. Named segments outlast releases, so a change to a
 * layout needs a new version of that kind, and a migration. All zeroes is a fresh object.
 *
 *   bell | 31..2 times rung | 1 wake all | 0 wake one |
 */
#pragma once

#include <assert.h>
#include <stdatomic.h>

#include "../../os/os_api.h"
#include "api.h"

/* Two cache lines: x86 prefetches lines in pairs, and some ARM cores have 128-byte lines. */
#define AT_LINE 128

static_assert(ATOMIC_LLONG_LOCK_FREE == 2 && ATOMIC_INT_LOCK_FREE == 2 &&
                  ATOMIC_SHORT_LOCK_FREE == 2 && ATOMIC_CHAR_LOCK_FREE == 2,
              "atomics that fall back on a lock do not work between processes");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the layout is little-endian");

typedef _Atomic uint32_t at_bell;
#define AT_BELL_ONE 1u
#define AT_BELL_ALL 2u

#define RELAXED_LOAD(word) atomic_load_explicit(word, memory_order_relaxed)
#define RELAXED_STORE(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define RELEASE_STORE(word, value) atomic_store_explicit(word, value, memory_order_release)
#define ORDERED_LOAD(word) atomic_load_explicit(word, memory_order_seq_cst)
#define ORDERED_STORE(word, value) atomic_store_explicit(word, value, memory_order_seq_cst)

static inline uint64_t at_min(uint64_t one, uint64_t other) { return one < other ? one : other; }

#define AT_MAX_AXES 64 /* This is NumPy's limit for an array. */

/* A record of a ring or a queue starts with one word, which has its length above its kind. */
#define AT_RECORD_HEADER 8
#define AT_RECORD_LENGTH_SHIFT 8
