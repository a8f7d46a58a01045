#include "../../csrc/core/base/parcel.h"
#include "../../csrc/core/queue/chunks.h"
#include "fuzz.h"
#include "scratch_queue.h"

static char *chunk_of(const at_turn *turn) {
    bool home = turn->place.at.chunk == AT_CHUNK_HOME;
    return home ? (char *)(turn->user->queue + 1) : turn->user->view[turn->side].mapping;
}

static void read_as_parcel(const at_turn *turn) {
    uint32_t count = at_parcel_count(turn->payload, turn->length);
    at_section *sections = malloc(count * sizeof *sections);
    if (count && at_parcel_read(turn->payload, turn->length, count, sections))
        for (uint32_t i = 0; i < count; i++)
            REQUIRE(sections[i].offset <= turn->length &&
                    sections[i].length <= turn->length - sections[i].offset);
    free(sections);
}

/* AddressSanitizer does not guard a mapping, so the bounds are checked here. */
static void use_record(Script *script, at_turn *turn) {
    char *chunk = chunk_of(turn);
    uint64_t size = at_chunk_bytes(&turn->user->shape, turn->place.at.chunk);
    REQUIRE(turn->payload > chunk && turn->payload <= chunk + size &&
            turn->length <= (uint64_t)(chunk + size - turn->payload));
    if (turn->side == AT_CONSUMER)
        return read_as_parcel(turn);
    uint32_t content[64] = {AT_PARCEL_MAGIC, (uint32_t)draw_below(script, 4)};
    at_chunk_write(turn, turn->payload, content, turn->length);
}

static bool end_turn(Script *script, at_turn *turn) {
    uint64_t ending = draw_below(script, 8);
    if (ending == 0)
        scribble_in(script, turn->user->queue->end, sizeof turn->user->queue->end);
    if (ending == 1 && !(turn->place.at.chunk & AT_CHUNK_ON_DISK))
        scribble_in(script, chunk_of(turn), turn->user->shape.home_bytes);
    if (ending == 2)
        at_queue_cancel(turn);
    return ending != 2 && at_queue_finish(turn) == AT_QUEUE_OK;
}

static void take_turn(Script *script, at_queue_user *user, at_side side, at_held *held) {
    at_turn turn = {
        .user = user, .side = side, .may_be_slow = true, .ready_up_to = AT_QUEUE_PARCEL_ONCE};
    if (side == AT_PRODUCER) {
        turn.kind = draw_below(script, 2) ? AT_QUEUE_PARCEL : AT_QUEUE_PICKLE;
        turn.length = draw(script, 1);
        turn.waiting_since = draw_below(script, 3);
        turn.growth = (at_growth){draw_below(script, 4) == 0, draw_below(script, 2)};
    } else {
        turn.limit = held->slot ? 0 : draw_below(script, 3);
        turn.options = turn.limit ? (at_take_option)draw_below(script, 16) : 0;
    }
    if (at_queue_begin(&turn) == AT_QUEUE_OK) {
        use_record(script, &turn);
        if (turn.limit && at_queue_take_next(&turn, 100))
            use_record(script, &turn);
        if (end_turn(script, &turn) && turn.limit)
            *held = turn.held;
    }
}

/* A slot that has been scribbled on is ended all the same, as a holder would not know of that. */
static void end_slot(Script *script, at_queue_user *user, at_queue_user *letters, at_held *held) {
    uint64_t ending = draw_below(script, 6);
    at_turn turn = {.user = letters,
                    .may_be_slow = true,
                    .growth.bytes = 1,
                    .kind = AT_QUEUE_PICKLE,
                    .subject = held->number + 1,
                    .subject_state = held->state};
    if (ending < 2)
        at_held_return(user, held, 1, ending);
    else if (ending == 2 && at_queue_begin(&turn) == AT_QUEUE_OK)
        at_queue_finish(&turn);
    else if (ending == 3 ? at_held_claim(user, held) : at_held_finish(user, held))
        at_held_tidy(user, held);
    held->slot = NULL;
}

static void look_at_letters(Script *script, at_queue_user *user, at_queue_user *letters) {
    at_place cursor = {0};
    for (int i = 0; i < 3; i++) {
        at_turn turn = {
            .user = letters, .side = AT_CONSUMER, .may_be_slow = true, .cursor = &cursor};
        if (at_queue_begin(&turn) != AT_QUEUE_OK)
            break;
        use_record(script, &turn);
        at_queue_finish(&turn);
        cursor = turn.place;
    }
    at_queue_dismiss_letters(user, draw_below(script, 4));
}

static void fuzz_queue(Script *script) {
    at_queue_shape shape = {.home_bytes = 64 + 16 * draw_below(script, 32)};
    shape.capacity = 64 * draw_below(script, 16);
    shape.max_count = draw_below(script, 32);
    shape.from_version_1 = draw_below(script, 2);
    at_queue *queue = calloc(1, queue_bytes(shape.home_bytes));
    at_queue_user user = open_scratch(queue, shape);
    at_queue_user letters = user_of(queue, user.shape, true);
    at_held held[2] = {0};
    while (has_more(script)) {
        uint64_t choice = draw_below(script, 48);
        at_side side = (at_side)(choice % 2);
        at_lock *lock = &queue->side[side].lock;
        if (choice == 0)
            at_queue_shut(queue);
        else if (choice == 1)
            look_at_letters(script, &user, &letters);
        else if (choice < 4)
            scribble_in(script, &queue->end[side], offsetof(at_queue_end, pad));
        else if (choice < 6)
            scribble_in(script, &queue->side[side], offsetof(at_queue_side, pad));
        else if (choice < 8)
            scribble_in(script, queue + 1, shape.home_bytes);
        else if (choice < 10) { /* Another thread is in its turn, or has finished it. */
            if (at_lock_probe(lock) == AT_BUSY)
                at_lock_release(lock);
            else
                at_lock_seize(lock);
        } else if (choice < 13)
            at_queue_shrink(&user, (at_shrink_mode)draw_below(script, 4));
        else if (choice < 16)
            scribble_in(script, user.ledger, offsetof(at_ledger, slots[3]));
        else if (choice == 16)
            scribble_in(script, letters.queue, sizeof(at_queue) + letters.shape.home_bytes);
        else if (choice < 23 && held[side].slot)
            end_slot(script, &user, &letters, &held[side]);
        else
            take_turn(script, &user, side, &held[choice / 2 % 2]);
        at_queue_census(&(at_turn){.user = &user}, &(at_census){0});
        at_queue_measure(&user, &(at_queue_fill){0});
    }
    at_queue_leave(&letters);
    close_scratch(&user);
    free(queue);
}

FUZZ(fuzz_queue)
