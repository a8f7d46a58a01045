/* Messages in hand: in many threads at once, and with a death at every instruction. */
#include <sched.h>

#include "queue_support.h"

enum { MESSAGES = 3000, WORKERS = 3, MOST_AT_ONCE = 20 };

typedef struct {
    at_queue_user user, letters;
    int done[MESSAGES];
    _Atomic uint64_t finished;
} Jobs;

static void end_somehow(Jobs *jobs, const at_held *held, uint64_t number, uint64_t choice) {
    if (choice % 8 < 2)
        at_held_return(&jobs->user, held, 1, choice % 2);
    else if (choice % 8 == 2)
        bury(&jobs->user, &jobs->letters, held, number);
    else {
        jobs->done[number]++;
        finish(&jobs->user, held);
        jobs->finished++;
    }
}

static void send_or_work(void *context, unsigned index) {
    Jobs *jobs = context;
    for (uint64_t number = 0; index == WORKERS && number < MESSAGES; number++) {
        while (number > jobs->finished + 100)
            sched_yield();
        CHECK(put(&jobs->user, number) == AT_QUEUE_OK);
    }
    for (uint64_t op = index * MESSAGES; index < WORKERS && jobs->finished < MESSAGES;) {
        at_held held[MOST_AT_ONCE];
        uint64_t numbers[MOST_AT_ONCE], count = 0, wanted = 1 + scramble(op++) % MOST_AT_ONCE;
        while (count < wanted &&
               borrow(&jobs->user, UINT32_MAX, 0, &held[count], &numbers[count]) == AT_QUEUE_OK)
            count++;
        while (count--)
            end_somehow(jobs, &held[count], numbers[count], scramble(op++));
        requeue_one(&jobs->user, &jobs->letters);
        CHECK(at_queue_shrink(&jobs->user, AT_SHRINK_NOW) <= AT_QUEUE_BUSY);
    }
}

static void require_no_files(at_queue_user *user, at_queue_user *letters) {
    CHECK(!requeue_one(user, letters) && at_queue_shrink(letters, AT_SHRINK_NOW) == AT_QUEUE_OK);
    CHECK(at_queue_shrink(user, AT_SHRINK_NOW) == AT_QUEUE_OK);
    at_queue_leave(letters);
    CHECK(close_scratch(user) == 0);
}

ORDERING_TEST(queue_has_each_borrowed_message_done_once) {
    for (uint64_t round = 0; round < 3 * scale; round++) {
        Jobs jobs = {.user = open_scratch(private_memory(QUEUE_BYTES), UNBOUNDED)};
        jobs.letters = user_of(jobs.user.main, jobs.user.shape, true);
        in_threads(WORKERS + 1, send_or_work, &jobs);
        for (int number = 0; number < MESSAGES; number++)
            CHECK(jobs.done[number] == 1);
        require_no_files(&jobs.user, &jobs.letters);
        free(jobs.user.main);
    }
}

typedef struct {
    at_queue_user user, letters;
    _Atomic bool *may_be_done;
} Life;

/* The first message is returned, buried, requeued and left; the second is done. */
static void live(void *context) {
    Life *life = context;
    at_held held;
    uint64_t number;
    for (int delivery = 1; delivery <= 2; delivery++) {
        CHECK(borrow(&life->user, 2, 0, &held, &number) == AT_QUEUE_OK && number == 0);
        delivery == 1 ? at_held_return(&life->user, &held, 1, true)
                      : bury(&life->user, &life->letters, &held, number);
    }
    CHECK(requeue_one(&life->user, &life->letters));
    CHECK(borrow(&life->user, 2, 0, &held, &number) == AT_QUEUE_OK && number == 1);
    *life->may_be_done = true;
    finish(&life->user, &held);
}

/* A sender goes round the extent first, and so would overwrite what no slot protects. */
static void survive(Life *life, uint64_t sent) {
    int seen[64] = {0};
    at_held held;
    uint64_t number;
    for (uint64_t end = sent + 6; sent < end; sent++)
        CHECK(put(&life->user, sent) == AT_QUEUE_OK);
    while (borrow(&life->user, 1, AT_TAKE_DOOMED | AT_TAKE_REVIEWING, &held, &number) ==
           AT_QUEUE_OK)
        bury(&life->user, &life->letters, &held, number);
    while (requeue_one(&life->user, &life->letters))
        continue;
    for (; borrow(&life->user, 1, AT_TAKE_REVIEWING, &held, &number) == AT_QUEUE_OK; seen[number]++)
        finish(&life->user, &held);
    for (number = 0; number < sent; number++)
        CHECK(seen[number] == 1 || (number == 1 && *life->may_be_done && !seen[number]));
    require_no_files(&life->user, &life->letters);
}

/* Times differ from run to run, and so would the count of changes. */
static bool has_changed(void *last, const at_queue_user *user) {
    size_t due = (size_t)((char *)&user->ledger->review_due - (char *)user->main);
    memcpy((char *)last + due, (char *)user->main + due, sizeof(uint64_t));
    bool differs = memcmp(last, user->main, QUEUE_BYTES);
    return memcpy(last, user->main, QUEUE_BYTES) && differs;
}

/* Extents are files, so the state cannot be copied: each death has a run of its own. */
static bool die_after(uint64_t changes, uint64_t sent, void *memory, void *last) {
    Life life = {open_scratch(memset(memory, 0, QUEUE_BYTES + 8), UNBOUNDED),
                 .may_be_done = (_Atomic bool *)((char *)memory + QUEUE_BYTES)};
    life.letters = user_of(memory, life.user.shape, true);
    for (uint64_t number = 0; number < sent; number++)
        CHECK(put(&life.user, number) == AT_QUEUE_OK);
    has_changed(last, &life.user);
    pid_t child = start_stepping(live, &life);
    bool lives = child;
    while (changes && lives && (lives = step(child)))
        changes -= has_changed(last, &life.user);
    if (lives)
        kill_child(child);
    survive(&life, sent);
    return lives;
}

TEST(queue_loses_no_borrowed_message_to_a_death_at_any_instruction) {
    if (UNDER_THREAD_SANITIZER) /* It has nothing to see here, and makes many more steps. */
        return;
    void *memory = shared_memory(QUEUE_BYTES + 8), *last = private_memory(QUEUE_BYTES);
    uint64_t changes = 1;
    while (die_after(changes, 6, memory, last))
        changes++;
    CHECK(changes == 1 || changes > 60);
    free(last);
}
