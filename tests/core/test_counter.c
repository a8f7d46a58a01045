#include "../../csrc/core/values/counter.h"
#include "support.h"

enum { THREADS = 4, TURNS = 4000, LIMIT = 10000 };

typedef struct {
    at_wide_counter wide;
    int64_t turns; /* plain: whose turn it is decides who may touch it */
    int64_t admitted[THREADS];
} Race;

static void wait_at_least(at_counter *counter, int64_t target) {
    while (at_counter_load(counter) < target) {
        uint32_t armed = at_counter_arm(counter, sizeof(at_wide_counter), target);
        if (at_counter_load(counter) < target)
            doze(&counter->bell, armed);
    }
}

static void let_tasks_run(void *context, unsigned index) {
    Race *race = context;
    for (int64_t turn = index; turn < TURNS * (int64_t)scale; turn += THREADS) {
        wait_at_least(&race->wide.counter, turn);
        CHECK(race->turns++ == turn);
        CHECK(at_counter_add(&race->wide.counter, sizeof(at_wide_counter), 1) == turn + 1);
    }
}

ORDERING_TEST(counter_wakes_each_waiter_at_its_target) {
    Race race = {0};
    in_threads(THREADS, let_tasks_run, &race);
    CHECK(race.turns == TURNS * (int64_t)scale);
}

static void add_until_refused(void *context, unsigned index) {
    Race *race = context;
    while (at_counter_add_within(&race->wide.counter, sizeof(at_wide_counter), 1,
                                 LIMIT * (int64_t)scale))
        race->admitted[index]++;
}

TEST(counter_admits_exactly_its_limit) {
    Race race = {0};
    in_threads(THREADS, add_until_refused, &race);
    int64_t total = 0;
    for (int i = 0; i < THREADS; i++)
        total += race.admitted[i];
    CHECK(total == LIMIT * (int64_t)scale && at_counter_load(&race.wide.counter) == total);
}

TEST(counter_rings_at_the_target_and_not_before) {
    const int64_t targets[] = {INT64_MIN + 2, -1, 0, 1, INT64_MAX};
    for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
        at_counter counter = {.value = targets[i] - 2};
        uint32_t armed = at_counter_arm(&counter, sizeof counter, targets[i]);
        at_counter_add(&counter, sizeof counter, 1);
        CHECK(counter.bell == armed);
        at_counter_add(&counter, sizeof counter, 1);
        CHECK(counter.bell != armed);
    }
}

TEST(counter_wraps_unless_it_has_a_limit) {
    at_counter counter = {.value = INT64_MAX};
    CHECK(!at_counter_add_within(&counter, sizeof counter, 1, INT64_MAX));
    CHECK(at_counter_add(&counter, sizeof counter, 1) == INT64_MIN);
    CHECK(at_counter_exchange(&counter, sizeof counter, 0) == INT64_MIN);
}
