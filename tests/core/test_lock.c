#include "../../csrc/core/sync/lock.h"
#include "support.h"

enum { THREADS = 4, ENTRIES = 10000, RECOVERIES = 20 };

typedef struct {
    at_lock lock;
    uint64_t entries, repairs; /* plain: the lock guards them */
} Guarded;

static void enter_often(void *context, unsigned index) {
    Guarded *guarded = context;
    at_pacer pacer = {0};
    for (uint64_t i = 0; i < ENTRIES * scale; i++) {
        AWAIT(&guarded->lock.bell, AT_BELL_ONE,
              at_lock_take(&guarded->lock, index % 2 ? &pacer : NULL) == AT_OK);
        guarded->entries++;
        CHECK(at_lock_release(&guarded->lock));
    }
}

ORDERING_TEST(lock_admits_one_at_a_time) {
    Guarded guarded = {0};
    in_threads(THREADS, enter_often, &guarded);
    CHECK(guarded.entries == THREADS * ENTRIES * scale && at_lock_probe(&guarded.lock) == AT_OK);
}

static void recover(void *context, unsigned index) {
    Guarded *guarded = context;
    at_status status;
    AWAIT(&guarded->lock.bell, AT_BELL_ONE, (status = at_lock_seize(&guarded->lock)) != AT_BUSY);
    guarded->repairs += status == AT_LOST;
    CHECK(at_lock_release(&guarded->lock));
}

TEST(lock_of_a_killed_owner_has_exactly_one_heir) {
    Guarded *guarded = shared_memory(sizeof *guarded);
    at_lock *lock = &guarded->lock;
    for (uint64_t round = 1; round <= RECOVERIES * scale; round++) {
        pid_t child = start_child();
        if (child == 0) {
            CHECK(at_lock_take(lock, NULL) == AT_OK);
            stop_here();
        }
        await_stop(child);
        CHECK(at_lock_probe(lock) == AT_BUSY && at_lock_seize(lock) == AT_BUSY);
        CHECK(!at_lock_release(lock));
        kill_child(child);
        CHECK(at_lock_probe(lock) == AT_LOST && at_lock_take(lock, NULL) == AT_BUSY);
        in_threads(THREADS, recover, guarded);
        CHECK(guarded->repairs == round);
    }
}

TEST(lock_is_not_inherited_by_fork) {
    at_lock *lock = shared_memory(sizeof *lock);
    CHECK(at_lock_take(lock, NULL) == AT_OK);
    pid_t child = start_child();
    if (child == 0) {
        CHECK(!at_lock_release(lock) && at_lock_probe(lock) == AT_BUSY && !at_lock_release(lock));
        stop_here();
    }
    await_stop(child);
    kill_child(child);
    CHECK(at_lock_release(lock) && !at_lock_release(lock));
}

TEST(lock_that_is_abandoned_looks_lost) {
    at_lock lock = {0};
    CHECK(at_lock_take(&lock, NULL) == AT_OK);
    at_lock_abandon(&lock);
    CHECK(at_lock_probe(&lock) == AT_LOST && at_lock_seize(&lock) == AT_LOST);
    CHECK(at_lock_release(&lock));
}
