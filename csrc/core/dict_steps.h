/* Locks, lanes and steps: the part of a write that has to survive the writer's death. */
#pragma once

#include "dict_entry.h"
#include "lock.h"

/* Returns from the caller unless the status is AT_DICT_OK. */
#define AT_DICT_TRY(call)                                                                          \
    do {                                                                                           \
        at_dict_status tried = (call);                                                             \
        if (tried != AT_DICT_OK)                                                                   \
            return tried;                                                                          \
    } while (0)

static inline bool at_dict_has_failed(at_dict_status status) {
    return status == AT_DICT_CORRUPT || status == AT_DICT_NO_TOKEN;
}

/* Takes a lock that was found held, if its holder has died or has released it since. */
at_dict_status at_dict_take_over(at_dict_writer *writer, at_lock *lock);

/* Takes the lock of a bucket or a zone, and may spin for it. */
static inline at_dict_status at_dict_lock(at_dict_writer *writer, at_lock *lock) {
    return at_lock_take(lock, &writer->habits.pacer) == AT_OK ? AT_DICT_OK
                                                              : at_dict_take_over(writer, lock);
}

/* Sets `writer->lane` to a lane whose lists are empty. */
at_dict_status at_dict_enter_lane(at_dict_writer *writer);
/* Frees the lane's lists, or leaves that to the lane's next holder if a zone is busy. */
void at_dict_leave_lane(at_dict_writer *writer);
/* Frees what is on the lists of the writer's lane. */
at_dict_status at_dict_free_incoming(at_dict_writer *writer);
at_dict_status at_dict_free_outgoing(at_dict_writer *writer);
/* Frees what is on the other lanes' lists. AT_DICT_BUSY if a living writer has some of that. */
at_dict_status at_dict_tidy_lanes(at_dict_writer *writer);

/* Under the zone's lock: puts a free run at the front of the incoming list. */
void at_dict_take_run(at_dict_writer *writer, uint32_t zone, uint32_t unit, uint32_t units);

/* Under the bucket's lock: moves the entry that the walk is at, if any, to the outgoing list, which
 * must be empty. With `incoming_units`, the incoming entry takes its place. */
at_dict_status at_dict_relink(at_dict_writer *writer, const at_dict_walk *walk,
                              uint32_t incoming_units);

/* Unit 0 is never handed out. */
static inline uint32_t at_dict_zone_start(const at_dict *dict, uint32_t zone) {
    return zone ? zone * dict->zone_units : 1;
}

static inline uint32_t at_dict_zone_end(const at_dict *dict, uint32_t zone) {
    return (uint32_t)at_dict_least((uint64_t)(zone + 1) * dict->zone_units, dict->end_unit);
}

/* This is a snapshot, unless the zone's lock is held. */
static inline uint32_t at_dict_zone_free(const at_dict *dict, uint32_t zone) {
    uint32_t size = at_dict_zone_end(dict, zone) - at_dict_zone_start(dict, zone);
    return size - (uint32_t)at_dict_least(size, AT_PEEK(&dict->zones[zone].used));
}
