/* Locks, lanes and steps: the part of a write that has to survive the writer's death. */
#pragma once

#include "../sync/lock.h"
#include "entry.h"

static inline bool at_dict_has_failed(at_dict_status status) {
    return status == AT_DICT_CORRUPT || status == AT_DICT_NO_TOKEN || status == AT_DICT_STALE;
}

/* Takes a lock that was found held, if its holder has died or has released it since. */
at_dict_status at_dict_take_over(at_dict_writer *writer, at_lock *lock);

/* Takes a lock, unless the view is stale. With a pacer it may spin. */
static inline at_dict_status at_dict_lock_with(at_dict_writer *writer, at_lock *lock,
                                               at_pacer *pacer) {
    if (at_lock_take(lock, pacer) != AT_OK)
        return at_dict_take_over(writer, lock);
    if (!at_dict_is_stale(writer->dict))
        return AT_DICT_OK;
    at_lock_release(lock);
    return AT_DICT_STALE;
}

static inline at_dict_status at_dict_lock(at_dict_writer *writer, at_lock *lock) {
    return at_dict_lock_with(writer, lock, &writer->hints.pacer);
}

/* For a writer that has locked the walk's bucket while buckets were being split. Unless it returns
 * AT_DICT_OK, it has released the lock. AT_DICT_UNMET says to try again. */
at_dict_status at_dict_check_bucket(at_dict_writer *writer, at_dict_spot spot, at_dict_walk *walk);

/* Locks a chain's bucket, and starts a walk of that chain. */
AT_DICT_INLINE at_dict_status at_dict_lock_chain(at_dict_writer *writer, at_dict_spot spot,
                                                 at_dict_walk *walk) {
    at_dict_status status;
    do {
        uint64_t splits = at_dict_splits(writer->dict);
        if (!at_dict_locate(writer->dict, spot, splits, walk))
            return AT_DICT_CORRUPT;
        AT_DICT_TRY(at_dict_lock(writer, &walk->bucket->lock));
        bool is_quiet =
            at_dict_splits(writer->dict) == (splits & ~(uint64_t)AT_DICT_SPLIT_IS_UNFINISHED);
        status =
            __builtin_expect(is_quiet, 1) ? AT_DICT_OK : at_dict_check_bucket(writer, spot, walk);
    } while (status == AT_DICT_UNMET);
    AT_DICT_TRY(status);
    walk->version = RELAXED_LOAD(&walk->bucket->version);
    at_dict_rewind(walk, walk->chain);
    return AT_DICT_OK;
}

/* These two are for whoever may write to the bucket. Their releases pair with the acquires of
 * readers, in entry.h. The first points the entry at `previous`, or else the chain's start. */
AT_DICT_INLINE void at_dict_store_link(const at_dict *dict, at_dict_bucket *bucket, uint32_t chain,
                                       uint32_t previous, uint32_t target) {
    if (previous) {
        at_dict_word *link = &at_dict_words(dict, previous)[AT_DICT_LINK];
        atomic_store_explicit(link, RELAXED_LOAD(link) >> 32 << 32 | target, memory_order_release);
    } else
        atomic_store_explicit(&bucket->chain[chain % AT_DICT_CHAINS], target, memory_order_release);
}

static inline void at_dict_change_version(at_dict_bucket *bucket) {
    atomic_store_explicit(&bucket->version, RELAXED_LOAD(&bucket->version) + 1,
                          memory_order_release);
}

/* Whether the dict has buckets that are not in use yet. */
static inline bool at_dict_owes_splits(const at_dict *dict) {
    uint64_t splits = at_dict_splits(dict);
    return at_dict_rows(splits) * dict->home_buckets + ((uint32_t)splits >> 1) < dict->end_bucket;
}

/* Makes up to this many of those splits. The writer holds a lane, which keeps the dict from
 * shrinking. */
at_dict_status at_dict_split(at_dict_writer *writer, uint32_t count);

/* Takes this lane, and completes what its earlier holders have left undone. */
at_dict_status at_dict_take_lane(at_dict_writer *writer, at_dict_lane *lane);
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

/* This is a snapshot, unless the zone's lock is held. */
static inline uint32_t at_dict_zone_free(const at_dict *dict, uint32_t zone) {
    const at_dict_zone_span *place = &dict->zones[zone];
    uint32_t size = place->end - place->start;
    return size - (uint32_t)at_min(size, RELAXED_LOAD(&place->shared->used));
}
