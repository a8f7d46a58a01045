/* The payload of a queue: | put lock | get lock | ring ... |      (128 bytes a box) */
#pragma once

#include "layout.h"
#include "queue_api.h"

typedef struct {
    at_lock lock;
    _Atomic uint64_t seen; /* the other side's index when a holder of this lock last looked */
    char pad[AT_LINE - 24];
} at_queue_side;

typedef struct {
    at_queue_side side[2]; /* by at_side */
    at_ring ring;
} at_queue;

static_assert(sizeof(at_queue) == 5 * AT_LINE && offsetof(at_queue, ring) == 2 * AT_LINE, "queue");
