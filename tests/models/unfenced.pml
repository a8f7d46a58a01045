/* Publishing without a fence: csrc/core/base/unfenced.h.
 *
 * Stores can be delayed. The producer's index stores enter a buffer, which drains in order at any
 * later step, while its loads go ahead. Only a sequentially consistent store waits for the buffer.
 *
 * Time appears as that header's assumption: a store issued before an arming is visible once that
 * arming has settled.
 *
 * Checks: the consumer is never left asleep beside a message. There is no periodic recheck here.
 *
 * Does not cover: the producer's death (bell.pml does), or the reordering of two loads, which the
 * header's argument excludes by coherence. Nothing checks that the model and the code agree.
 *
 * Must fail with NO_SECOND_LOOK (the fence is simply taken out), NO_MARK (the producer never sets
 * it), MARK_BEFORE_ARMING (the consumer reads it too early) and SETTLED_FOR_GOOD (a new arming
 * counts as settled). With NO_DELAY, taking the fence out goes unnoticed, which is why the other
 * models cannot check this.
 *
 * check: holds
 * check: fails NO_SECOND_LOOK
 * check: fails NO_MARK
 * check: fails MARK_BEFORE_ARMING
 * check: fails SETTLED_FOR_GOOD
 * check: holds NO_SECOND_LOOK NO_DELAY
 * check-long: holds MESSAGES=12 UNFENCED_AFTER=3
 */

#ifndef MESSAGES
#define MESSAGES 6
#endif
#ifndef UNFENCED_AFTER
#define UNFENCED_AFTER 2
#endif
#define ARMED 1

byte issued, visible; /* The producer's index, as it sees it and as the consumer does. */
byte taken, bell;
bool mark;

bool asleep, sleep_is_short;
/* The consumer's at_arming. `due` is what had been issued when its clock was started. */
byte noted, due;
bool timing, settled;

inline fence() { visible == issued }

inline ring() {
    if
    :: atomic { bell & ARMED -> bell++ }; asleep = false
    :: else
    fi
}

inline resume_fences() {
    if
    :: streak == UNFENCED_AFTER -> fence(); mark = false
    :: else
    fi;
    streak = 0
}

active proctype producer() {
    byte streak;
    do
    :: issued < MESSAGES ->
#ifdef NO_DELAY
       atomic { issued++; visible = issued };
#else
       issued++;
#endif
       if
       :: streak < UNFENCED_AFTER ->
          fence();
          streak++;
#ifndef NO_MARK
          mark = (streak == UNFENCED_AFTER)
#endif
       :: else
       fi;
       if
       :: bell & ARMED -> resume_fences(); ring()
       :: else
       fi
    :: break
    od
}

active proctype store_buffer() {
end:
    do
    :: atomic { visible < issued -> visible++ }
    od
}

active proctype clock() {
end:
    do
    :: atomic { timing && !settled && visible >= due -> settled = true }
    :: atomic { asleep && sleep_is_short && settled -> asleep = false }
    :: atomic { timeout && asleep && taken < issued -> assert(false) }
    od
}

inline arm_unfenced() {
#ifdef MARK_BEFORE_ARMING
    marked = mark;
#endif
    atomic { bell = bell | ARMED; armed = bell };
#ifndef SETTLED_FOR_GOOD
    atomic {
        if
        :: noted != armed -> noted = armed; timing = false; settled = false; due = 0
        :: else
        fi
    };
#endif
#if !defined(MARK_BEFORE_ARMING) && !defined(NO_SECOND_LOOK)
    marked = mark;
#endif
    atomic {
        if
        :: marked && !timing -> timing = true; due = issued
        :: else
        fi;
        sleep_is_short = marked && !settled;
        marked = false
    }
}

active proctype consumer() {
    byte armed;
    bool marked;
    do
    :: atomic { taken < visible -> taken++ }
    :: taken == visible ->
       arm_unfenced();
       if
       :: taken == visible ->
          atomic { asleep = (bell == armed); armed = 0 };
end_asleep:
          !asleep
       :: else -> armed = 0
       fi
    od
}
