/* The ring, as Python calls it through cffi. */
#pragma once

#include "../base/api.h"

typedef enum {
    AT_RECORD_BYTES = 1,
    AT_RECORD_ARRAY,
    AT_RECORD_SKIP = 5, /* The next record starts at offset 0. */
} at_record_kind;

typedef struct {
    size_t bytes, bells[2], marks[2]; /* The arrays go by at_side. */
    uint64_t max_capacity, max_count;
} at_ring_layout_facts;
extern const at_ring_layout_facts at_ring_layout;

/* ring.c */
typedef struct {
    uint64_t messages, bytes;
} at_ring_fill;
at_status at_ring_agree(void *ring, uint64_t capacity);
uint64_t at_ring_max_message(uint64_t capacity);
at_status at_ring_measure(void *ring, uint64_t capacity, at_ring_fill *fill);

/* role.c */
at_status at_role_probe(void *ring, at_side side, uint32_t *generation);
/* A wait for a peer calls the first with its first probe, and the second with each later one. */
uint32_t at_role_known_gone(uint32_t reported, at_status peer, uint32_t generation);
bool at_role_has_come(uint32_t known_gone, at_status peer, uint32_t generation);
