#include "../../csrc/core/base/bell.h"
#include "../../csrc/core/sync/permits.h"
#include "support.h"

enum { THREADS = 4, HOLDERS = 8, ENTRIES = 5000, KILLS = 100 };

static const at_permits fresh = {.holders = HOLDERS};

static at_semaphore *semaphore_of(uint64_t permits) {
    at_semaphore *semaphore = shared_memory(sizeof *semaphore + HOLDERS * sizeof(at_holder));
    atomic_store(&semaphore->initial, permits);
    return semaphore;
}

typedef struct {
    at_semaphore *semaphore;
    uint64_t entries; /* This is plain, and the one permit guards it. */
} Guarded;

static void enter_often(void *context, unsigned index) {
    Guarded *guarded = context;
    at_semaphore *semaphore = guarded->semaphore;
    at_permits own = fresh;
    for (uint64_t i = 0; i < ENTRIES * scale; i++) {
        AWAIT(&semaphore->bell, AT_BELL_ONE,
              at_permit_take(semaphore, &own, index % 2, NULL) == AT_OK);
        guarded->entries++;
        CHECK(at_permit_return(semaphore, &own) == AT_OK);
    }
}

ORDERING_TEST(one_permit_admits_one_at_a_time) {
    Guarded guarded = {.semaphore = semaphore_of(1)};
    in_threads(THREADS, enter_often, &guarded);
    CHECK(guarded.entries == THREADS * ENTRIES * scale);
}

static _Noreturn void churn(at_semaphore *semaphore) {
    for (at_permits own = fresh;;) {
        CHECK(at_permits_reap(semaphore, &own) == AT_OK);
        for (int i = 0; i < 2; i++)
            CHECK(at_permit_take(semaphore, &own, true, NULL) == AT_OK);
        for (int i = 0; i < 2; i++)
            CHECK(at_permit_return(semaphore, &own) == AT_OK);
    }
}

/* The children do nothing else, so nearly every kill lands inside a move. */
TEST(kills_neither_lose_nor_make_permits) {
    at_semaphore *semaphore = semaphore_of(3);
    for (uint64_t kill = 0; kill < KILLS * scale; kill++) {
        uint64_t word = atomic_load(&semaphore->word);
        pid_t child = start_child();
        if (child == 0)
            churn(semaphore);
        while (atomic_load(&semaphore->word) == word)
            at_os_yield();
        kill_child(child);
        at_permit_census census;
        CHECK(at_permits_count(semaphore, &fresh, &census) == AT_OK);
        CHECK(census.free + census.of_the_dead == 3 && !census.of_the_living);
    }
}
