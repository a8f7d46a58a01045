/* Latest subscribers and their turns at the spare: csrc/core/broadcast/latest.c.
 *
 * A publisher sends MESSAGES through two records and the spare, and never waits. Each message has
 * two halves, which are written and copied one at a time. Each reader makes one call.
 *
 * Checks: a copy that passes is whole, and no older than what was newest when the call began. A
 * reader that copies the message of its turn keeps it. It may first lose one copy of the last turn's,
 * which the publisher was about to write over. With one reader, no call loses more than two races,
 * however many messages come.
 *
 * With EVICT the publisher may end a turn at any moment, as it does for a stopped reader, and then
 * only the first check applies. A dead reader is one that is never scheduled again.
 *
 * Does not cover: weak memory (broadcast/latest.h argues that), ordinary subscribers, or a
 * successor. It is a model of the code, and nothing checks that the two agree.
 *
 * Must fail with LATE_HORIZON (announce after writing), NO_SPARE_GUARD (leave the spare's place
 * while writing it), NO_TURNS (only ever retry) and RUDE (start a turn while one is running).
 *
 * check: holds READERS=1 MESSAGES=8
 * check: holds EVICT
 * check: fails LATE_HORIZON
 * check: fails NO_SPARE_GUARD EVICT MESSAGES=6
 * check: fails NO_TURNS READERS=1 MESSAGES=8
 * check: fails RUDE MESSAGES=6
 * check-long: holds MESSAGES=7
 * check-long: holds EVICT MESSAGES=7
 */

#ifndef READERS
#define READERS 2
#endif
#ifndef MESSAGES
#define MESSAGES 6
#endif

/* Messages are numbered from 1, and that is their place too. One in the spare takes no record, so
 * `lap` gives each its position among the records, as the real place does. */
#define SPARE 2
byte first[3], second[3], lap[MESSAGES + 1], newest, spare, horizon;
byte turn, having, wanting;
byte served; /* The message of the running turn. Only the checks read it. */

#define SINCE (turn - asked_in)
#define WANTS (has_asked && SINCE == 0)
#define HAS (has_asked && SINCE == 1)

proctype publisher() {
    byte number, position, home;
    for (number : 1 .. MESSAGES) {
        atomic {
            home = position % 2;
            if
#if defined(EVICT)
            :: wanting && spare < newest && having -> skip
#endif
#if defined(EVICT) || defined(RUDE)
            :: wanting && spare < newest ->
#else
            :: wanting && spare < newest && !having ->
#endif
                turn++; having = wanting; wanting = 0; home = SPARE; served = number
            :: else
            fi
        }
        if
        :: home == SPARE ->
#ifndef NO_SPARE_GUARD
            spare = 0
#else
            skip
#endif
        :: else ->
#ifndef LATE_HORIZON
            horizon = position + 1
#else
            skip
#endif
        fi;
        first[home] = number;
        second[home] = number;
        atomic {
            if
            :: home == SPARE -> spare = number; lap[number] = 255
            :: else -> lap[number] = position; position++; horizon = position
            fi
        }
        newest = number
    }
}

proctype reader() {
    byte floor, place, home, asked_in, asked_at, losses;
    bool has_asked, in_turn, torn, must_keep;
    atomic { newest != 0 -> floor = newest }
    do
    ::  place = newest;
        atomic {
            in_turn = HAS && spare > asked_at;
            must_keep = must_keep || in_turn && spare == served;
            if
            :: in_turn || spare >= place -> place = spare; home = SPARE
            :: else -> home = lap[place] % 2; torn = lap[place] == 255
            fi
        }
        torn = torn || first[home] != place;
        torn = torn || second[home] != place;
        atomic {
            if
            :: home == SPARE && spare == place ||
               home != SPARE && lap[place] != 255 && horizon <= lap[place] + 2 -> break
            :: else ->
#ifndef EVICT
                assert(!in_turn || !must_keep);
                must_keep = in_turn || must_keep;
#endif
#if READERS == 1
                losses++;
                assert(losses <= 2);
#endif
                place = 0; home = 0; torn = false; in_turn = false
            fi
        }
#ifndef NO_TURNS
        if
        :: atomic { !WANTS && !HAS -> asked_at = newest }
            atomic { wanting++; asked_in = turn; has_asked = true }
        :: else
        fi
#endif
    od;
    atomic {
        assert(!torn && place >= floor);
        if
        :: WANTS -> wanting--
        :: HAS -> having--
        :: else
        fi;
        floor = 0; place = 0; home = 0; asked_in = 0; asked_at = 0; has_asked = false;
        must_keep = false
    }
}

init {
    byte i;
    atomic {
        run publisher();
        for (i : 1 .. READERS) { run reader() }
    }
}
