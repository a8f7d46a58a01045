#include <stdlib.h>
#include <string.h>

#include "../../csrc/core/values/flag.h"
#include "support.h"

enum { SETTERS = 3, THREADS = SETTERS + 1 };

typedef struct {
    at_flag flag;
    bool won[THREADS];
    size_t bytes[THREADS];
    char reasons[THREADS][AT_REASON_BYTES];
} Race;

static void set_or_wait(void *context, unsigned index) {
    Race *race = context;
    char reason[AT_REASON_BYTES];
    memset(reason, (int)index, sizeof reason);
    if (index < SETTERS)
        race->won[index] = at_flag_set(&race->flag, reason, sizeof reason);
    while (!at_flag_is_set(&race->flag))
        doze(&race->flag.state, AT_FLAG_CLEAR);
    race->bytes[index] = at_flag_reason(&race->flag, race->reasons[index]);
}

ORDERING_TEST(flag_shows_everyone_the_first_reason) {
    for (uint64_t round = 0; round < 100 * scale; round++) {
        Race race = {0};
        in_threads(THREADS, set_or_wait, &race);
        CHECK(race.won[0] + race.won[1] + race.won[2] == 1);
        for (int i = 0; i < THREADS; i++) {
            /* A reader gives up on a setter that has lost its CPU for long. */
            CHECK(race.bytes[i] == AT_REASON_BYTES || (race.bytes[i] == 0 && !race.won[i]));
            for (size_t at = 0; at < race.bytes[i]; at++)
                CHECK(race.won[(int)race.reasons[i][at]]);
        }
    }
}

TEST(flag_cuts_a_long_reason) {
    at_flag *flag = private_memory(sizeof *flag);
    char reason[2 * AT_REASON_BYTES] = "why", out[AT_REASON_BYTES];
    CHECK(at_flag_set(flag, reason, sizeof reason));
    CHECK(at_flag_reason(flag, out) == sizeof out && strcmp(out, "why") == 0);
    free(flag);
}

TEST(flag_whose_setter_died_midway_is_set_without_a_reason) {
    at_flag flag = {.state = AT_FLAG_WRITING, .reason = "half"};
    char out[AT_REASON_BYTES];
    CHECK(at_flag_is_set(&flag) && !at_flag_set(&flag, "late", 4));
    CHECK(at_flag_reason(&flag, out) == 0 && flag.state == AT_FLAG_SET);
}

TEST(flag_keeps_the_first_signal) {
    at_flag flag = {0};
    at_flag_note_signal(&flag, 15);
    at_flag_note_signal(&flag, 2);
    CHECK(at_flag_signal(&flag) == 15);
}
