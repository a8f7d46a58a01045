#include <stdlib.h>
#include <string.h>

#include "../../csrc/core/dict/key_locks.h"
#include "../../csrc/core/segment/token.h"
#include "support.h"

enum { THREADS = 4, KEYS = 3, TAKES = 5000 };

typedef struct {
    _Atomic uint32_t added;
    at_key_bells bells;
    at_key_window first[AT_KEY_FIRST_WINDOWS], second[4 * AT_KEY_FIRST_WINDOWS];
    uint64_t guarded[KEYS]; /* These are plain. */
} Shared;

static at_key_locks view_of(Shared *shared) {
    return (at_key_locks){
        &shared->added, &shared->bells, {shared->first, shared->second}, shared->added + 1};
}

/* All keys have the same windows and the same bell. */
static at_key_claim claim_on(uint64_t key, uint64_t thread) {
    return (at_key_claim){.digest = {key << 8, 0}, .thread = thread};
}

static bool try_to_take(Shared *shared, at_key_claim *claim) {
    for (;;) {
        at_key_locks locks = view_of(shared);
        at_key_status status = at_key_take(&locks, claim, NULL);
        if (status == AT_KEY_NO_ROOM)
            shared->added = 1;
        else if (status != AT_KEY_STALE)
            return status == AT_KEY_OK;
    }
}

static void release(Shared *shared, at_key_claim *claim) {
    at_key_locks locks = view_of(shared);
    CHECK(at_key_release(&locks, claim, false));
}

static void let_tasks_run(void *context, unsigned index) {
    Shared *shared = context;
    for (uint64_t i = 0; i < TAKES * scale; i++) {
        at_key_claim claim = claim_on(i % KEYS, index);
        AWAIT(shared->bells.bell, AT_BELL_ALL, try_to_take(shared, &claim));
        CHECK(!claim.owner_died);
        shared->guarded[i % KEYS]++;
        release(shared, &claim);
    }
}

/* With only two slots free in the first table, one key is also sought in both tables at once. */
ORDERING_TEST(key_locks_admit_one_at_a_time_for_each_key) {
    Shared *shared = shared_memory(sizeof *shared);
    CHECK(at_token());
    for (uint64_t key = KEYS; key < KEYS + AT_KEY_WINDOW_SLOTS - 2; key++) {
        at_key_claim claim = claim_on(key, THREADS);
        CHECK(try_to_take(shared, &claim));
    }
    in_threads(THREADS, let_tasks_run, shared);
    CHECK(shared->guarded[0] + shared->guarded[1] + shared->guarded[2] == THREADS * TAKES * scale);
}

static void take_and_release(void *context) {
    Shared *shared = context;
    at_key_claim claim = claim_on(0, 0);
    CHECK(try_to_take(shared, &claim));
    ((volatile uint64_t *)shared->guarded)[0] = 1;
    ((volatile uint64_t *)shared->guarded)[0] = 0;
    release(shared, &claim);
}

/* The heir may want the dead process's key first, or all the slots for other keys. */
static void inherit(const Shared *original, Shared *copy, bool key_comes_first) {
    memcpy(copy, original, sizeof *copy);
    for (at_key_slot *slot = copy->first->slot; slot < copy->first->slot + AT_KEY_WINDOW_SLOTS;
         slot++)
        slot->owner = slot->owner ? (slot->owner & AT_KEY_IS_HELD) | AT_TOKEN_DEAD : 0;
    for (uint64_t i = 0; i < AT_KEY_WINDOW_SLOTS; i++) {
        uint64_t key = key_comes_first ? i : AT_KEY_WINDOW_SLOTS - 1 - i;
        at_key_claim claim = claim_on(key, 0);
        CHECK(try_to_take(copy, &claim));
        CHECK(key ? !claim.owner_died : claim.owner_died || !copy->guarded[0]);
    }
    CHECK(!copy->added); /* No slot has been lost. */
}

TEST(key_locks_survive_a_death_at_every_instruction) {
    Shared *copy = private_memory(sizeof *copy);
    CHECK(at_token());
    for (int follows_a_death = 0; follows_a_death < 2 && !UNDER_THREAD_SANITIZER;
         follows_a_death++) {
        Shared *shared = shared_memory(sizeof *shared);
        at_key_locks locks = view_of(shared);
        at_key_claim claim = claim_on(0, 0);
        if (follows_a_death)
            CHECK(try_to_take(shared, &claim) && at_key_release(&locks, &claim, true));
        for (pid_t child = start_stepping(take_and_release, shared); child && step(child);) {
            inherit(shared, copy, true);
            inherit(shared, copy, false);
        }
    }
    free(copy);
}

static void take_if_free(void *context) {
    Shared *shared = context;
    at_key_claim claim = claim_on(0, 0);
    shared->guarded[0] = try_to_take(shared, &claim);
}

TEST(key_locks_have_one_holder_wherever_a_rival_comes_in) {
    CHECK(at_token());
    for (int steps = 1; !UNDER_THREAD_SANITIZER; steps += 1 + steps / 16) {
        Shared *shared = shared_memory(sizeof *shared);
        pid_t child = start_stepping(take_if_free, shared);
        for (int i = 0; i < steps; i++)
            if (!child || !step(child))
                return;
        at_key_claim claim = claim_on(0, 0);
        bool has_taken = try_to_take(shared, &claim);
        finish_stepping(child);
        CHECK(has_taken != shared->guarded[0]);
    }
}
