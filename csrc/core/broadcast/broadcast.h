/* A stream of contiguous records, written once by one publisher and read by many subscribers.
 *
 * Invariant: the publisher writes only below `capacity` plus the cursor of every slot that holds it
 * back. So the bytes from such a cursor to the tail are whole records, which nobody changes. A
 * record is published by one store of the tail, after its bytes, and a subscriber lets go of it by
 * one store of its cursor. A death at any instruction therefore leaves a valid stream.
 *
 * The publisher reads the slots only when it has used up the room that it last found, and never
 * counts on more than `capacity` beyond the tail of that moment. Joining is a handshake with that
 * scan, all sequentially consistent:
 *
 *   publisher: store the tail; read the slots
 *   joiner:    store a cursor that is no later than the tail; hold; read the tail, and start there
 *
 * Either the scan sees the hold, with a cursor no later than the start, or the joiner sees the
 * scan's tail. In both cases the publisher's room ends within `capacity` of the joiner's start.
 *
 * A slot's member word has its subscriber's token, so whoever finds that process dead may take the
 * slot or clear it, by compare-exchange. The publisher's role is a ring's (role.h). The successor
 * of a lost publisher stores `cut` before anything else and flags its first record, so each
 * ordinary subscriber learns of the loss at its point in the stream, once.
 *
 * Subscribers that want only the newest record hold nothing back: see latest.h. Nothing
 * read from shared memory is used before it is checked. */
#pragma once

#include "../ring/role.h"
#include "layout.h"

/* The publisher fills in kind and length; a subscriber is told them. */
typedef struct {
    uint8_t kind;
    bool in_spare;
    uint64_t length;
    char *payload;
    uint64_t position, offset; /* of its header among the records */
    uint64_t number;
} at_message;

/* These are private views, whose copies of shared words may lag and then understate what is
 * possible. */
typedef struct {
    at_broadcast *shared;
    uint64_t capacity, role;
    uint64_t tail, offset, count, newest;
    uint64_t limit;   /* what the slots allowed at the last scan */
    uint64_t horizon; /* as stored */
    uint64_t room;    /* the lesser of those two */
    uint64_t spare_needed_until;
    uint64_t progress, progress_seen_ns;
    uint32_t slowest; /* the slot that set the limit */
    bool after_cut;
    at_streak streak;
    at_pacer pacer;
} at_publisher;

typedef struct {
    at_broadcast *shared;
    at_subscriber_slot *slot;
    uint64_t capacity, member;
    uint64_t cut_reported;  /* an ordinal */
    uint32_t reported_peer; /* as in at_end */
    bool is_latest;
    at_streak streak;
    at_pacer pacer;
    uint64_t position, offset, tail; /* for an ordinary subscriber */
    struct {
        uint64_t seen; /* an ordinal */
        uint64_t number, missed;
        bool has_asked;
        uint32_t turn;     /* the one that was running when it asked */
        uint64_t asked_at; /* the ordinal of what was newest then */
    } latest;
} at_subscriber;

static inline at_post *at_post_at(at_broadcast *shared, uint64_t offset) {
    return (at_post *)((char *)(shared + 1) + offset);
}

static inline uint64_t at_post_span(uint64_t length) {
    return (length > AT_POST_ALIGNMENT ? AT_POST_ALIGNMENT : sizeof(at_post)) +
           ((length + sizeof(at_post) - 1) & -sizeof(at_post));
}

static inline char *at_post_payload(at_broadcast *shared, uint64_t offset, uint64_t length) {
    offset += sizeof(at_post);
    if (length > AT_POST_ALIGNMENT)
        offset += -offset % AT_POST_ALIGNMENT;
    return (char *)at_post_at(shared, offset);
}

/* The bytes that it takes among the records. */
static inline uint64_t at_message_span(const at_message *message) {
    return message->in_spare ? sizeof(at_post) : at_post_span(message->length);
}

static inline uint64_t at_offset_after(const at_message *message, uint64_t capacity) {
    uint64_t offset = message->offset + at_message_span(message);
    return offset == capacity ? 0 : offset;
}

/* Fills in a message whose offset is known from its header. False if that is nonsense. */
static inline bool at_message_parse(at_broadcast *shared, uint64_t capacity, uint64_t format,
                                    at_message *message) {
    message->kind = (uint8_t)(format & AT_POST_KIND);
    message->in_spare = format & AT_POST_IN_SPARE;
    message->length = format >> AT_POST_LENGTH_SHIFT;
    if (message->kind < AT_MESSAGE_BYTES || message->kind > AT_MESSAGE_PARCEL ||
        at_post_span(message->length) > capacity / 2 ||
        at_message_span(message) > capacity - message->offset)
        return false;
    message->payload =
        at_post_payload(shared, message->in_spare ? capacity : message->offset, message->length);
    return true;
}

/* publisher.c */

at_status at_publisher_claim(at_publisher *publisher, at_broadcast *shared, uint64_t capacity);
void at_publisher_release(at_publisher *publisher, bool on_purpose);

/* False in a forked child, which must leave its parent's end alone. */
static inline bool at_publisher_is_ours(const at_publisher *publisher) {
    return publisher->role >> AT_ROLE_TOKEN_SHIFT == at_token_if_taken();
}

/* Finds room for a message of at most at_broadcast_max_message, with a short busy wait if
 * `patient`. After AT_OK, write the payload and commit. After AT_WAIT, slot `slowest` is in the
 * way. */
at_status at_publisher_reserve(at_publisher *publisher, at_message *message, bool patient);

/* The same, but it first drops any dead subscriber that is in the way. */
at_status at_publisher_reserve_or_drop(at_publisher *publisher, at_message *message);

void at_publisher_commit(at_publisher *publisher, const at_message *message);

/* subscriber.c */

/* AT_BUSY if every slot has a live subscriber. */
at_status at_subscriber_join(at_subscriber *subscriber, at_broadcast *shared, uint64_t capacity,
                             bool latest);
void at_subscriber_leave(at_subscriber *subscriber);

static inline bool at_subscriber_is_ours(const at_subscriber *subscriber) {
    return subscriber->member >> AT_MEMBER_TOKEN_SHIFT == at_token_if_taken();
}

/* Finds the next message, with a short busy wait if `patient`, and takes nothing. AT_CUT is a loss
 * that has yet to be reported. */
at_status at_subscriber_find(at_subscriber *subscriber, at_message *message, bool patient);

/* The same, but it reports a publisher that is gone as AT_CLOSED or AT_LOST. Never AT_CUT. */
at_status at_subscriber_find_or_explain(at_subscriber *subscriber, at_message *message);

/* Whether at_subscriber_find would give anything but AT_WAIT. It changes nothing. */
bool at_subscriber_has_news(const at_subscriber *subscriber);

/* Whether at_subscriber_find_or_explain would give anything but AT_WAIT. It changes nothing. */
bool at_subscriber_is_ready(const at_subscriber *subscriber);

/* Lets go of the message that an ordinary subscriber has found. */
void at_subscriber_advance(at_subscriber *subscriber, const at_message *message);
