/* The payload of a queue. Each version lies in what the last left unused, so that a migration which
 * is cut short harms nothing.
 *
 *   queue   | put side | get side | bells, growth | tail | head | home chunk ... |   (128 a box)
 *   record  | 63..8 payload length | 7..0 kind | payload, padded to 8 |
 *   word    | 63..1 commits so far; the lowest of these bits picks the place | 0 shut |
 *   chunk   | 63..29 tag | 28..1 size in pages | 0 on disk |, or 0 for the home chunk
 *
 * Any chunk but the home one is a file of records and nothing else. */
#pragma once

#include "layout.h"
#include "queue_api.h"
#include "shared_folder.h"

#define AT_QUEUE_IS_SHUT UINT64_C(1)
#define AT_QUEUE_COMMIT UINT64_C(2)

#define AT_CHUNK_HOME UINT64_C(0)
#define AT_CHUNK_ON_DISK UINT64_C(1)
#define AT_CHUNK_TAG_SHIFT 29
#define AT_CHUNK_PAGE 4096
#define AT_CHUNK_MOST_PAGES ((UINT64_C(1) << (AT_CHUNK_TAG_SHIFT - 1)) - 1)

/* A record's address. Positions count bytes along the whole queue, and `start` is the position at
 * which this chunk was entered, so the offset is (position - start) modulo the chunk's size. It is
 * also the payload of a link. */
typedef struct {
    uint64_t chunk, start, position;
} at_address;

#define AT_LINK_SPAN (AT_RECORD_HEADER + sizeof(at_address))

/* Where one side stands. `bytes` is what the messages so far count against a capacity. */
typedef struct {
    _Atomic uint64_t messages, bytes, chunk, start, position;
} at_stored_place;

typedef struct {
    uint64_t old_index; /* version 1's */
    _Atomic uint64_t word;
    at_stored_place place[2];
    char pad[AT_LINE - 96];
} at_queue_end;

typedef struct {
    at_lock lock;
    uint64_t old_seen; /* version 1's */
    /* A chunk that the lock's holder is adding or leaving. Unless this side stands in it, the next
     * holder removes it. */
    _Atomic uint64_t loose_chunk;
    /* The rest is for senders. Times are of CLOCK_MONOTONIC, in nanoseconds. */
    _Atomic uint64_t last_bytes; /* of the last message offered to a bounded queue */
    _Atomic uint64_t claim_since, claim_renewed, claim_bytes;
    _Atomic uint64_t large_at; /* when a message last had use for a large chunk */
    char pad[AT_LINE - 72];
} at_queue_side;

typedef struct {
    at_queue_side side[2]; /* by at_side */
    uint64_t unused[3];
    at_bell moved[2]; /* by at_side: rung when that side commits */
    _Atomic uint64_t chunks_made;
    _Atomic uint64_t shrunk_at;
    /* When it last seemed that a stream wants the queue's memory between messages, or 0. */
    _Atomic uint64_t streaming_at;
    at_folder_names folders;
    char pad[AT_LINE - 80];
    at_queue_end end[2]; /* by at_side: the tail, then the head */
} at_queue;

static_assert(sizeof(at_queue) == 5 * AT_LINE && offsetof(at_queue, end) == 3 * AT_LINE &&
                  offsetof(at_queue, moved) == 2 * AT_LINE + 24,
              "queue");
