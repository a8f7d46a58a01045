/* Messages in hand: those that a receiver has taken from a queue, and is not yet done with.
 *
 * Such a record stays where it is, and a slot has its address. One word of the slot says who holds
 * it, that it has been returned, or that the slot is free. So the holder finishes or returns it
 * with one store, and needs neither a lock nor room. Receivers take returned records before the
 * head's. They also review the slots now and then, and return those whose holders have died.
 *
 * Invariant: each message that is not done is ahead of the head, in one slot, or among the dead
 * letters. A move between two of those is two writes, made under a lock. The side's intent names
 * the move first, so whoever takes the lock from a dead holder undoes or completes it:
 *
 *   take     fill a slot; commit the head, or the returned slot    no commit: free the new slot
 *   bury     commit the dead letters' tail; free the slot          a commit: free the slot
 *   requeue  commit the queue's tail; count the letter as gone     a commit: count it
 *
 * A record in a slot is never overwritten. A sender reads the head and then the slots, and a slot
 * is filled before the head passes its record. A record that moves between slots could slip past
 * that scan, so `handoffs` changes while it is in both, and the sender scans again. An extent's
 * file stays while a slot needs it, and the queue does not go home while a slot needs that extent.
 *
 * Unless it says otherwise, each function here needs the lock of the operation's side. */
#pragma once

#include "extents.h"

static inline uint64_t at_table_slots(int level) {
    return level ? UINT64_C(64) << 2 * level : AT_FIRST_SLOTS;
}

/* A slot's number has its table's level above these bits. */
#define AT_SLOT_LEVEL_SHIFT 32

#define FOR_EACH_SLOT(slot, number, tables)                                                        \
    for (uint64_t number = 0; number >> AT_SLOT_LEVEL_SHIFT < (uint64_t)(tables)->levels;          \
         number = at_next_slot(number))                                                            \
        for (at_slot *slot = at_slot_in(tables, number); slot; slot = NULL)

static inline uint64_t at_next_slot(uint64_t number) {
    uint64_t level = number >> AT_SLOT_LEVEL_SHIFT;
    return (uint32_t)number + 1 < at_table_slots((int)level) ? number + 1
                                                             : (level + 1) << AT_SLOT_LEVEL_SHIFT;
}

/* NULL if there is no such slot. */
static inline at_slot *at_slot_in(const at_tables *tables, uint64_t number) {
    uint64_t level = number >> AT_SLOT_LEVEL_SHIFT;
    bool exists = level < (uint64_t)tables->levels && (uint32_t)number < at_table_slots((int)level);
    return exists ? tables->slots[level] + (uint32_t)number : NULL;
}

static inline at_tables *at_own_tables(const at_queue_op *op) {
    return &op->user->view[op->side].tables;
}

static inline uint64_t at_slot_holder(uint64_t state) { return state % AT_SLOT_ONE_MESSAGE; }

static inline uint64_t at_slot_left(uint64_t state) { return state / AT_SLOT_ONE_MESSAGE; }

static inline bool at_slot_is_returned(uint64_t state) {
    return at_slot_holder(state) == AT_SLOT_FAILED || at_slot_holder(state) == AT_SLOT_RETURNED;
}

/* How many of its deliveries count. */
static inline uint64_t at_slot_deliveries(at_slot *slot, uint64_t state) {
    return ORDERED_LOAD(&slot->deliveries) - (at_slot_holder(state) == AT_SLOT_RETURNED);
}

/* Whether it is to be a dead letter, if it is returned or its holder is dead. */
static inline bool at_slot_is_doomed(at_slot *slot, uint64_t state) {
    return at_slot_deliveries(slot, state) >= ORDERED_LOAD(&slot->limit);
}

/* The extent of the records that the slot keeps, or AT_NO_EXTENT. */
#define AT_NO_EXTENT UINT64_MAX
static inline uint64_t at_slot_extent(at_slot *slot) {
    return ORDERED_LOAD(&slot->state) && ORDERED_LOAD(&slot->limit) ? ORDERED_LOAD(&slot->extent)
                                                                    : AT_NO_EXTENT;
}

static inline bool at_has_slots(const at_queue_user *user) {
    return __builtin_expect(ORDERED_LOAD(&user->ledger->has_slots) != 0, 0) &&
           user->queue == user->main;
}

/* tables.c. The first needs no lock, if the tables are the caller's own. */
at_queue_status at_tables_map(at_queue_op *op, at_tables *tables);
void at_tables_unmap(at_queue_user *user, at_tables *tables, int from_level);
/* Removes the last tables, if their slots are free and keep no file. */
void at_tables_trim(at_queue_op *op);

/* slots.c */

/* Whether any slot keeps a record of this extent. If that cannot be known, it is true. */
bool at_slots_keep(at_queue_op *op, uint64_t extent);
/* The receivers' tables have to be mapped. */
bool at_slots_are_in_use(at_queue_op *op);
/* Lowers `*floor`, which was the head's position, to the first record in a slot of this extent. */
at_queue_status at_slots_find_floor(at_queue_op *op, uint64_t *floor);
/* Removes the extent that a slot has stopped keeping, if nothing else needs it. */
void at_slot_settle(at_queue_op *op, at_slot *slot);
/* Sets the operation's source to the first returned slot. AT_QUEUE_WAIT if there is none. */
at_queue_status at_slots_find_returned(at_queue_op *op, bool must_review);
/* Chooses the slot for a take. AT_QUEUE_NO_ROOM if every slot is in use. */
at_queue_status at_slots_find_free(at_queue_op *op);
/* Commits a take that involves a slot. */
bool at_slots_commit_take(at_queue_op *op);

/* review.c */

#define AT_MOST_BETWEEN_REVIEWS_NS 100000000

/* Returns what the dead held, and removes what is no longer needed. */
at_queue_status at_slots_review(at_queue_op *op);
void at_intent_state(at_queue_op *op, uint64_t subject, uint64_t state, uint64_t source,
                     uint64_t before);
at_queue_status at_intent_settle(at_queue_op *op);
