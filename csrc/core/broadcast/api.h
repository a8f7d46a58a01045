/* The broadcast channel, as Python calls it. */
#pragma once

#include "../base/api.h"

/* Sizes and offsets of layout.h. */
typedef struct {
    size_t published_bell, published_mark, joined_bell, slot_bell, slot_mark, slot_bytes;
    uint32_t slots;
    uint64_t least_capacity, most_capacity, capacity_step;
} at_broadcast_layout_facts;
extern const at_broadcast_layout_facts at_broadcast_layout;

/* What a record's payload is. */
typedef enum {
    AT_MESSAGE_BYTES = 1, /* the contents of a bytes object */
    AT_MESSAGE_PICKLE,
    AT_MESSAGE_PARCEL, /* as in base/parcel.h */
} at_message_kind;

uint64_t at_broadcast_bytes(uint64_t capacity);
uint64_t at_broadcast_max_message(uint64_t capacity);

/* A snapshot, which only reads. It counts the subscribers that live and have finished joining. */
typedef struct {
    at_status publisher; /* AT_WAIT if there never was one, AT_BUSY, AT_CLOSED or AT_LOST */
    uint32_t generation; /* changes with every publisher */
    uint32_t ordinary, latest;
    uint64_t published;    /* messages */
    uint64_t unread_bytes; /* of the ordinary subscriber that is furthest behind */
} at_broadcast_survey;
at_status at_broadcast_look(void *broadcast, at_broadcast_survey *survey);
