#include "../../csrc/core/base/sleep.h"
#include "support.h"

enum { RIVALS = 4, ROUNDS = 2000 };

typedef struct {
    _Atomic uint64_t permits, taken;
    at_bell released, all_taken;
} Permits;

static bool take(Permits *shared) {
    uint64_t left = atomic_load(&shared->permits);
    while (left && !atomic_compare_exchange_weak(&shared->permits, &left, left - 1)) {
    }
    return left;
}

/* Each rival takes one permit a round, so the round ends only if the wake-up reaches them all. */
static void release_or_take(void *context, unsigned index) {
    Permits *shared = context;
    for (uint64_t round = 1; round <= ROUNDS * scale; round++) {
        if (index == RIVALS) {
            atomic_fetch_add(&shared->permits, RIVALS);
            at_bell_ring(&shared->released);
        } else {
            AWAIT(&shared->released, AT_BELL_ONE, take(shared));
            atomic_fetch_add(&shared->taken, 1);
            at_bell_ring(&shared->all_taken);
        }
        AWAIT(&shared->all_taken, AT_BELL_ALL, atomic_load(&shared->taken) >= round * RIVALS);
    }
}

TEST(bell_passes_one_ring_on_to_every_rival) {
    Permits shared = {0};
    in_threads(RIVALS + 1, release_or_take, &shared);
    CHECK(shared.permits == 0 && shared.taken == ROUNDS * RIVALS * scale);
}

TEST(bell_changes_only_when_armed) {
    at_bell bell = 0;
    at_bell_ring(&bell);
    CHECK(bell == 0);
    uint32_t armed = at_bell_arm(&bell, AT_BELL_ONE);
    at_bell_ring(&bell);
    CHECK(!(bell & AT_BELL_ARMED));
    CHECK(at_bell_arm(&bell, AT_BELL_ONE) != armed);
    doze(&bell, armed); /* a sleeper that was on its way does not stay */
}

enum { BELLS = AT_OS_MAX_WATCHES + 2 };

typedef struct {
    at_bell bells[BELLS];
    at_watch watches[BELLS];
    size_t chosen;
} Many;

static void sleep_or_ring(void *context, unsigned index) {
    Many *many = context;
    if (index == 0) {
        at_bell_ring(&many->bells[many->chosen]);
        return;
    }
    int woken = at_sleep(many->watches, BELLS, UINT64_MAX / 2);
    CHECK(woken == AT_NOT_WOKEN || (size_t)woken == many->chosen);
    CHECK(at_watch_is_stale(&many->watches[many->chosen]));
}

TEST(sleep_ends_for_any_word_also_beyond_the_kernels_limit) {
    for (size_t chosen = 0; chosen < BELLS; chosen++) {
        Many many = {.chosen = chosen};
        for (size_t i = 0; i < BELLS; i++)
            many.watches[i] = (at_watch){.word = &many.bells[i],
                                         .expected = at_bell_arm(&many.bells[i], AT_BELL_ALL)};
        in_threads(2, sleep_or_ring, &many);
    }
}
