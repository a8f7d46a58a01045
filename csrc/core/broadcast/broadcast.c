#include "broadcast.h"

const at_broadcast_layout_facts at_broadcast_layout = {
    .published_bell = offsetof(at_broadcast, published),
    .published_mark = offsetof(at_broadcast, unfenced),
    .joined_bell = offsetof(at_broadcast, joined),
    .slot_bell = offsetof(at_broadcast, slots[0].moved),
    .slot_mark = offsetof(at_broadcast, slots[0].unfenced),
    .slot_bytes = sizeof(at_subscriber_slot),
    .slots = AT_SLOTS,
    .least_capacity = 4 * AT_POST_ALIGNMENT,
    .most_capacity = UINT64_C(1) << (64 - AT_POST_LENGTH_SHIFT),
    .capacity_step = AT_POST_ALIGNMENT,
};

uint64_t at_broadcast_bytes(uint64_t capacity) {
    return sizeof(at_broadcast) + capacity + capacity / 2;
}

/* A record of half the capacity fits at every position, once all subscribers have caught up. */
uint64_t at_broadcast_max_message(uint64_t capacity) { return capacity / 2 - AT_POST_ALIGNMENT; }

at_status at_broadcast_look(void *broadcast, at_broadcast_survey *survey) {
    at_broadcast *shared = broadcast;
    uint64_t role, least = UINT64_MAX;
    *survey = (at_broadcast_survey){.publisher = at_role_examine(&shared->role, &role)};
    survey->generation = at_role_generation(role);
    uint32_t used = atomic_load_explicit(&shared->slots_used, memory_order_seq_cst);
    if (used > AT_SLOTS || survey->publisher == AT_CORRUPT)
        return AT_CORRUPT;
    for (at_subscriber_slot *slot = shared->slots; slot < shared->slots + used; slot++) {
        uint64_t member = atomic_load_explicit(&slot->member, memory_order_seq_cst);
        if (!(member & AT_MEMBER_JOINED) || !at_token_alive(member >> AT_MEMBER_TOKEN_SHIFT))
            continue;
        if (member & AT_MEMBER_HAS_CURSOR) {
            uint64_t cursor = atomic_load_explicit(&slot->cursor, memory_order_seq_cst);
            least = at_min(cursor, least);
            survey->ordinary++;
        } else
            survey->latest++;
    }
    uint64_t tail = atomic_load_explicit(&shared->tail, memory_order_seq_cst);
    survey->unread_bytes = least < tail ? tail - least : 0;
    survey->published = atomic_load_explicit(&shared->count, memory_order_relaxed);
    return AT_OK;
}
