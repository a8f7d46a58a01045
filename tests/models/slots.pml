/* The slots of csrc/core/queue/slots.h: one message, its workers, and a sender behind it.
 *
 * A worker takes the message from the head or from a returned slot. It then finishes it, returns it,
 * or buries it and requeues the letter. Any worker may be killed at any step. The sender overwrites
 * the record as soon as neither the head nor a slot seems to keep it. At the end a survivor settles
 * every lock and reviews the slots.
 *
 * Checks: the message is then in exactly one place. No two live workers have it. Nobody takes a
 * record that has been overwritten.
 *
 * The take from a returned slot is that of a slot with several messages. A last one changes hands by
 * one store.
 *
 * Does not cover: weak memory, tables, extents' files or wake-ups. A
 * requeued message is counted, and not delivered. It is a model of the code, and nothing checks that
 * the two agree.
 *
 * Must fail with NO_UNDO (a take that was not committed keeps its slot), NO_HANDOFFS (the sender
 * trusts one scan) and NO_BURIAL_CHECK (a review ignores an unsettled burial).
 *
 * check: holds
 * check: fails NO_UNDO
 * check: fails NO_HANDOFFS
 * check: fails NO_BURIAL_CHECK
 * check-long: holds TURNS=3
 */

#define PROCESSES 2
#define DEATHS 2
#ifndef TURNS
#define TURNS 2
#endif

/* A worker's token is its number, and the survivor's is the next. */
#define SURVIVOR PROCESSES
#define FREE 255
#define RETURNED 254
#define HEAD 2
#define IS_DEAD(token) (token < PROCESSES && !alive[token])
#define SOURCE_STANDS (source == HEAD -> at_head : slot[source % 2] == RETURNED)

byte slot[2] = FREE, handoffs;
bool at_head = true, overwritten, done;
byte letters, gone, requeued;

/* Each lock has its intent. */
byte take_lock = FREE, taking = FREE, source;
byte bury_lock = FREE, burying = FREE, burier, letters_before;
byte put_lock = FREE, requeuing, requeued_before;

/* For the checks alone. */
bool has_it[PROCESSES];

#include "deaths.pml"

inline lock(word) { atomic { word == FREE || IS_DEAD(word) -> word = me } }

inline settle_take() {
#ifndef NO_UNDO
    if
    :: taking != FREE && SOURCE_STANDS -> slot[taking] = FREE
    :: else
    fi;
#endif
    taking = FREE
}

inline settle_burial() {
    atomic {
        if
        :: burying != FREE && letters != letters_before && slot[burying] == burier ->
           slot[burying] = FREE
        :: else
        fi
    };
    burying = FREE
}

inline settle_requeue() {
    if
    :: requeuing && requeued != requeued_before -> gone = requeuing
    :: else
    fi;
    requeuing = 0
}

inline review() {
    for (i : 0 .. 1) {
        seen = slot[i];
        if
        :: IS_DEAD(seen) ->
#ifndef NO_BURIAL_CHECK
           if
           :: burying == i -> lock(bury_lock); settle_burial(); bury_lock = FREE
           :: else
           fi;
#endif
           atomic { slot[i] = (slot[i] == seen -> RETURNED : slot[i]) }
        :: else
        fi
    };
    atomic { i = 0; seen = 0 }
}

inline take() {
    lock(take_lock); settle_take(); review();
    atomic {
        from = (slot[0] == RETURNED -> 0 : (slot[1] == RETURNED -> 1 : HEAD));
        mine = (from == HEAD && !at_head -> FREE : (slot[0] == FREE -> 0 : 1))
    };
    if
    :: mine != FREE ->
       atomic { assert(!overwritten && slot[mine] == FREE); source = from; taking = mine };
       slot[mine] = me;
       if
       :: from == HEAD -> at_head = false
       :: else -> handoffs++; slot[from] = FREE
       fi;
       atomic { taking = FREE; has_it[me] = true; assert(!has_it[1 - me] && !done) }
    :: else
    fi;
    atomic { take_lock = FREE; from = 0 }
}

inline bury_and_requeue() {
    lock(bury_lock); settle_burial();
    atomic { burier = me; letters_before = letters; burying = mine; has_it[me] = false };
    letters++;
    settle_burial(); bury_lock = FREE;
    lock(put_lock); settle_requeue();
    atomic { requeued_before = requeued; requeuing = gone + 1 };
    requeued++;
    settle_requeue(); put_lock = FREE
}

proctype worker(byte me) {
    byte i, seen, from, mine, turns;
    {
        do
        :: turns == TURNS -> break
        :: else ->
           take();
           if
           :: mine == FREE
           :: atomic { mine != FREE -> has_it[me] = false; done = true; slot[mine] = FREE }
           :: atomic { mine != FREE -> has_it[me] = false; slot[mine] = RETURNED }
           :: mine != FREE -> bury_and_requeue()
           fi;
           atomic { turns++; mine = 0 }
        od
    } unless atomic { killed(); has_it[me] = false; i = 0; seen = 0; from = 0; mine = 0; turns = 0 }
}

proctype sender() {
    byte before;
    end: do
    :: !at_head ->
       before = handoffs;
       if
       :: slot[0] != FREE -> break
       :: else ->
          if
          :: slot[1] != FREE -> break
          :: else ->
#ifndef NO_HANDOFFS
             if
             :: before != handoffs
             :: else -> overwritten = true; break
             fi
#else
             overwritten = true; break
#endif
          fi
       fi
    od
}

init {
    byte i, seen, me = SURVIVOR;
    atomic { run worker(0); run worker(1); run sender(); start_reapers(); i = 0 };
    timeout;
    lock(take_lock); settle_take(); review();
    lock(put_lock); settle_requeue();
    assert(at_head + (slot[0] != FREE) + (slot[1] != FREE) + done + letters - gone + requeued == 1)
}
