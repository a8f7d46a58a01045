/* A worker's journal of the chunk of a map that it is running. It has one writer, the worker.
 *
 * Invariant: `started` counts the items that the worker has begun, and the first `used` bytes of
 * `records` are the whole results of consecutive items. A result is published by one store, after
 * its bytes. So whenever the worker dies, the parent has every result that was finished, and knows
 * which item was running.
 *
 * The parent takes back the rest of a chunk by setting the cut bit. An item begins by a
 * compare-exchange that fails once the bit is set, so no item both runs and is taken back.
 *
 * _pool/shared/board.py has the parent's side, and empties the journal. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define AT_JOURNAL_CUT (UINT64_C(1) << 24)

typedef struct {
    _Atomic uint64_t started; /* | 63..25 task | 24 cut | 23..0 items | */
    _Atomic uint64_t first;   /* The same form, with the index of the first record's item. */
    _Atomic uint64_t used;
    char records[]; /* Each is a length of 32 bits and a pickle. */
} at_journal;

static inline bool at_journal_start_item(at_journal *journal) {
    uint64_t seen = atomic_load_explicit(&journal->started, memory_order_relaxed);
    return !(seen & AT_JOURNAL_CUT) &&
           atomic_compare_exchange_strong_explicit(&journal->started, &seen, seen + 1,
                                                   memory_order_acq_rel, memory_order_relaxed);
}

/* False if there is no room. The store releases to the parent's load of `used`. */
static inline bool at_journal_append(at_journal *journal, size_t capacity, const char *pickle,
                                     size_t size) {
    uint64_t used = atomic_load_explicit(&journal->used, memory_order_relaxed);
    uint32_t length = (uint32_t)size;
    if (used > capacity || sizeof length + size > capacity - used)
        return false;
    memcpy(journal->records + used, &length, sizeof length);
    memcpy(journal->records + used + sizeof length, pickle, size);
    atomic_store_explicit(&journal->used, used + sizeof length + size, memory_order_release);
    return true;
}
