/* Claiming and taking over the ends of a ring, and the cut bit: csrc/core/ring/role.c.
 *
 * Producers claim the role, send, then close or abandon it, and exit. Consumers claim theirs and
 * call at_end_find_or_explain as often as they like. Any may be killed at any step.
 *
 * Checks: a role has at most one live holder. Messages are taken whole, once and in order. No
 * consumer goes past a place where a producer was lost, or is told there that the stream is closed,
 * before that loss has been reported. A loss is reported only where there was one, and once a
 * successor has come, only once. Closed comes after every message of the producer that closed.
 *
 * Does not cover: weak memory (every step here is sequentially consistent), sleeping (see
 * bell.pml), a full or wrapping ring and so what a producer learns of its consumer, batches,
 * generations, or more processes than are set below. That a token dies exactly with its process is
 * assumed. It is a model of the code, and nothing checks that the two agree.
 *
 * Must fail with NO_ROLE_RECHECK (trust one reading of a dead holder), NO_RING_RECHECK (do not look
 * at the ring again after finding the producer gone) and NO_CUT (a successor leaves no mark).
 *
 * check: holds
 * check: fails NO_ROLE_RECHECK
 * check: fails NO_RING_RECHECK
 * check: fails NO_CUT
 * check-long: holds CONSUMERS=2
 * check-long: holds PRODUCERS=3 MESSAGES=1
 */

#ifndef PRODUCERS
#define PRODUCERS 2
#endif
#ifndef CONSUMERS
#define CONSUMERS 1
#endif
#ifndef MESSAGES
#define MESSAGES 2
#endif
#ifndef DEATHS
#define DEATHS 2
#endif
#define PROCESSES (PRODUCERS + CONSUMERS)

#define PRODUCER 0
#define CONSUMER 1

/* A role word. A process's token is its number. */
#define VACANT 0
#define HELD 1
#define CLOSED 2
#define ABANDONED 3
#define ROLE(token, state) ((token) << 2 | (state))
#define STATE(word) ((word) & 3)
#define TOKEN(word) ((word) >> 2)

/* An index. */
#define CUT 1
#define PLACE(word) ((word) >> 1)
#define NEXT(word) ((PLACE(word) + 1) << 1)

mtype = { ok, wait, busy, closed, lost, cut };

byte role[2], index[2];
bool after_cut[MESSAGES];

/* For the checks alone. */
#define ENDING (PLACE(index[PRODUCER]) << 1 | lost_at[PLACE(index[PRODUCER])])
bool holds[PROCESSES], whole[MESSAGES], lost_at[MESSAGES + 1], reported_at[MESSAGES + 1];
byte holders[2], taken;

#include "deaths.pml"

inline let_go(side, on_purpose) {
    holds[me] = false;
    holders[side]--;
    if
    :: side == PRODUCER && !on_purpose -> lost_at[PLACE(index[PRODUCER])] = true
    :: else
    fi
}

inline let_go_if_held(side) {
    if
    :: holds[me] -> let_go(side, false)
    :: else
    fi
}

/* `tail_then` is for the checks: how the stream ended when the role was read as closed. */
inline examine(side, as_peer) {
    do
    :: atomic {
           word = role[side];
           if
           :: STATE(word) == VACANT -> verdict = wait
           :: STATE(word) == CLOSED -> verdict = closed; tail_then = (as_peer -> ENDING : 0)
           :: STATE(word) == ABANDONED -> verdict = lost
           :: else
           fi
       };
       if
       :: verdict -> break
       :: atomic { !verdict && alive[TOKEN(word)] -> verdict = busy; break }
#ifdef NO_ROLE_RECHECK
       :: atomic { !verdict && !alive[TOKEN(word)] -> verdict = lost; break }
#else
       :: !verdict && !alive[TOKEN(word)] ->
          if
          :: atomic { role[side] == word -> verdict = lost; break }
          :: atomic { role[side] != word -> word = 0 }
          fi
#endif
       fi
    od
}

inline forget() { word = 0; verdict = 0 }

/* A claimant that finds a live holder tries again. */
inline claim(side) {
    do
    :: examine(side, false);
       if
       :: atomic {
              verdict != busy && role[side] == word;
              role[side] = ROLE(me, HELD);
              holds[me] = true;
              holders[side]++;
              assert(holders[side] == 1);
              word = 0;
              break
          }
       :: atomic { verdict == busy || role[side] != word -> forget() }
       fi
    od;
    own = index[side]
}

inline release_and_exit(side) {
    if
    :: atomic { role[side] = ROLE(me, CLOSED); let_go(side, true); own = 0 }
    :: atomic { role[side] = ROLE(me, ABANDONED); let_go(side, false); own = 0 }
    fi;
    alive[me] = false
}

proctype producer(byte me) {
    byte word, own, tail_then;
    mtype verdict;
    {
        claim(PRODUCER);
#ifndef NO_CUT
        if
        :: atomic { verdict == lost -> own = own | CUT; index[PRODUCER] = own; forget() }
        :: atomic { verdict != lost -> forget() }
        fi;
#endif
        do
        :: atomic {
               PLACE(own) < MESSAGES;
               after_cut[PLACE(own)] = own & CUT;
               whole[PLACE(own)] = false
           };
           whole[PLACE(own)] = true;
           atomic { own = NEXT(own); index[PRODUCER] = own }
        :: break
        od;
        release_and_exit(PRODUCER)
    } unless atomic { killed(); let_go_if_held(PRODUCER); forget(); own = 0 }
}

inline peek() {
    if
    :: PLACE(peer) == PLACE(own) -> status = (peer & CUT && !(own & CUT) -> cut : wait)
    :: else -> status = (after_cut[PLACE(own)] && !(own & CUT) -> cut : ok)
    fi
}

/* Published records do not change, so reading one need not be a step of its own. */
inline find() {
    atomic { peek() };
    if
    :: atomic { status == wait -> peer = index[PRODUCER]; peek() }
    :: else
    fi
}

inline find_or_explain() {
    find();
    if
    :: status == wait ->
       examine(PRODUCER, true);
       if
       :: verdict == closed || verdict == lost ->
#ifndef NO_RING_RECHECK
          find();
#endif
          status = (status == wait -> verdict : status)
       :: else
       fi
    :: else
    fi
}

proctype consumer(byte me) {
    byte word, own, peer, tail_then;
    mtype verdict, status;
    {
        claim(CONSUMER);
        atomic { peer = index[PRODUCER]; forget() };
        do
        :: find_or_explain();
           atomic {
               if
               :: status == ok ->
                  assert(whole[PLACE(own)] && PLACE(own) == taken);
                  assert(!lost_at[PLACE(own)] || reported_at[PLACE(own)]);
                  taken++;
                  own = NEXT(own)
               :: status == cut || status == lost ->
                  assert(lost_at[PLACE(own)]);
                  assert(status == lost || !reported_at[PLACE(own)]);
                  reported_at[PLACE(own)] = true;
                  own = own | CUT
               :: status == closed ->
                  assert(PLACE(own) == PLACE(tail_then));
                  assert(!(tail_then & CUT) || reported_at[PLACE(own)])
               :: else
               fi;
               index[CONSUMER] = own;
               status = 0;
               tail_then = 0;
               forget()
           }
        :: break
        od;
        peer = 0;
        release_and_exit(CONSUMER)
    } unless atomic {
        killed();
        let_go_if_held(CONSUMER);
        forget();
        own = 0; peer = 0; status = 0; tail_then = 0
    }
}

init {
    byte i;
    atomic {
        for (i : 0 .. PRODUCERS - 1) { run producer(i) }
        for (i : PRODUCERS .. PROCESSES - 1) { run consumer(i) }
        start_reapers()
    }
}
