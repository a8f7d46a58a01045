#include "end.h"

#include <errno.h>

#include "waiting.h"

static const char *const ROLES[] = {[AT_PRODUCER] = "producer", [AT_CONSUMER] = "consumer"};

static at_side peer_of(const at_library_end *end) { return at_other(end->core.cursor.side); }

static at_flag *abort_of(const at_library_end *end) {
    return end->abort ? at_flag_of(end->abort) : NULL;
}

atomics_status at_library_damaged(const at_library_end *end) {
    return at_fail(ATOMICS_CORRUPT,
                   "the header or next record of ring '%s' is damaged: something wrote over it",
                   end->object.name);
}

atomics_status at_library_misuse(const at_library_end *end) {
    bool sends = end->core.cursor.side == AT_PRODUCER;
    const char *fault = sends ? "has reserved nothing" : "has borrowed nothing";
    if (!at_end_is_ours(&end->core))
        fault = "was inherited by fork and belongs to the parent: open one in this process";
    else if (end->in_record)
        fault = sends ? "has reserved a message: commit or cancel it first"
                      : "has borrowed a message: release it first";
    return at_fail(ATOMICS_INVALID, "this %s of ring '%s' %s", ROLES[end->core.cursor.side],
                   end->object.name, fault);
}

atomics_status at_library_claim(at_library_end *end, at_side side) {
    at_object *object = &end->object;
    uint64_t capacity;
    if (!at_json_number(at_json_member(object->traits, "capacity_bytes"), &capacity) || !capacity ||
        capacity % 16 || capacity > AT_RING_MAX_CAPACITY ||
        object->payload_bytes < sizeof(at_ring) + capacity)
        return at_object_damaged(object);
    end->max_message = at_ring_max_message(capacity);
    switch (at_end_claim(&end->core, (at_ring *)object->payload, capacity, side, false)) {
    case AT_OK:
        return ATOMICS_OK;
    case AT_BUSY:
        return at_fail(ATOMICS_ROLE_TAKEN, "ring '%s' already has a live %s", object->name,
                       ROLES[side]);
    case AT_NO_TOKEN:
        return at_fail_system(errno, "claim an end of ring", object->name);
    default:
        return at_library_damaged(end);
    }
}

void at_library_close(at_library_end *end, bool on_purpose) {
    if (!end)
        return;
    at_end_release(&end->core, on_purpose);
    atomics_flag_close(end->abort);
    at_object_close(end);
}

void at_library_abort_on(at_library_end *end, atomics_flag *flag) {
    flag->references++;
    atomics_flag_close(end->abort);
    end->abort = flag;
}

static atomics_status explain(const at_library_end *end, at_status status) {
    const char *peer = ROLES[peer_of(end)], *name = end->object.name;
    if (status == AT_CLOSED)
        return at_fail(ATOMICS_CLOSED, "the %s has closed ring '%s'", peer, name);
    if (status == AT_LOST)
        return at_fail(ATOMICS_PEER_LOST,
                       "the %s died, failed or was dropped without closing ring '%s'", peer, name);
    return status == AT_OK ? ATOMICS_OK : at_library_damaged(end);
}

static atomics_status sleep_until_found(at_library_end *end, at_record *record,
                                        const at_waiting *waiting) {
    at_ring *ring = end->core.cursor.ring;
    at_bell *bell = &ring->moved[peer_of(end)];
    const char *awaited = peer_of(end) == AT_PRODUCER ? "a message in ring" : "room in ring";
    at_status found;
    while ((found = at_end_find_or_explain(&end->core, record)) == AT_WAIT) {
        atomics_status status = at_waiting_check(waiting, awaited, end->object.name);
        if (status != ATOMICS_OK)
            return status;
        uint64_t longest_ns = at_arm_unfenced(bell, &ring->unfenced[peer_of(end)], &end->arming);
        if ((found = at_end_find_or_explain(&end->core, record)) != AT_WAIT)
            break;
        at_waiting_sleep(waiting, (at_watch){.word = bell, .expected = end->arming.armed},
                         longest_ns);
    }
    return explain(end, found);
}

atomics_status at_library_find_slowly(at_library_end *end, at_record *record, double seconds) {
    if (end->in_record || !at_end_is_ours(&end->core))
        return at_library_misuse(end);
    at_waiting waiting;
    atomics_status status = at_waiting_begin(&waiting, seconds, abort_of(end));
    if (status != ATOMICS_OK || at_end_find(&end->core, record, seconds != 0) == AT_OK)
        return status;
    return sleep_until_found(end, record, &waiting);
}

atomics_status at_library_wait_for_peer(at_library_end *end, double seconds) {
    if (!at_end_is_ours(&end->core))
        return at_library_misuse(end);
    at_ring *ring = end->core.cursor.ring;
    at_bell *bell = &ring->moved[peer_of(end)];
    const char *awaited = peer_of(end) == AT_PRODUCER ? "a producer of ring" : "a consumer of ring";
    uint32_t generation;
    at_status peer = at_role_probe(ring, peer_of(end), &generation);
    uint32_t known_gone = at_role_known_gone(end->core.reported_peer, peer, generation);
    at_waiting waiting;
    atomics_status status = at_waiting_begin(&waiting, seconds, abort_of(end));
    while (status == ATOMICS_OK) {
        at_watch watch = {.word = bell, .expected = at_bell_arm(bell, AT_BELL_ALL)};
        peer = at_role_probe(ring, peer_of(end), &generation);
        if (at_role_has_come(known_gone, peer, generation))
            break;
        if ((status = at_waiting_check(&waiting, awaited, end->object.name)) == ATOMICS_OK)
            at_waiting_sleep(&waiting, watch, 0);
    }
    return status;
}
