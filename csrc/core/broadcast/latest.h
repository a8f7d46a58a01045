/* Reading the newest record without holding the publisher back.
 *
 * Never torn. The reader copies first and checks afterwards, as with a sequence lock:
 *
 *   publisher: store the horizon; fence; write below it; store `newest` (release)
 *   reader:    load `newest` (acquire); copy that record; acquire fence; load the horizon
 *
 * The first pair gives the reader the record's own bytes. If its copy also saw any byte of a later
 * lap, the fences synchronize (C11 7.17.4), so it loads a horizon more than `capacity` past the
 * record, and discards the copy. Positions never wrap, so this holds however long it was stopped.
 * The spare is guarded likewise by its ordinal, which is 0 while it is written and never recurs.
 * Headers are atomic words. Payloads move by memcpy, which is taken to act as relaxed atomic
 * accesses of bytes, since C11 has no such call; a copy is not interpreted until it has passed.
 *
 * Never starved. A copy can lose that race every time, for instance when only two records fit. So a
 * reader that has lost once asks for a turn at the spare. The publisher starts the next turn by
 * writing one message there instead of among the records, which costs it nothing, and then leaves
 * the spare alone until all who had asked are done. That message was the newest at some moment of
 * each reader's call. A turn serves everyone who asked before it, so a reader waits for at most the
 * end of the running turn, and for ordinary subscribers to pass its message.
 *
 * Never missing. Large messages of unequal size can leave no room for the next beside the newest.
 * That one goes to the spare too, so the newest stays whole unless a turn is running.
 *
 * Never in the way. While the spare is taken the publisher uses the records as usual. A turn whose
 * readers show no progress for AT_TURN_PATIENCE_NS, being stopped or dead, is ended for them. Turns
 * decide only who is served: that no copy is torn depends on none of this. */
#pragma once

#include "broadcast.h"

/* Longer than a busy host usually keeps a runnable process waiting. */
#define AT_TURN_PATIENCE_NS UINT64_C(100000000)

static inline uint32_t at_turn_of(uint64_t turns) { return (uint32_t)(turns >> AT_TURN_SHIFT); }
static inline uint16_t at_turn_having(uint64_t turns) { return (uint16_t)(turns / AT_TURN_HAVING); }
static inline uint16_t at_turn_wanting(uint64_t turns) { return (uint16_t)turns; }

/* For the publisher: comes before any write that the new value of `guard` announces. */
void at_latest_announce(_Atomic uint64_t *guard, uint64_t value);

/* For the publisher, when no ordinary subscriber needs the spare: starts the next
 * turn, unless readers are still at work in this one. */
bool at_latest_start_turn(at_publisher *publisher);

/* For a new publisher: makes every reader ask again, since a turn may have been left empty. */
void at_latest_cancel_turns(at_broadcast *shared);

/* Finds the newest unseen message. Its payload may change at any moment. With AT_CUT, the
 * position is that of the loss. */
at_status at_latest_peek(at_subscriber *subscriber, at_message *message);

/* Whether at_latest_peek would find anything. */
bool at_latest_is_ready(const at_subscriber *subscriber);

/* Takes the message if the copy is whole. Otherwise find one again, or else withdraw. */
bool at_latest_copy(at_subscriber *subscriber, const at_message *message, char *out);

/* Gives up any turn that the subscriber has or wants. */
void at_latest_withdraw(at_subscriber *subscriber);
