/* A semaphore whose permits can belong to a process, and then come back when it dies.
 *
 * One word counts the free permits, and a table of holders counts those that each handle owns. The
 * invariant is that a permit which moves between the two is counted exactly once, wherever its
 * mover dies. That takes two writes, so the mover first claims a lane and records there what its
 * holder will have. The compare-exchange that changes the word also flips the lane's bit in it. So
 * whoever takes over a dead mover's lane reads from that bit whether the move happened, and if so
 * finishes it. Finishing twice does no harm. A dead holder is taken over only when no lane names
 * it, and its permits go back by the same kind of move, so a reaper may die too.
 *
 * A mover needs any one of the lanes for a few instructions, so one that is stopped or preempted
 * holds up nobody. A permit without an owner is one compare-exchange on the word, and uses no lane.
 *
 * tests/models/semaphore.pml checks this. */
#pragma once

#include "../base/pace.h"
#include "layout.h"

/* One handle's private view. One thread uses it at a time. */
typedef struct {
    uint32_t holders;  /* the length of the table */
    bool bounded;      /* whether the free permits may never exceed `initial` */
    bool returns_once; /* whether a permit too many stands for one that came back from the dead */
    uint32_t index;    /* its holder while it has permits, and else where to look for one first */
    uint64_t token, held;
    uint64_t inherited; /* permits that stayed with the parent at a fork */
    uint64_t next_reap_ns;
} at_permits;

/* AT_OK, AT_WAIT, AT_NO_TOKEN, AT_CORRUPT, or AT_MISMATCH if the count would leave its range. With
 * a pacer it may spin. */
at_status at_permit_take(at_semaphore *semaphore, at_permits *own, bool owned, at_pacer *pacer);

/* Adds a permit that had no owner. AT_MISMATCH if there would be too many. */
at_status at_permit_add(at_semaphore *semaphore, const at_permits *own);

/* Gives back an owned permit, or adds one if the handle owns none. */
at_status at_permit_return(at_semaphore *semaphore, at_permits *own);

/* Frees the permits of the dead. */
at_status at_permits_reap(at_semaphore *semaphore, const at_permits *own);

/* A snapshot, which writes nothing. */
typedef struct {
    uint64_t free, of_the_living, of_the_dead;
} at_permit_census;
at_status at_permits_count(at_semaphore *semaphore, const at_permits *own,
                           at_permit_census *census);
