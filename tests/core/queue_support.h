/* Numbered messages through a queue, for its tests. */
#pragma once

#include "scratch_queue.h"
#include "support.h"

enum { HOME = 512, LONGEST = 400 };
#define QUEUE_BYTES queue_bytes(HOME)

static const at_queue_shape UNBOUNDED = {.home_bytes = HOME};

static inline at_queue_op turn_for(at_queue_user *user, at_side side) {
    return (at_queue_op){.user = user, .side = side, .may_be_slow = true, .kind = AT_QUEUE_PICKLE};
}

static inline uint64_t length_of(uint64_t number) { return 8 + scramble(number) % LONGEST; }

static inline void fill_in(at_queue_op *op, char *payload, uint64_t number) {
    char content[8 + LONGEST];
    memset(content, (int)(number % 251), sizeof content);
    memcpy(content, &number, 8);
    at_extent_write(op, payload, content, length_of(number));
}

static inline uint64_t number_in(const at_queue_op *op) {
    uint64_t number;
    memcpy(&number, op->payload, 8);
    CHECK(op->kind == AT_QUEUE_PICKLE && op->length == length_of(number));
    for (uint64_t i = 8; i < op->length; i++)
        CHECK((uint8_t)op->payload[i] == number % 251);
    return number;
}

/* Waits at whichever bell the last attempt named, as Queue does. */
static inline at_queue_status begin(at_queue_op *op) {
    at_queue *queue = op->user->queue;
    at_queue_status status = at_queue_begin(op);
    while (status == AT_QUEUE_WAIT || status == AT_QUEUE_BUSY) {
        at_queue_status obstacle = status;
        bool for_lock = obstacle == AT_QUEUE_BUSY;
        AWAIT(for_lock ? &queue->side[op->side].lock.bell : &queue->moved[!op->side],
              for_lock || op->side == AT_CONSUMER ? AT_BELL_ONE : AT_BELL_ALL,
              (status = at_queue_begin(op)) != obstacle);
    }
    return status;
}

static inline at_queue_status begin_put(at_queue_op *op, at_queue_user *user, uint64_t number) {
    *op = turn_for(user, AT_PRODUCER);
    op->length = length_of(number);
    op->growth = (at_growth){AT_EXTENT_PAGE, number % 3 == 0};
    at_queue_status status = begin(op);
    if (status == AT_QUEUE_OK)
        fill_in(op, op->payload, number);
    return status;
}

static inline at_queue_status put(at_queue_user *user, uint64_t number) {
    at_queue_op op;
    at_queue_status status = begin_put(&op, user, number);
    return status == AT_QUEUE_OK ? at_queue_finish(&op) : status;
}

static inline at_queue_status get(at_queue_user *user, uint64_t *number) {
    at_queue_op op = turn_for(user, AT_CONSUMER);
    at_queue_status status = begin(&op);
    if (status != AT_QUEUE_OK)
        return status;
    *number = number_in(&op);
    return at_queue_finish(&op);
}

/* It gives up at once if nothing waits. */
static inline at_queue_status borrow(at_queue_user *user, uint64_t limit, at_take_option options,
                                     at_held *held, uint64_t *number) {
    for (;;) {
        at_queue_op op = turn_for(user, AT_CONSUMER);
        op.limit = limit;
        op.options = options;
        at_queue_status status = at_queue_begin(&op);
        if (status == AT_QUEUE_NO_ROOM) {
            op = turn_for(user, AT_CONSUMER);
            op.growth.bytes = at_queue_next_table_bytes(user);
            CHECK(at_queue_add_table(&op) <= AT_QUEUE_BUSY);
        } else if (status == AT_QUEUE_OK) {
            *number = number_in(&op);
            status = at_queue_finish(&op);
            *held = op.held;
            return status;
        } else if (status != AT_QUEUE_BUSY)
            return status;
    }
}

static inline void finish(at_queue_user *user, const at_held *held) {
    if (at_held_finish(user, held))
        at_held_tidy(user, held);
}

/* Puts the message, and in the same step ends the slot or dead letter that it comes from. */
static inline at_queue_status move(at_queue_user *to, uint64_t number, uint64_t subject,
                                   uint64_t state) {
    at_queue_op op = turn_for(to, AT_PRODUCER);
    op.length = length_of(number);
    op.growth.bytes = AT_EXTENT_PAGE;
    op.subject = subject;
    op.subject_state = state;
    at_queue_status status = begin(&op);
    if (status != AT_QUEUE_OK)
        return status;
    fill_in(&op, op.payload, number);
    return at_queue_finish(&op);
}

static inline void bury(at_queue_user *user, at_queue_user *letters, const at_held *held,
                        uint64_t number) {
    CHECK(move(letters, number, held->number + 1, held->state) == AT_QUEUE_OK);
    if (at_held_forget(user, held))
        at_held_tidy(user, held);
}

/* False if there is no dead letter. */
static inline bool requeue_one(at_queue_user *user, at_queue_user *letters) {
    at_queue_op op = turn_for(letters, AT_CONSUMER);
    op.bookmark = &(at_queue_cursor){0};
    at_queue_status status;
    while ((status = at_queue_begin(&op)) == AT_QUEUE_BUSY)
        continue;
    if (status == AT_QUEUE_WAIT)
        return false;
    CHECK(status == AT_QUEUE_OK);
    uint64_t number = number_in(&op);
    CHECK(at_queue_finish(&op) == AT_QUEUE_OK);
    status = move(user, number, op.cursor.messages, 0);
    CHECK(status == AT_QUEUE_OK || status == AT_QUEUE_OVERTAKEN);
    return true;
}
