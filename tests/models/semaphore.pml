/* The owned permits of csrc/core/sync/permits.c.
 *
 * Each process takes a permit as `with` does, and returns it. One that finds none reaps the dead.
 * Any may be killed at any step, also while it reaps. At the end a process that cannot be killed
 * counts the permits and reaps them.
 *
 * Checks: the living never hold more permits than there are. Once all have ended, a census finds
 * every permit exactly once, and so does a reaping.
 *
 * Does not cover: sleeping (lock.pml checks the same use of the bell), weak memory, permits without
 * an owner, a handle with several permits, or more processes than are set below. It is a model of
 * the code, and nothing checks that the two agree.
 *
 * Must fail with NO_BIT (finish every move that a dead lane records), NO_LANE_CHECK (take over a
 * holder that a lane still names) and NAIVE_CENSUS (count the dead without their lanes).
 *
 * check: holds
 * check: fails NO_BIT
 * check: fails NO_LANE_CHECK
 * check: fails NAIVE_CENSUS
 * check: holds PERMITS=2
 * check: holds LANES=1
 */

#ifndef WORKERS
#define WORKERS 2
#endif
#define PROCESSES (WORKERS + 1)
#define HOLDERS 2
#ifndef LANES
#define LANES 2
#endif
#ifndef PERMITS
#define PERMITS 1
#endif
#define DEATHS 2

/* A process's token is its number. */
#define NONE 255
#define IS_DEAD(token) (token != NONE && !alive[token])
#define NAMED(index) (names[0] == index || names[LANES - 1] == index)

/* The word. */
byte free = PERMITS;
bit flipped[LANES];

byte lane_owner[LANES] = NONE, names[LANES] = NONE, held_after[LANES];
bit bit_after[LANES];
byte holder_owner[HOLDERS] = NONE, held[HOLDERS];

/* For the checks alone. */
bool inside[PROCESSES];
byte ended;

#include "deaths.pml"

inline free_lane(which) {
    atomic { names[which] = NONE; held_after[which] = 0; bit_after[which] = 0 };
    lane_owner[which] = NONE
}

inline reap_lanes() {
    for (lane : 0 .. LANES - 1) {
        if
        :: atomic { IS_DEAD(lane_owner[lane]) -> lane_owner[lane] = me };
           if
#ifdef NO_BIT
           :: names[lane] != NONE -> held[names[lane]] = held_after[lane]
#else
           :: names[lane] != NONE && bit_after[lane] == flipped[lane] ->
              held[names[lane]] = held_after[lane]
#endif
           :: else
           fi;
           free_lane(lane)
        :: !IS_DEAD(lane_owner[lane])
        fi
    };
    lane = 0
}

/* Takes one permit if `taking`, and otherwise returns all that the holder has. */
inline move(taking) {
    do
    :: atomic { lane_owner[0] == NONE -> lane = 0; lane_owner[0] = me }; break
    :: atomic { lane_owner[LANES - 1] == NONE -> lane = LANES - 1; lane_owner[lane] = me }; break
    :: IS_DEAD(lane_owner[0]) || IS_DEAD(lane_owner[LANES - 1]) -> reap_lanes()
    od;
    atomic { names[lane] = index; held_after[lane] = taking; bit_after[lane] = !flipped[lane] };
    atomic {
        moved = !taking || free > 0;
        if
        :: moved -> free = (taking -> free - 1 : free + count); flipped[lane] = !flipped[lane]
        :: else
        fi;
        count = 0
    };
    if
    :: moved -> held[index] = taking
    :: else
    fi;
    free_lane(lane);
    lane = 0
}

inline reap() {
    reap_lanes();
    for (index : 0 .. HOLDERS - 1) {
        found = holder_owner[index];
        if
#ifdef NO_LANE_CHECK
        :: IS_DEAD(found) ->
#else
        :: IS_DEAD(found) && !NAMED(index) ->
#endif
           if
           :: atomic { holder_owner[index] == found -> holder_owner[index] = me; found = 0 };
              count = held[index];
              move(false);
              holder_owner[index] = NONE
           :: holder_owner[index] != found
           fi
        :: else
        fi;
        found = 0
    };
    index = 0
}

proctype worker(byte me) {
    byte lane, index, found, count;
    bool moved;
    {
        if
        :: atomic { holder_owner[0] == NONE -> index = 0; holder_owner[0] = me }
        :: atomic { holder_owner[1] == NONE -> index = 1; holder_owner[1] = me }
        :: goto reaping
        fi;
        move(true);
        if
        :: moved ->
           atomic { inside[me] = true; assert(inside[0] + inside[1] + inside[2] <= PERMITS) };
           atomic { inside[me] = false; count = 1 };
           move(false)
        :: else
        fi;
        holder_owner[index] = NONE;
reaping:
        reap();
        atomic { alive[me] = false; ended++; moved = false }
    } unless atomic {
        killed();
        inside[me] = false; ended++;
        lane = 0; index = 0; found = 0; count = 0; moved = false
    }
}

proctype auditor(byte me) {
    byte lane, index, found, count;
    bool moved;
    ended == WORKERS;
    atomic {
        count = free;
        for (index : 0 .. HOLDERS - 1) {
            found = held[index];
#ifndef NAIVE_CENSUS
            for (lane : 0 .. LANES - 1) {
                if
                :: names[lane] == index && bit_after[lane] == flipped[lane] ->
                   found = held_after[lane]
                :: else
                fi
            };
#endif
            count = count + (holder_owner[index] == NONE -> 0 : found)
        };
        assert(count == PERMITS);
        reap();
        assert(free == PERMITS && held[0] + held[1] == 0)
    }
}

init {
    byte i;
    atomic {
        for (i : 0 .. WORKERS - 1) { run worker(i) }
        run auditor(WORKERS);
        start_reapers()
    }
}
