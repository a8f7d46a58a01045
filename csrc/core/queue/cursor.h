/* Publishing where one side of a queue stands, which is more than one word.
 *
 * There are two stored cursors, and the end's word says which is current. The lock's holder fills
 * in the other and then advances the word, so a death leaves the old cursor or the new. A cursor is
 * overwritten only after the word has moved on, so a reader that finds the word unchanged after
 * reading a cursor has read a whole one. No reader ever waits for a writer. */
#pragma once

#include "layout.h"

typedef struct {
    uint64_t messages, bytes;
    at_address at;
} at_queue_cursor;

/* Counts and positions wrap around, and returned messages can take them below zero. */
static inline int64_t at_ahead(uint64_t this, uint64_t that) { return (int64_t)(this - that); }

/* Acquires what at_queue_cursor_commit released; sequentially consistent for the bell's recheck. */
static inline uint64_t at_end_word(at_queue_end *end) {
    return atomic_load_explicit(&end->word, memory_order_seq_cst);
}

static inline at_stored_cursor *at_queue_cursor_for(at_queue_end *end, uint64_t word) {
    return &end->cursor[word / AT_QUEUE_COMMIT % 2];
}

static inline at_queue_cursor at_queue_cursor_load(at_stored_cursor *stored, memory_order order) {
    return (at_queue_cursor){atomic_load_explicit(&stored->messages, order),
                             atomic_load_explicit(&stored->bytes, order),
                             {atomic_load_explicit(&stored->extent, order),
                              atomic_load_explicit(&stored->start, order),
                              atomic_load_explicit(&stored->position, order)}};
}

/* For anyone. Returns the word that goes with the cursor. */
static inline uint64_t at_queue_cursor_read(at_queue_end *end, at_queue_cursor *cursor) {
    for (uint64_t word = at_end_word(end), again;; word = again) {
        /* Acquiring a field of a later commit makes the word before that commit visible. */
        *cursor = at_queue_cursor_load(at_queue_cursor_for(end, word), memory_order_acquire);
        if ((again = at_end_word(end)) == word)
            return word;
    }
}

/* For the holder of this side's lock, which orders it. */
static inline uint64_t at_queue_cursor_read_own(at_queue_end *end, at_queue_cursor *cursor) {
    uint64_t word = atomic_load_explicit(&end->word, memory_order_relaxed);
    *cursor = at_queue_cursor_load(at_queue_cursor_for(end, word), memory_order_relaxed);
    return word;
}

/* Advances *word. If the word has changed, as by a shutdown, it is false and *word is updated. */
static inline bool at_queue_cursor_commit(at_queue_end *end, uint64_t *word,
                                          const at_queue_cursor *cursor) {
    uint64_t next = *word + AT_QUEUE_COMMIT;
    at_stored_cursor *stored = at_queue_cursor_for(end, next);
    /* These release to at_queue_cursor_read's acquiring loads. */
    atomic_store_explicit(&stored->messages, cursor->messages, memory_order_release);
    atomic_store_explicit(&stored->bytes, cursor->bytes, memory_order_release);
    atomic_store_explicit(&stored->extent, cursor->at.extent, memory_order_release);
    atomic_store_explicit(&stored->start, cursor->at.start, memory_order_release);
    atomic_store_explicit(&stored->position, cursor->at.position, memory_order_release);
    if (!atomic_compare_exchange_strong_explicit(&end->word, word, next, memory_order_seq_cst,
                                                 memory_order_seq_cst))
        return false;
    *word = next;
    return true;
}

static inline bool at_queue_cursors_sane(const at_queue_cursor *head, const at_queue_cursor *tail) {
    int64_t messages = at_ahead(tail->messages, head->messages);
    int64_t bytes = at_ahead(tail->bytes, head->bytes);
    return messages >= 0 && bytes >= 0 && messages <= bytes / AT_RECORD_HEADER &&
           (messages || !bytes);
}
