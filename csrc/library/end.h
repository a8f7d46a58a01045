/* What the two ends of a ring share: the role, and waiting for a record. */
#pragma once

#include "../core/ring/role.h"
#include "flag.h"

typedef struct {
    at_object object;
    at_end core;
    uint64_t max_message;
    at_record record; /* the one that is reserved or borrowed */
    bool in_record;
    atomics_flag *abort;
    at_arming arming;
} at_library_end;

atomics_status at_library_claim(at_library_end *end, at_side side);
void at_library_close(at_library_end *end, bool on_purpose);
void at_library_abort_on(at_library_end *end, atomics_flag *flag);
atomics_status at_library_wait_for_peer(at_library_end *end, double seconds);

/* Finds the next record, or room for this one, or says why not. */
atomics_status at_library_find_slowly(at_library_end *end, at_record *record, double seconds);

/* As that, but false leaves all waiting and explaining to it. */
__attribute__((always_inline)) static inline bool
at_library_try(at_library_end *end, at_side side, at_record *record, double seconds) {
    if (end->in_record || !at_end_is_ours(&end->core) || seconds != seconds ||
        (end->abort && at_flag_is_set(at_flag_of(end->abort))))
        return false;
    const at_cursor *cursor = &end->core.cursor;
    return (side == AT_PRODUCER ? at_ring_reserve(cursor, record) : at_ring_peek(cursor, record)) ==
           AT_OK;
}

static inline void at_library_publish(at_library_end *end, const at_record *record) {
    at_ring_advance(&end->core.cursor, record);
    at_end_publish(&end->core);
}

atomics_status at_library_misuse(const at_library_end *end);

/* Leaves the record that is reserved or borrowed, and hands it to the peer if it `commits`. */
static inline atomics_status at_library_leave(at_library_end *end, bool commits) {
    if (!end->in_record || !at_end_is_ours(&end->core))
        return at_library_misuse(end);
    end->in_record = false;
    if (commits)
        at_library_publish(end, &end->record);
    return ATOMICS_OK;
}

atomics_status at_library_damaged(const at_library_end *end);
