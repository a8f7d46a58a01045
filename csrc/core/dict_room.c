/* Room is taken by next fit, in one piece where a short search finds that, and else in several. */
#include "dict_room.h"

/* A search for one piece ends after this many runs in a zone, and after this many zones. */
#define RUNS_TO_TRY 16
#define ZONES_TO_TRY 4
/* A dict that is always full would cut its entries into ever smaller pieces. So a write sweeps up
 * to this many times more for a gap of its size, and a cache leaves up to this share of itself
 * free. */
#define SWEEPS_FOR_A_GAP 8
#define CACHE_SLACK 16
/* Room that the tallies promise, but that no zone and no lane has this often in a row, is not
 * merely on its way from one to the other. */
#define MOST_IDLE_ROUNDS 128

/* The entry that the key has at this moment. `split_units` is what it takes for being in pieces. */
typedef struct {
    uint32_t unit;
    uint64_t units, split_units;
} Present;

typedef struct {
    at_dict_writer *writer;
    const at_dict_key *key;
    const at_dict_value *value;
    uint64_t missing_words;
    uint32_t taken_units;
    Present old;
    bool may_evict_old, restarted;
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

/* The start of the free run that reaches up to a unit, looking back no further than `first`. */
static uint32_t start_of_run(const at_dict *dict, uint32_t unit, uint32_t first) {
    while (unit > first) {
        uint32_t count = (unit - 1) % AT_DICT_PAGE_UNITS + 1;
        uint64_t bits = dict->pages[(unit - 1) / AT_DICT_PAGE_UNITS].used
                        << (AT_DICT_PAGE_UNITS - count);
        if (bits)
            return unit - (uint32_t)__builtin_clzll(bits);
        unit -= count;
    }
    return first;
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

/* A lane keeps to one zone, until it meets another writer there or has swept elsewhere. */
static bool take_whole(Request *request) {
    const at_dict *dict = request->writer->dict;
    at_dict_lane *lane = request->writer->lane;
    uint64_t wanted = at_dict_units_for(request->missing_words);
    uint32_t swept = request->writer->swept_unit;
    uint32_t zone = swept ? swept / dict->zone_units : lane->zone;
    for (uint32_t i = 1, tried = 0; i < dict->zone_count && tried < ZONES_TO_TRY; i++, zone++) {
        if (!zone || zone >= dict->zone_count)
            zone = 1;
        at_lock *lock = &dict->zones[zone].lock;
        if (at_dict_zone_free(dict, zone) < wanted || at_lock_take(lock, NULL) != AT_OK)
            continue;
        if (swept / dict->zone_units == zone)
            dict->zones[zone].cursor = start_of_run(dict, swept, at_dict_zone_start(dict, zone));
        bool taken = take_piece(request, zone, true);
        at_lock_release(lock);
        lane->zone = zone + !taken;
        if (taken)
            return true;
        tried++;
    }
    return false;
}

/* Takes from the emptiest zones, and from the reserve last. AT_DICT_UNMET if that is too little. */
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

static uint64_t excess(uint64_t amount, uint64_t limit) {
    return amount > limit ? amount - limit : 0;
}

static Present present_entry(const at_dict *dict, const at_dict_key *key) {
    for (;;) {
        at_dict_entry entry;
        Present found = {0};
        if (at_dict_find(dict, key, &entry) == AT_DICT_OK) {
            uint64_t units = at_dict_units_of(dict, entry.walk.unit);
            uint64_t least = at_dict_units_for(at_dict_words_for(key->bytes, &entry.value));
            found = (Present){entry.walk.unit, units, excess(units, least)};
        }
        if (at_dict_is_unchanged(at_dict_bucket_of(dict, entry.walk.chain), entry.walk.version))
            return found;
    }
}

static uint64_t needed_units(const Request *request) {
    return request->taken_units + at_dict_units_for(request->missing_words);
}

/* The units that have to leave the chains first. The old entry and the new must fit side by side,
 * for which the reserve counts, and an entry that grows must leave the dict within its capacity. */
static uint64_t shortfall(Request *request) {
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    uint64_t used = at_dict_units_in_chains(dict);
    request->old = present_entry(dict, request->key);
    uint64_t allowed = request->old.units + excess(dict->capacity_units, used);
    uint64_t room = at_dict_least(allowed, excess(dict->end_unit - 1, used));
    writer->needed_bytes = needed_units(request) * AT_DICT_UNIT_BYTES;
    writer->room_bytes = room * AT_DICT_UNIT_BYTES;
    return excess(needed_units(request), room);
}

/* Whether the new entry would not fit beside the old one even if all the others were evicted. It
 * would then have a piece in each zone, and in each gap between the old one's pieces. */
static bool old_is_in_the_way(const Request *request) {
    const at_dict *dict = request->writer->dict;
    const Present *old = &request->old;
    uint64_t whole = at_dict_units_for(at_dict_words_for(request->key->bytes, request->value));
    uint64_t needed = whole + old->split_units + dict->zone_count / 2;
    return old->unit &&
           (old->units + needed >= dict->end_unit || old->units == at_dict_units_in_chains(dict));
}

/* Removes entries. AT_DICT_FULL if none may go, and AT_DICT_UNMET if none was found. */
static at_dict_status make_room(Request *request, uint64_t units) {
    at_dict_writer *writer = request->writer;
    /* A dead writer may have removed an entry without counting that. */
    at_dict_status status = at_dict_tidy_lanes(writer);
    if (!at_dict_has_failed(status))
        status = at_dict_drop_expired(writer, &units);
    if (at_dict_has_failed(status))
        return status;
    if (!units || !(units = shortfall(request)))
        return AT_DICT_OK;
    if (!writer->dict->evicts)
        return status == AT_DICT_BUSY ? status : AT_DICT_FULL;
    uint64_t before = units;
    if (!old_is_in_the_way(request))
        status = at_dict_evict(writer, &units, request->old.unit);
    else if (request->taken_units && !request->restarted)
        return AT_DICT_UNMET;
    else if (request->may_evict_old)
        status = at_dict_drop(writer, request->old.unit, AT_DICT_EXPIRED_OR_NOT, &units);
    else
        return AT_DICT_FULL;
    if (units < before && !at_dict_has_failed(status))
        return AT_DICT_OK;
    return status == AT_DICT_OK ? AT_DICT_UNMET : status;
}

/* There is room, but perhaps only in small gaps. AT_DICT_UNMET if no gap is found or made. */
static at_dict_status take_whole_by_sweeping(Request *request) {
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    uint64_t wanted = at_dict_units_for(request->missing_words), units = 0;
    for (int sweeps = 0; wanted <= dict->zone_units && units < wanted; sweeps++) {
        if (take_whole(request))
            return AT_DICT_OK;
        if (sweeps == SWEEPS_FOR_A_GAP)
            break;
        units = wanted;
        at_dict_status status = at_dict_drop_expired(writer, &units);
        if (status == AT_DICT_OK && units == wanted && dict->evicts && AT_PEEK(&dict->head->hand) &&
            at_dict_units_in_chains(dict) >
                dict->capacity_units - dict->capacity_units / CACHE_SLACK)
            status = at_dict_evict(writer, &units, request->old.unit);
        if (at_dict_has_failed(status))
            return status;
    }
    return AT_DICT_UNMET;
}

/* There is room. If that is in the zone of a stopped writer, a cache makes other room. */
static at_dict_status take_room(Request *request) {
    at_dict_status status = take_whole_by_sweeping(request);
    if (status == AT_DICT_UNMET)
        status = take_pieces(request, request->old.unit);
    if (status != AT_DICT_BUSY || !request->writer->dict->evicts)
        return status;
    uint64_t wanted = at_dict_units_for(request->missing_words), units = wanted;
    at_dict_status eviction = at_dict_evict(request->writer, &units, request->old.unit);
    return at_dict_has_failed(eviction) ? eviction : units < wanted ? AT_DICT_OK : status;
}

static at_dict_status allocate_slowly(Request *request) {
    const Request fresh = *request;
    at_dict_writer *writer = request->writer;
    bool has_evicted = false;
    /* A large entry should not be cut into pieces around what dead writers have left. */
    if (needed_units(request) > writer->dict->zone_units) {
        at_dict_status status = at_dict_tidy_lanes(writer);
        if (at_dict_has_failed(status))
            return status;
    }
    for (int idle = 0; idle < MOST_IDLE_ROUNDS;) {
        uint64_t units = shortfall(request);
        if (!units && !request->missing_words) /* A sweep may have left something on the list. */
            return at_dict_free_outgoing(writer);
        at_dict_status status;
        if (!units)
            status = take_room(request);
        else {
            /* Other writers have taken the room that we made, so we hold on to what we can get. */
            if (has_evicted && at_dict_has_failed(status = take_pieces(request, false)))
                return status;
            status = make_room(request, units);
            has_evicted = status == AT_DICT_OK && writer->dict->evicts;
            if (status == AT_DICT_OK)
                idle = 0;
            if (status == AT_DICT_UNMET) { /* Our own small pieces may be what wastes the room. */
                AT_DICT_TRY(at_dict_free_incoming(writer));
                *request = fresh;
                request->restarted = true;
            }
        }
        if (status == AT_DICT_UNMET) { /* The room is on the lists of a lane. */
            AT_DICT_TRY(at_dict_free_outgoing(writer));
            AT_DICT_TRY(at_dict_tidy_lanes(writer));
            idle++;
        } else if (status != AT_DICT_OK)
            return status;
    }
    return AT_DICT_CORRUPT;
}

at_dict_status at_dict_allocate(at_dict_writer *writer, const at_dict_key *key,
                                const at_dict_value *value, bool may_evict_old, uint32_t *units) {
    const at_dict *dict = writer->dict;
    Request request = {.writer = writer,
                       .key = key,
                       .value = value,
                       .missing_words = at_dict_words_for(key->bytes, value),
                       .may_evict_old = may_evict_old};
    /* In an empty dict, the largest entry has a piece in every zone but the reserve. */
    uint64_t most_words =
        (uint64_t)dict->capacity_units * AT_DICT_UNIT_WORDS - dict->zone_count + 1;
    if (request.missing_words > most_words) {
        writer->needed_bytes = 8 * (request.missing_words + 1);
        writer->room_bytes = 8 * (most_words + 1);
        return AT_DICT_TOO_LARGE;
    }
    /* While the reserve is empty, whatever fits in the other zones is within the capacity. */
    if (AT_PEEK(&dict->zones[0].used) || !take_whole(&request))
        AT_DICT_TRY(allocate_slowly(&request));
    *units = request.taken_units;
    return AT_DICT_OK;
}
