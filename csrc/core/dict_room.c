/* Room is taken by next fit, in one piece where a short search finds that, and else in several. */
#include "dict_room.h"

/* A search for one piece ends after this many runs in a zone, and after this many zones. */
#define RUNS_TO_TRY 16
#define ZONES_TO_TRY 4
/* Room that the tallies promise, but that no zone and no lane has this often in a row, is not
 * merely on its way from one to the other. */
#define MOST_IDLE_ROUNDS 1000

typedef struct {
    at_dict_writer *writer;
    const at_dict_key *key;
    const at_dict_value *value;
    uint64_t missing_words;
    uint32_t taken_units;
} Request;

typedef struct {
    uint32_t unit, units;
} Run;

/* The first unit from `unit` on that is used, or free; or else `end`. */
static inline uint32_t next_unit(const at_dict *dict, uint32_t unit, uint32_t end, bool used) {
    while (unit < end) {
        uint64_t bits = dict->pages[unit / AT_DICT_PAGE_UNITS].used;
        if ((bits = (used ? bits : ~bits) >> unit % AT_DICT_PAGE_UNITS))
            return (uint32_t)at_dict_least(unit + (uint32_t)__builtin_ctzll(bits), end);
        unit += AT_DICT_PAGE_UNITS - unit % AT_DICT_PAGE_UNITS;
    }
    return end;
}

/* The first run of at least `wanted` units, cut to one more than that, or the longest one seen. */
static Run find_run(const at_dict *dict, uint32_t zone, uint32_t wanted) {
    uint32_t start = at_dict_zone_start(dict, zone), end = at_dict_zone_end(dict, zone);
    uint32_t at = dict->zones[zone].cursor, unseen = at_dict_zone_free(dict, zone);
    bool wrapped = at < start || at >= end;
    Run best = {0};
    at = wrapped ? start : at;
    for (int runs = 0; runs < RUNS_TO_TRY && best.units < wanted && unseen; runs++) {
        uint32_t unit = next_unit(dict, at, end, false);
        if (unit == end && !wrapped) {
            wrapped = true;
            unit = next_unit(dict, start, end, false);
        }
        at = next_unit(dict, unit, (uint32_t)at_dict_least((uint64_t)unit + wanted + 1, end), true);
        if (at - unit > best.units)
            best = (Run){unit, at - unit};
        unseen -= (uint32_t)at_dict_least(unseen, at - unit);
    }
    dict->zones[zone].cursor = at;
    return best;
}

static void lower_expiry(_Atomic uint64_t *earliest, uint64_t expiry) {
    AT_POKE(earliest, at_dict_sooner(AT_PEEK(earliest), expiry));
}

/* This is done under the zone's lock, so a sweep finds a header behind every mark. */
static void start_entry(Request *request, uint32_t zone, uint32_t unit) {
    const at_dict *dict = request->writer->dict;
    const at_dict_value *value = request->value;
    at_dict_word *words = at_dict_words(dict, unit);
    AT_POKE(&words[AT_DICT_LINK], (uint64_t)request->key->hash << 32);
    AT_POKE(&words[AT_DICT_SHAPE], value->bytes << 24 | request->key->bytes << 8 | value->type);
    AT_POKE(&words[AT_DICT_EXPIRY], value->expiry);
    AT_POKE(&dict->marks[unit], dict->evicts ? at_dict_first_mark(dict, unit) : AT_DICT_UNUSED);
    if (value->expiry) {
        lower_expiry(&dict->zones[zone].earliest, value->expiry);
        lower_expiry(&dict->pages[unit / AT_DICT_PAGE_UNITS].earliest, value->expiry);
    }
}

/* Takes a piece from a zone whose lock is held. The last piece to be taken starts the entry. */
static bool take_piece(Request *request, uint32_t zone, bool whole_only) {
    const at_dict *dict = request->writer->dict;
    uint32_t wanted = (uint32_t)at_dict_units_for(request->missing_words);
    Run run = find_run(dict, zone, wanted);
    if (run.units < (whole_only ? wanted : 1))
        return false;
    if (run.units > wanted) {
        /* A number changes in place, and so should not share a cache line with a neighbour. */
        if (at_dict_is_number(request->value->type) && wanted % 2 == 0)
            run.unit += run.unit % 2;
        run.units = wanted;
        dict->zones[zone].cursor = run.unit + run.units;
    }
    at_dict_take_run(request->writer, zone, run.unit, run.units);
    request->taken_units += run.units;
    request->missing_words -=
        at_dict_least(request->missing_words, (uint64_t)run.units * AT_DICT_UNIT_WORDS - 1);
    if (!request->missing_words)
        start_entry(request, zone, run.unit);
    return true;
}

/* A lane keeps to one zone, and leaves it when it meets another writer there. */
static bool take_whole(Request *request) {
    const at_dict *dict = request->writer->dict;
    at_dict_lane *lane = request->writer->lane;
    uint64_t wanted = at_dict_units_for(request->missing_words);
    uint32_t zone = lane->zone;
    for (uint32_t i = 1, tried = 0; i < dict->zone_count && tried < ZONES_TO_TRY; i++, zone++) {
        if (!zone || zone >= dict->zone_count)
            zone = 1;
        at_lock *lock = &dict->zones[zone].lock;
        if (at_dict_zone_free(dict, zone) < wanted || at_lock_take(lock, NULL) != AT_OK)
            continue;
        bool taken = take_piece(request, zone, true);
        at_lock_release(lock);
        lane->zone = zone + !taken;
        if (taken)
            return true;
        tried++;
    }
    return false;
}

/* Takes from the emptiest zones, and from the reserve last. AT_DICT_UNMET if that is not enough. */
static at_dict_status take_pieces(Request *request, bool use_reserve) {
    const at_dict *dict = request->writer->dict;
    at_dict_status outcome = AT_DICT_UNMET;
    uint64_t passed_over = !use_reserve;
    while (request->missing_words) {
        uint32_t zone = 0, most = 0;
        for (uint32_t i = 1; i < dict->zone_count; i++) {
            uint32_t free = passed_over >> i & 1 ? 0 : at_dict_zone_free(dict, i);
            if (free > most) {
                most = free;
                zone = i;
            }
        }
        if (passed_over >> zone & 1)
            return outcome;
        at_dict_status status = at_dict_lock(request->writer, &dict->zones[zone].lock);
        bool taken = status == AT_DICT_OK && take_piece(request, zone, false);
        if (status == AT_DICT_OK)
            at_lock_release(&dict->zones[zone].lock);
        else if ((outcome = status) != AT_DICT_BUSY)
            return status;
        passed_over |= (uint64_t)!taken << zone;
    }
    return AT_DICT_OK;
}

/* Where the key's present entry is, and its size. This is a snapshot. */
static Run present_entry(const at_dict *dict, const at_dict_key *key) {
    for (;;) {
        at_dict_entry entry;
        Run found = {0};
        if (at_dict_find(dict, key, &entry) == AT_DICT_OK)
            found = (Run){entry.walk.unit, at_dict_units_of(dict, entry.walk.unit)};
        if (at_dict_is_unchanged(at_dict_bucket_of(dict, entry.walk.chain), entry.walk.version))
            return found;
    }
}

static uint64_t excess(uint64_t amount, uint64_t limit) {
    return amount > limit ? amount - limit : 0;
}

/* The units that have to leave the chains first. The old entry and the new must fit side by side,
 * for which the reserve counts, and an entry that grows must leave the dict within its capacity. */
static uint64_t shortfall(Request *request) {
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    uint64_t used = at_dict_units_in_chains(dict), old = present_entry(dict, request->key).units;
    uint64_t needed = request->taken_units + at_dict_units_for(request->missing_words);
    uint64_t room = excess(dict->end_unit - 1, used);
    if (at_dict_units_for(at_dict_words_for(request->key->bytes, request->value)) > old)
        room = at_dict_least(room, excess(dict->capacity_units + old, used));
    writer->needed_bytes = needed * AT_DICT_UNIT_BYTES;
    writer->room_bytes = room * AT_DICT_UNIT_BYTES;
    return excess(needed, room);
}

/* Removes entries. AT_DICT_FULL if none may go. */
static at_dict_status make_room(Request *request, uint64_t units, bool may_evict_own) {
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    /* A dead writer may have removed an entry without counting that. */
    at_dict_status status = at_dict_tidy_lanes(writer);
    if (status != AT_DICT_OK && status != AT_DICT_BUSY)
        return status;
    AT_DICT_TRY(at_dict_drop_expired(writer, &units));
    if (!units || !(units = shortfall(request)))
        return AT_DICT_OK;
    if (!dict->evicts)
        return AT_DICT_FULL;
    Run own = present_entry(dict, request->key);
    uint64_t before = units;
    if (own.units + writer->needed_bytes / AT_DICT_UNIT_BYTES < dict->end_unit)
        AT_DICT_TRY(at_dict_evict(writer, &units, own.unit));
    else if (own.unit && may_evict_own)
        AT_DICT_TRY(at_dict_drop(writer, own.unit, AT_DICT_EXPIRED_OR_NOT, &units));
    else if (!request->taken_units)
        return AT_DICT_FULL;
    return units < before ? AT_DICT_OK : AT_DICT_UNMET;
}

static at_dict_status allocate_slowly(Request *request, bool may_evict_own) {
    const Request fresh = *request;
    at_dict_writer *writer = request->writer;
    for (int idle = 0, removals = 0; idle < MOST_IDLE_ROUNDS;) {
        uint64_t units = shortfall(request);
        if (!units && !request->missing_words)
            return AT_DICT_OK;
        /* If other writers keep taking the room that we make, we hold on to what we can get. */
        at_dict_status status = AT_DICT_OK;
        if (!units || (removals && writer->dict->evicts))
            status = take_pieces(request, !units);
        if (units && (status == AT_DICT_OK || status == AT_DICT_UNMET)) {
            removals = 1;
            if ((status = make_room(request, units, may_evict_own)) == AT_DICT_UNMET) {
                /* Nothing could be evicted, so the room is in our own small pieces, or a lane. */
                AT_DICT_TRY(at_dict_free_incoming(writer));
                *request = fresh;
                removals = 0;
            }
        }
        if (status == AT_DICT_UNMET) {
            AT_DICT_TRY(at_dict_tidy_lanes(writer));
            if (idle++)
                at_os_yield();
        } else if (status != AT_DICT_OK)
            return status;
    }
    return AT_DICT_CORRUPT;
}

at_dict_status at_dict_allocate(at_dict_writer *writer, const at_dict_key *key,
                                const at_dict_value *value, bool may_evict_own, uint32_t *units) {
    const at_dict *dict = writer->dict;
    Request request = {writer, key, value, at_dict_words_for(key->bytes, value), 0};
    /* In an empty dict, the largest entry has a piece in every zone but the reserve. */
    uint64_t most_words = (uint64_t)dict->capacity_units * AT_DICT_UNIT_WORDS - dict->zone_count + 1;
    if (request.missing_words > most_words) {
        writer->needed_bytes = 8 * (request.missing_words + 1);
        writer->room_bytes = 8 * (most_words + 1);
        return AT_DICT_TOO_LARGE;
    }
    /* While the reserve is empty, whatever fits in the other zones is within the capacity. */
    if (AT_PEEK(&dict->zones[0].used) || !take_whole(&request))
        AT_DICT_TRY(allocate_slowly(&request, may_evict_own));
    *units = request.taken_units;
    return AT_DICT_OK;
}
