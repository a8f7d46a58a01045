/* Room is taken by next fit, in one piece where a short search finds that, and else in several. */
#include "room.h"

/* A search for one piece ends after this many runs in a zone, and after this many zones. */
#define RUNS_TO_TRY 16
#define ZONES_TO_TRY 4
/* A dict that is always full would cut its entries into ever smaller pieces. So a write sweeps up
 * to this many times more for a gap of its size, and a cache leaves up to this share of itself
 * free. */
#define SWEEPS_FOR_A_GAP 8
#define CACHE_SLACK 16
/* For the same reason, a dict with less than this share free grows for an entry up to this size. */
#define GROWTH_SLACK 16
#define LARGEST_ENTRY_TO_KEEP_WHOLE 1024
/* It does so unless it finds this share of itself expired, or this many units. A sweep for less
 * would mostly search. */
#define EXPIRED_SHARE 512
#define MOST_EXPIRED_UNITS 4096
/* A cache that is over its capacity evicts up to this many units more with each new entry. So does
 * one that the host has refused, since it asks again before each eviction. */
#define EXTRA_EVICTED_UNITS 1024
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
    uint64_t credit; /* A cache that is over its capacity has evicted this much for the entry. */
    Present old;
    bool may_evict_old, restarted, was_refused;
} Request;

typedef struct {
    uint32_t unit, units;
} Run;

/* The first unit of a zone from `unit` on that is used, or free; or else `end`. */
static inline uint32_t next_unit(const at_dict *dict, uint64_t unit, uint32_t end, bool used) {
    for (at_dict_page *page = unit < end ? at_dict_page_of(dict, (uint32_t)unit) : NULL; unit < end;
         page++) {
        uint64_t bits = (used ? page->used : ~page->used) >> unit % AT_DICT_PAGE_UNITS;
        if (bits)
            return (uint32_t)at_min(unit + (uint32_t)__builtin_ctzll(bits), end);
        unit += AT_DICT_PAGE_UNITS - unit % AT_DICT_PAGE_UNITS;
    }
    return end;
}

/* The start of the free run that reaches up to a unit, looking back no further than `first`. */
static uint32_t start_of_run(const at_dict *dict, uint32_t unit, uint32_t first) {
    while (unit > first) {
        uint32_t count = (unit - 1) % AT_DICT_PAGE_UNITS + 1;
        uint64_t bits = at_dict_page_of(dict, unit - 1)->used << (AT_DICT_PAGE_UNITS - count);
        if (bits)
            return unit - (uint32_t)__builtin_clzll(bits);
        unit -= count;
    }
    return first;
}

/* The first run of at least `wanted` units, cut to one more than that, or the longest one seen. */
static Run find_run(const at_dict *dict, uint32_t zone, uint32_t wanted) {
    uint32_t start = dict->zones[zone].start, end = dict->zones[zone].end;
    uint32_t at = dict->zones[zone].shared->cursor, unseen = at_dict_zone_free(dict, zone);
    bool wrapped = at < start || at >= end;
    Run best = {0};
    at = wrapped ? start : at;
    for (int runs = 0; runs < RUNS_TO_TRY && best.units < wanted && unseen; runs++) {
        uint32_t unit = next_unit(dict, at, end, false);
        if (unit == end && !wrapped) {
            wrapped = true;
            unit = next_unit(dict, start, end, false);
        }
        at = next_unit(dict, unit, (uint32_t)at_min((uint64_t)unit + wanted + 1, end), true);
        if (at - unit > best.units)
            best = (Run){unit, at - unit};
        unseen -= (uint32_t)at_min(unseen, at - unit);
    }
    dict->zones[zone].shared->cursor = at;
    return best;
}

static void lower_expiry(_Atomic uint64_t *earliest, uint64_t expiry) {
    RELAXED_STORE(earliest, at_dict_sooner(RELAXED_LOAD(earliest), expiry));
}

/* This is done under the zone's lock, so a sweep finds a header behind every usage. */
static void start_entry(Request *request, uint32_t zone, uint32_t unit) {
    const at_dict *dict = request->writer->dict;
    const at_dict_value *value = request->value;
    at_dict_word *words = at_dict_words(dict, unit);
    RELAXED_STORE(&words[AT_DICT_LINK], (uint64_t)request->key->hash << 32);
    RELAXED_STORE(&words[AT_DICT_SHAPE],
                  value->bytes << 24 | request->key->bytes << 8 | value->type);
    RELAXED_STORE(&words[AT_DICT_EXPIRY], value->expiry);
    RELAXED_STORE(at_dict_usage_of(dict, unit),
                  at_dict_evicts(dict) ? at_dict_first_usage(dict, unit) : AT_DICT_UNUSED);
    if (value->expiry) {
        lower_expiry(&dict->zones[zone].shared->earliest, value->expiry);
        lower_expiry(&at_dict_page_of(dict, unit)->earliest, value->expiry);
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
        dict->zones[zone].shared->cursor = run.unit + run.units;
    }
    at_dict_take_run(request->writer, zone, run.unit, run.units);
    request->taken_units += run.units;
    request->missing_words -=
        at_min(request->missing_words, (uint64_t)run.units * AT_DICT_UNIT_WORDS - 1);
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
    uint32_t swept_zone = swept ? at_dict_zone_of(dict, swept) : 0;
    uint32_t zone = swept ? swept_zone : lane->zone;
    for (uint32_t i = 1, tried = 0; i < dict->zone_count && tried < ZONES_TO_TRY; i++, zone++) {
        if (!zone || zone >= dict->zone_count)
            zone = 1;
        at_lock *lock = &dict->zones[zone].shared->lock;
        if (at_dict_zone_free(dict, zone) < wanted || at_lock_take(lock, NULL) != AT_OK)
            continue;
        if (swept_zone == zone)
            dict->zones[zone].shared->cursor = start_of_run(dict, swept, dict->zones[zone].start);
        bool taken = take_piece(request, zone, true);
        at_lock_release(lock);
        lane->zone = zone + !taken;
        if (taken)
            return true;
        tried++;
    }
    return false;
}

static at_dict_status take_from(Request *request, uint32_t zone, bool whole_only) {
    at_lock *lock = &request->writer->dict->zones[zone].shared->lock;
    AT_DICT_TRY(at_dict_lock(request->writer, lock));
    bool taken = take_piece(request, zone, whole_only);
    at_lock_release(lock);
    return taken ? AT_DICT_OK : AT_DICT_UNMET;
}

/* Takes from the emptiest zones, and from the reserve last. AT_DICT_UNMET if that is too little. */
static at_dict_status take_pieces(Request *request, bool use_reserve) {
    const at_dict *dict = request->writer->dict;
    at_dict_status outcome = AT_DICT_UNMET;
    bool passed_over[AT_DICT_ZONES] = {!use_reserve};
    while (request->missing_words) {
        uint32_t zone = 0, most = 0;
        for (uint32_t i = 1; i < dict->zone_count; i++) {
            uint32_t free = passed_over[i] ? 0 : at_dict_zone_free(dict, i);
            if (free > most) {
                most = free;
                zone = i;
            }
        }
        if (passed_over[zone])
            return outcome;
        at_dict_status status = take_from(request, zone, false);
        if (at_dict_has_failed(status))
            return status;
        outcome = status == AT_DICT_BUSY ? status : outcome;
        passed_over[zone] = status != AT_DICT_OK;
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
        if (at_dict_start_walk(dict, at_dict_spot_of(dict, key->hash), &entry.walk) != AT_DICT_OK)
            return found;
        if (at_dict_find(dict, key, &entry) == AT_DICT_OK) {
            uint64_t units = at_dict_units_of(dict, entry.walk.unit);
            uint64_t least = at_dict_units_for(at_dict_words_for(key->bytes, &entry.value));
            found = (Present){entry.walk.unit, units, excess(units, least)};
        }
        if (at_dict_is_unchanged(entry.walk.bucket, entry.walk.version))
            return found;
    }
}

static uint64_t needed_units(const Request *request) {
    return request->taken_units + at_dict_units_for(request->missing_words);
}

/* The capacity, as far as the dict has grown. */
static uint64_t present_capacity(const at_dict *dict) {
    return at_min(at_dict_capacity_units(dict), dict->room_units);
}

static uint64_t all_units(const at_dict *dict) {
    return (uint64_t)dict->room_units + dict->reserve_units;
}

/* Whether anything that fits outside the reserve leaves the dict within its capacity. */
static bool is_all_within_capacity(const at_dict *dict) {
    uint64_t in_reserve = RELAXED_LOAD(&dict->zones[0].shared->used);
    return dict->room_units + in_reserve <= at_dict_capacity_units(dict);
}

/* The units that have to leave the chains first. The old entry and the new must fit side by side,
 * for which the reserve counts, and an entry that grows must leave the dict within its capacity. */
static uint64_t shortfall(Request *request) {
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    uint64_t used = at_dict_units_in_chains(dict);
    request->old = present_entry(dict, request->key);
    uint64_t allowed = request->old.units + excess(present_capacity(dict), used) + request->credit;
    uint64_t room = at_min(allowed, excess(all_units(dict), used));
    writer->needed_bytes = needed_units(request) * AT_DICT_UNIT_BYTES;
    writer->room_bytes = room * AT_DICT_UNIT_BYTES;
    return excess(needed_units(request), room);
}

/* AT_DICT_GROW, or AT_DICT_UNMET if it has this much room already. */
static at_dict_status ask_to_grow(at_dict_writer *writer, uint64_t units, uint64_t most_room,
                                  bool must) {
    const at_dict *dict = writer->dict;
    uint64_t most = excess(at_min(most_room, dict->most_room_units), dict->room_units);
    if (!most)
        return AT_DICT_UNMET;
    writer->least_units = (uint32_t)at_min(units, most);
    writer->most_units = (uint32_t)most;
    writer->must_grow = must;
    return AT_DICT_GROW;
}

/* As that, for room that the dict can do without. */
static at_dict_status offer_to_grow(at_dict_writer *writer, uint64_t units) {
    return at_os_now_ns() < writer->hints.no_growth_until
               ? AT_DICT_UNMET
               : ask_to_grow(writer, units, at_dict_capacity_units(writer->dict), false);
}

/* To replace a value, it may grow beyond its capacity by the reserve of a home of that size. */
static at_dict_status grow_by_shortfall(Request *request, uint64_t units) {
    const at_dict *dict = request->writer->dict;
    uint64_t most = at_dict_capacity_units(dict), needed = needed_units(request);
    uint64_t unused = excess(most, at_dict_units_in_chains(dict));
    bool evicts = at_dict_evicts(dict);
    if (needed > request->old.units + unused && !evicts) {
        request->writer->room_bytes = (request->old.units + unused) * AT_DICT_UNIT_BYTES;
        return AT_DICT_UNMET;
    }
    if (needed <= request->old.units + unused && needed > unused)
        most += excess(most / (AT_DICT_HOME_ZONES - 1), dict->reserve_units);
    /* This much is lacking even if a cache evicts all that it may. */
    uint64_t kept = request->may_evict_old ? 0 : request->old.units;
    uint64_t lacking = evicts ? excess(needed + kept + dict->zone_count, dict->room_units) : units;
    if (!lacking && request->was_refused)
        return AT_DICT_UNMET;
    return ask_to_grow(request->writer, lacking ? lacking : units, most, lacking);
}

/* Whether the new entry would not fit beside the old one even if all the others were evicted. It
 * would then have a piece in each zone, and in each gap between the old one's pieces. */
static bool old_is_in_the_way(const Request *request) {
    const at_dict *dict = request->writer->dict;
    const Present *old = &request->old;
    uint64_t whole = at_dict_units_for(at_dict_words_for(request->key->bytes, request->value));
    uint64_t needed = whole + old->split_units + dict->zone_count / 2;
    return old->unit &&
           (old->units + needed > all_units(dict) || old->units == at_dict_units_in_chains(dict));
}

/* Removes entries, or asks to grow. AT_DICT_FULL if none may go, and AT_DICT_UNMET if none was
 * found. */
static at_dict_status make_room(Request *request, uint64_t units) {
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    /* A dead writer may have removed an entry without counting that. */
    at_dict_status status = at_dict_tidy_lanes(writer);
    if (!at_dict_has_failed(status))
        status = at_dict_drop_expired(writer, at_os_wall_ns(), &units);
    if (at_dict_has_failed(status))
        return status;
    if (!units || !(units = shortfall(request)))
        return AT_DICT_OK;
    if (grow_by_shortfall(request, units) == AT_DICT_GROW)
        return AT_DICT_GROW;
    if (!at_dict_evicts(dict))
        return status == AT_DICT_BUSY ? status : AT_DICT_FULL;
    uint64_t over = excess(at_dict_units_in_chains(dict), at_dict_capacity_units(dict));
    uint64_t slack = request->was_refused ? dict->room_units / CACHE_SLACK : 0;
    units += at_min(over + slack, EXTRA_EVICTED_UNITS);
    uint64_t before = units;
    if (!old_is_in_the_way(request))
        status = at_dict_evict(writer, &units, request->old.unit);
    else if (request->taken_units && !request->restarted)
        return AT_DICT_UNMET;
    else if (request->may_evict_old)
        status = at_dict_drop(writer, request->old.unit, AT_DICT_EXPIRED_OR_NOT, &units);
    else
        return AT_DICT_FULL;
    request->credit += over > EXTRA_EVICTED_UNITS ? before - units : 0;
    if (units < before && !at_dict_has_failed(status))
        return AT_DICT_OK;
    return status == AT_DICT_OK ? AT_DICT_UNMET : status;
}

/* Whether a cache has had to evict, and has not left its slack free since. */
static bool is_crowded_cache(const at_dict *dict) {
    uint64_t capacity = at_dict_capacity_units(dict);
    return at_dict_evicts(dict) && RELAXED_LOAD(&dict->head->hand) &&
           at_dict_units_in_chains(dict) > capacity - capacity / CACHE_SLACK;
}

/* There is room, but perhaps only in small gaps. AT_DICT_UNMET if no gap is found or made. */
static at_dict_status take_whole_by_sweeping(Request *request) {
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    uint64_t wanted = at_dict_units_for(request->missing_words), units = 0;
    uint64_t largest = at_dict_extent_of(dict, dict->end_unit - 1)->zone_units;
    for (int sweeps = 0; wanted <= largest && units < wanted; sweeps++) {
        if (take_whole(request))
            return AT_DICT_OK;
        if (sweeps == SWEEPS_FOR_A_GAP)
            break;
        units = wanted;
        at_dict_status status = at_dict_drop_expired(writer, at_os_wall_ns(), &units);
        if (status == AT_DICT_OK && units == wanted && is_crowded_cache(dict))
            status = at_dict_evict(writer, &units, request->old.unit);
        if (at_dict_has_failed(status))
            return status;
    }
    return AT_DICT_UNMET;
}

/* There is room. If that is in the zone of a stopped writer, a crowded cache makes other room. */
static at_dict_status take_room(Request *request) {
    at_dict_status status = take_whole_by_sweeping(request);
    if (status == AT_DICT_UNMET)
        status = take_pieces(request, request->old.unit);
    if (status != AT_DICT_BUSY || !is_crowded_cache(request->writer->dict))
        return status;
    uint64_t wanted = at_dict_units_for(request->missing_words), units = wanted;
    at_dict_status eviction = at_dict_evict(request->writer, &units, request->old.unit);
    return at_dict_has_failed(eviction) ? eviction : units < wanted ? AT_DICT_OK : status;
}

/* For a dict that may still grow, whose newest room is in its last zone. AT_DICT_UNMET if it has to
 * make do with the room that it has. */
static at_dict_status take_newest_or_grow(Request *request) {
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    uint64_t wanted = at_dict_units_for(request->missing_words), room = dict->room_units;
    at_dict_status status = take_from(request, writer->lane->zone = dict->zone_count - 1, true);
    if (status != AT_DICT_UNMET)
        return status == AT_DICT_BUSY ? AT_DICT_UNMET : status;
    if (wanted > LARGEST_ENTRY_TO_KEEP_WHOLE ||
        at_dict_units_in_chains(dict) + wanted <= room - room / GROWTH_SLACK)
        return AT_DICT_UNMET;
    uint64_t units = wanted + at_min(room / EXPIRED_SHARE, MOST_EXPIRED_UNITS);
    if (at_dict_has_failed(status = at_dict_drop_expired(writer, at_os_wall_ns(), &units)))
        return status;
    return units ? offer_to_grow(writer, wanted) : AT_DICT_UNMET;
}

/* The tallies promise room that is on the lists of a lane. Growing is better than waiting for it.
 */
static at_dict_status gather_from_lanes(Request *request) {
    at_dict_writer *writer = request->writer;
    AT_DICT_TRY(at_dict_free_outgoing(writer));
    at_dict_status status = at_dict_tidy_lanes(writer);
    uint64_t wanted = at_dict_units_for(request->missing_words);
    bool grows = status == AT_DICT_BUSY && wanted && offer_to_grow(writer, wanted) == AT_DICT_GROW;
    return grows ? AT_DICT_GROW : status;
}

/* With more room than capacity, the tallies do not show what other writers are about to add. Each
 * looks at the zones after it has taken its room, so of two at least one sees the other. A cache
 * needs no such care, since its next write evicts the excess. */
static bool may_overfill(const Request *request) {
    const at_dict *dict = request->writer->dict;
    uint64_t capacity = at_dict_capacity_units(dict), taken = 0;
    if (dict->room_units <= capacity || at_dict_evicts(dict) ||
        request->taken_units <= request->old.units)
        return false;
    atomic_thread_fence(memory_order_seq_cst);
    for (uint32_t i = 0; i < dict->zone_count; i++)
        taken += RELAXED_LOAD(&dict->zones[i].shared->used);
    return taken > capacity + request->old.units;
}

static at_dict_status start_again(Request *request, const Request *fresh) {
    AT_DICT_TRY(at_dict_free_incoming(request->writer));
    *request = *fresh;
    request->restarted = true;
    return AT_DICT_OK;
}

static at_dict_status allocate_slowly(Request *request) {
    const Request fresh = *request;
    at_dict_writer *writer = request->writer;
    const at_dict *dict = writer->dict;
    at_dict_status status;
    bool has_evicted = false;
    /* A large entry should not be cut into pieces around what dead writers have left. */
    if (needed_units(request) > dict->reserve_units &&
        at_dict_has_failed(status = at_dict_tidy_lanes(writer)))
        return status;
    if (is_all_within_capacity(dict) && dict->room_units < at_dict_capacity_units(dict) &&
        (status = take_newest_or_grow(request)) != AT_DICT_UNMET)
        return status;
    for (int idle = 0; idle < MOST_IDLE_ROUNDS;) {
        uint64_t units = shortfall(request);
        if (!units && !request->missing_words) {
            AT_DICT_TRY(at_dict_free_outgoing(writer)); /* A sweep may have left something there. */
            if (!may_overfill(request))
                return AT_DICT_OK;
            AT_DICT_TRY(start_again(request, &fresh));
            status = AT_DICT_UNMET;
        } else if (!units)
            status = take_room(request);
        else {
            /* Other writers have taken the room that we made, so we hold on to what we can get. */
            if (has_evicted && at_dict_has_failed(status = take_pieces(request, false)))
                return status;
            status = make_room(request, units);
            has_evicted = status == AT_DICT_OK && at_dict_evicts(dict);
            if (status == AT_DICT_OK)
                idle = 0;
            if (status == AT_DICT_UNMET) /* Our own small pieces may be what wastes the room. */
                AT_DICT_TRY(start_again(request, &fresh));
        }
        if (status == AT_DICT_UNMET) {
            AT_DICT_TRY(gather_from_lanes(request));
            idle++;
        } else if (status != AT_DICT_OK)
            return status;
    }
    return AT_DICT_CORRUPT;
}

/* In an empty dict, the largest entry has a piece in every zone but the reserve. */
static bool can_never_fit(at_dict_writer *writer, uint64_t words) {
    uint64_t capacity = at_dict_capacity_units(writer->dict), most = capacity * AT_DICT_UNIT_WORDS;
    if (words + AT_DICT_ZONES <= most ||
        words <= (most -= at_dict_zones_for(writer->dict, capacity) - 1))
        return false;
    writer->needed_bytes = 8 * (words + 1);
    writer->room_bytes = 8 * (most + 1);
    return true;
}

at_dict_status at_dict_allocate(at_dict_writer *writer, const at_dict_key *key,
                                const at_dict_value *value, bool may_evict_old, uint32_t *units) {
    Request request = {.writer = writer,
                       .key = key,
                       .value = value,
                       .missing_words = at_dict_words_for(key->bytes, value),
                       .may_evict_old = may_evict_old,
                       .was_refused = writer->hints.was_just_refused};
    writer->hints.was_just_refused = false;
    if (can_never_fit(writer, request.missing_words))
        return AT_DICT_TOO_LARGE;
    if (!is_all_within_capacity(writer->dict) || !take_whole(&request))
        AT_DICT_TRY(allocate_slowly(&request));
    *units = request.taken_units;
    return AT_DICT_OK;
}
