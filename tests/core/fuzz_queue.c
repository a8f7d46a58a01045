#include "../../csrc/core/base/parcel.h"
#include "../../csrc/core/queue/extents.h"
#include "fuzz.h"
#include "scratch_queue.h"

static char *extent_of(const at_queue_op *op) {
    bool home = op->cursor.at.extent == AT_EXTENT_HOME;
    return home ? (char *)(op->user->queue + 1) : op->user->view[op->side].mapping;
}

static void read_as_parcel(const at_queue_op *op) {
    uint32_t count = at_parcel_count(op->payload, op->length);
    at_section *sections = malloc(count * sizeof *sections);
    if (count && at_parcel_read(op->payload, op->length, count, sections))
        for (uint32_t i = 0; i < count; i++)
            REQUIRE(sections[i].offset <= op->length &&
                    sections[i].length <= op->length - sections[i].offset);
    free(sections);
}

/* AddressSanitizer does not guard a mapping, so the bounds are checked here. */
static void use_record(Script *script, at_queue_op *op) {
    char *extent = extent_of(op);
    uint64_t size = at_extent_bytes(&op->user->shape, op->cursor.at.extent);
    REQUIRE(op->payload > extent && op->payload <= extent + size &&
            op->length <= (uint64_t)(extent + size - op->payload));
    if (op->side == AT_CONSUMER)
        return read_as_parcel(op);
    uint32_t content[64] = {AT_PARCEL_MAGIC, (uint32_t)draw_below(script, 4)};
    at_extent_write(op, op->payload, content, op->length);
}

static bool end_turn(Script *script, at_queue_op *op) {
    uint64_t ending = draw_below(script, 8);
    if (ending == 0)
        scribble_in(script, op->user->queue->end, sizeof op->user->queue->end);
    if (ending == 1 && !(op->cursor.at.extent & AT_EXTENT_ON_DISK))
        scribble_in(script, extent_of(op), op->user->shape.home_bytes);
    if (ending == 2)
        at_queue_cancel(op);
    return ending != 2 && at_queue_finish(op) == AT_QUEUE_OK;
}

static void let_greenlets_run(Script *script, at_queue_user *user, at_side side, at_held *held) {
    at_queue_op op = {
        .user = user, .side = side, .may_be_slow = true, .ready_up_to = AT_QUEUE_PARCEL_ONCE};
    if (side == AT_PRODUCER) {
        op.kind = draw_below(script, 2) ? AT_QUEUE_PARCEL : AT_QUEUE_PICKLE;
        op.length = draw(script, 1);
        op.waiting_since = draw_below(script, 3);
        op.growth = (at_growth){draw_below(script, 4) == 0, draw_below(script, 2)};
    } else {
        op.limit = held->slot ? 0 : draw_below(script, 3);
        op.options = op.limit ? (at_take_option)draw_below(script, 16) : 0;
    }
    if (at_queue_begin(&op) == AT_QUEUE_OK) {
        use_record(script, &op);
        if (op.limit && at_queue_take_next(&op, 100))
            use_record(script, &op);
        if (end_turn(script, &op) && op.limit)
            *held = op.held;
    }
}

/* A slot that has been scribbled on is ended all the same, as a holder would not know of that. */
static void end_slot(Script *script, at_queue_user *user, at_queue_user *letters, at_held *held) {
    uint64_t ending = draw_below(script, 6);
    at_queue_op op = {.user = letters,
                      .may_be_slow = true,
                      .growth.bytes = 1,
                      .kind = AT_QUEUE_PICKLE,
                      .subject = held->number + 1,
                      .subject_state = held->state};
    if (ending < 2)
        at_held_return(user, held, 1, ending);
    else if (ending == 2 && at_queue_begin(&op) == AT_QUEUE_OK)
        at_queue_finish(&op);
    else if (ending == 3 ? at_held_claim(user, held) : at_held_finish(user, held))
        at_held_tidy(user, held);
    held->slot = NULL;
}

static void look_at_letters(Script *script, at_queue_user *user, at_queue_user *letters) {
    at_queue_cursor bookmark = {0};
    for (int i = 0; i < 3; i++) {
        at_queue_op op = {
            .user = letters, .side = AT_CONSUMER, .may_be_slow = true, .bookmark = &bookmark};
        if (at_queue_begin(&op) != AT_QUEUE_OK)
            break;
        use_record(script, &op);
        at_queue_finish(&op);
        bookmark = op.cursor;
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
        else if (choice < 10) { /* Another thread is in its operation, or has finished it. */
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
            let_greenlets_run(script, &user, side, &held[choice / 2 % 2]);
        at_queue_census(&(at_queue_op){.user = &user}, &(at_census){0});
        at_queue_measure(&user, &(at_queue_fill){0});
    }
    at_queue_leave(&letters);
    close_scratch(&user);
    free(queue);
}

FUZZ(fuzz_queue)
