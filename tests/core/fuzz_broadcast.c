#include "fuzz.h"

#include "../../csrc/core/broadcast/latest.h"

#define SUBSCRIBERS 3

static void require_inside(const at_message *message, at_broadcast *shared, uint64_t capacity) {
    char *records = (char *)(shared + 1);
    REQUIRE(message->length <= capacity / 2 && message->payload >= records &&
            message->payload + message->length <= records + capacity + capacity / 2);
}

static void scribble(Script *script, at_broadcast *shared, uint64_t capacity) {
    void *words[] = {
        &shared->role,
        &shared->cut,
        &shared->slots_used,
        &shared->tail,
        &shared->count,
        &shared->newest,
        &shared->horizon,
        &shared->spare,
        &shared->turns,
        &shared->slots[0].member,
        &shared->slots[1].cursor,
    };
    uint64_t choice = draw_below(script, 2 * sizeof words / sizeof *words);
    uint64_t *word = choice < sizeof words / sizeof *words
                         ? words[choice]
                         : (uint64_t *)(shared + 1) + draw_below(script, capacity * 3 / 2 / 8);
    switch (draw_below(script, 3)) {
    case 0: /* This is shaped like a position or a place. */
        *word = draw(script, 1) * sizeof(at_post) + draw_below(script, 2);
        break;
    case 1: /* This is shaped like a record's format. */
        *word = draw(script, 1) << AT_POST_LENGTH_SHIFT | draw_below(script, 8) << 8 | 1;
        break;
    default:
        scribble_on(script, word);
    }
}

static void put(Script *script, at_publisher *tx) {
    at_message message = {.kind = 1};
    message.length = draw_below(script, at_broadcast_max_message(tx->capacity) + 1);
    if (at_publisher_reserve_or_drop(tx, &message) != AT_OK)
        return;
    require_inside(&message, tx->shared, tx->capacity);
    memset(message.payload, (int)draw(script, 1), message.length);
    at_publisher_commit(tx, &message);
}

static void get(Script *script, at_subscriber *rx, at_publisher *tx) {
    at_message message;
    at_subscriber_is_ready(rx);
    if (at_subscriber_find_or_explain(rx, &message) != AT_OK)
        return;
    require_inside(&message, rx->shared, rx->capacity);
    for (uint64_t meanwhile = tx ? draw_below(script, 4) : 0; meanwhile; meanwhile--)
        put(script, tx);
    char *copy = malloc(message.length);
    rx->is_latest ? (void)at_latest_copy(rx, &message, copy) : at_subscriber_advance(rx, &message);
    free(copy);
}

static void fuzz_broadcast(Script *script) {
    uint64_t capacity =
        at_broadcast_layout.least_capacity + AT_POST_ALIGNMENT * draw_below(script, 5);
    at_broadcast *shared = calloc(1, at_broadcast_bytes(capacity));
    at_publisher tx;
    at_subscriber subscribers[SUBSCRIBERS];
    bool publishes = false, joined[SUBSCRIBERS] = {false};
    while (has_more(script)) {
        uint64_t action = draw_below(script, 10), who = draw_below(script, SUBSCRIBERS);
        if (action == 0)
            scribble(script, shared, capacity);
        else if (action < 5 && !publishes)
            publishes = at_publisher_claim(&tx, shared, capacity) == AT_OK;
        else if (action == 1) {
            at_publisher_release(&tx, who);
            publishes = false;
        } else if (action < 5)
            put(script, &tx);
        else if (!joined[who])
            joined[who] = at_subscriber_join(&subscribers[who], shared, capacity, who) == AT_OK;
        else if (action == 5) {
            at_subscriber_leave(&subscribers[who]);
            joined[who] = false;
        } else
            get(script, &subscribers[who], publishes ? &tx : NULL);
    }
    at_broadcast_look(shared, &(at_broadcast_survey){0});
    free(shared);
}

FUZZ(fuzz_broadcast)
