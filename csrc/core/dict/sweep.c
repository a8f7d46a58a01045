/* Removing entries for their room: those that have expired, and those that are little used.
 *
 * Eviction is CLOCK with a small count for each entry. The hand goes round the arena, and new
 * entries take the room just behind it, so they have a whole round in which to be used. */
#include "room.h"

/* One move of the hand covers a page at most, and no more than this share of the arena. */
#define MOVES_IN_A_ROUND 1024
/* Each time that a call has spared this many entries, it settles for one use more. That bounds the
 * call's time when everything is in use. */
#define SPARED_FOR_EACH_USE 4096
/* An entry that starts within this share of a round before the hand is given one use. */
#define NEAR_THE_HAND 4

at_dict_status at_dict_drop(at_dict_writer *writer, uint32_t unit, uint64_t now, uint64_t *units) {
    const at_dict *dict = writer->dict;
    at_dict_word *words = at_dict_words(dict, unit);
    uint32_t hash = (uint32_t)(RELAXED_LOAD(&words[AT_DICT_LINK]) >> 32);
    /* With the zone held by a stopped process, the entry would only get as far as the lane. */
    at_lock *zone_lock = &dict->zones[at_dict_zone_of(dict, unit)].shared->lock;
    if (RELAXED_LOAD(&zone_lock->owner)) {
        AT_DICT_TRY(at_dict_lock(writer, zone_lock));
        at_lock_release(zone_lock);
    }
    AT_DICT_TRY(at_dict_free_outgoing(writer));
    at_dict_walk walk;
    AT_DICT_TRY(at_dict_lock_chain(writer, at_dict_spot_of(dict, hash), &walk));
    at_dict_status status;
    while ((status = at_dict_advance(dict, &walk)) == AT_DICT_OK && walk.unit != unit)
        continue;
    if (status == AT_DICT_OK && (now == AT_DICT_EXPIRED_OR_NOT ||
                                 at_dict_is_due(RELAXED_LOAD(&words[AT_DICT_EXPIRY]), now))) {
        *units -= at_min(*units, at_dict_units_of(dict, unit));
        writer->swept_unit = unit;
        status = at_dict_relink(writer, &walk, 0);
        if (now == AT_DICT_EXPIRED_OR_NOT)
            atomic_fetch_add_explicit(&dict->head->evictions, 1, memory_order_relaxed);
    }
    at_lock_release(&walk.bucket->lock);
    return status == AT_DICT_CORRUPT ? status : at_dict_free_outgoing(writer);
}

/* Notes a status that is not AT_DICT_OK, and tells whether a sweep can go on after it. */
static bool can_go_on(at_dict_status *outcome, at_dict_status status) {
    if (status != AT_DICT_OK)
        *outcome = status;
    return !at_dict_has_failed(status);
}

/* The expiry of the entry that starts at a unit, or 0. */
static uint64_t expiry_at(const at_dict *dict, uint32_t unit) {
    return RELAXED_LOAD(at_dict_usage_of(dict, unit))
               ? RELAXED_LOAD(&at_dict_words(dict, unit)[AT_DICT_EXPIRY])
               : 0;
}

/* A sweep that sees a later expiry also sees the removals that led to it, in the tallies. */
static bool is_due(_Atomic uint64_t *earliest, uint64_t now) {
    return at_dict_is_due(atomic_load_explicit(earliest, memory_order_acquire), now);
}

static at_dict_status sweep_page(at_dict_writer *writer, const at_dict_zone_span *zone,
                                 uint32_t start, uint64_t now, uint64_t *units) {
    const at_dict *dict = writer->dict;
    uint32_t end = (uint32_t)at_min((uint64_t)start + AT_DICT_PAGE_UNITS, zone->end);
    at_dict_status outcome = AT_DICT_OK;
    for (uint32_t unit = start; unit < end; unit++)
        if (at_dict_is_due(expiry_at(dict, unit), now) &&
            !can_go_on(&outcome, at_dict_drop(writer, unit, now, units)))
            return outcome;
    AT_DICT_TRY(at_dict_lock(writer, &zone->shared->lock));
    uint64_t earliest = 0;
    for (uint32_t unit = start; unit < end; unit++)
        earliest = at_dict_sooner(earliest, expiry_at(dict, unit));
    atomic_store_explicit(&at_dict_page_of(dict, start)->earliest, earliest, memory_order_release);
    at_lock_release(&zone->shared->lock);
    return outcome;
}

static at_dict_status sweep_zone(at_dict_writer *writer, const at_dict_zone_span *zone,
                                 uint64_t now, uint64_t *units) {
    at_dict_page *pages = at_dict_page_of(writer->dict, zone->start);
    uint32_t first = zone->start / AT_DICT_PAGE_UNITS;
    uint32_t count = (zone->end - 1) / AT_DICT_PAGE_UNITS + 1 - first;
    at_dict_status outcome = AT_DICT_OK;
    for (uint32_t i = 0; i < count; i++) {
        if (!at_dict_is_due(RELAXED_LOAD(&pages[i].earliest), now))
            continue;
        uint32_t start = (first + i) * AT_DICT_PAGE_UNITS;
        if (!*units || !can_go_on(&outcome, sweep_page(writer, zone, start, now, units)))
            return outcome;
    }
    AT_DICT_TRY(at_dict_lock(writer, &zone->shared->lock));
    uint64_t earliest = 0;
    for (uint32_t i = 0; i < count; i++)
        earliest = at_dict_sooner(earliest, RELAXED_LOAD(&pages[i].earliest));
    atomic_store_explicit(&zone->shared->earliest, earliest, memory_order_release);
    at_lock_release(&zone->shared->lock);
    return outcome;
}

at_dict_status at_dict_drop_expired(at_dict_writer *writer, uint64_t now, uint64_t *units) {
    const at_dict_zone_span *zones = writer->dict->zones;
    at_dict_status outcome = AT_DICT_OK;
    for (uint32_t i = 0; *units && i < writer->dict->zone_count; i++)
        if (is_due(&zones[i].shared->earliest, now) &&
            !can_go_on(&outcome, sweep_zone(writer, &zones[i], now, units)))
            break;
    return outcome;
}

at_dict_status at_dict_expire(at_dict_writer *writer, uint64_t now, uint64_t units) {
    AT_DICT_TRY(at_dict_enter_lane(writer));
    at_dict_status status = at_dict_tidy_lanes(writer);
    if (!at_dict_has_failed(status))
        status = at_dict_drop_expired(writer, now, &units);
    at_dict_leave_lane(writer);
    return units || at_dict_has_failed(status) ? status : AT_DICT_UNMET;
}

uint8_t at_dict_first_usage(const at_dict *dict, uint32_t unit) {
    uint64_t hand = RELAXED_LOAD(&dict->head->hand);
    uint64_t ahead = ((uint64_t)unit + dict->end_unit - hand % dict->end_unit) % dict->end_unit;
    /* While a dict first fills up, its order in the arena is already that of age. */
    bool has_filled = hand || (dict->room_units >= at_dict_capacity_units(dict) &&
                               RELAXED_LOAD(&dict->zones[dict->zone_count - 1].shared->used));
    return has_filled && ahead < dict->end_unit / NEAR_THE_HAND ? AT_DICT_UNUSED + 1
                                                                : AT_DICT_UNUSED;
}

at_dict_status at_dict_evict(at_dict_writer *writer, uint64_t *units, uint32_t spared_unit) {
    const at_dict *dict = writer->dict;
    uint64_t stride = at_min(dict->end_unit / MOVES_IN_A_ROUND + 1, AT_DICT_PAGE_UNITS);
    uint64_t spared = 0;
    at_dict_status outcome = AT_DICT_OK;
    for (uint64_t barren = 0; *units && barren < dict->end_unit; barren += stride) {
        uint64_t hand = atomic_fetch_add_explicit(&dict->head->hand, stride, memory_order_relaxed);
        uint32_t unit = (uint32_t)(hand % dict->end_unit);
        for (uint64_t i = 0; i < stride; i++, unit = unit + 1 < dict->end_unit ? unit + 1 : 0) {
            at_dict_usage *stored = at_dict_usage_of(dict, unit);
            uint8_t usage = RELAXED_LOAD(stored);
            uint64_t before = *units;
            if (!usage || unit == spared_unit)
                continue;
            if (usage <= AT_DICT_UNUSED + spared / SPARED_FOR_EACH_USE) {
                if (!can_go_on(&outcome, at_dict_drop(writer, unit, AT_DICT_EXPIRED_OR_NOT, units)))
                    return outcome;
                barren = *units < before ? 0 : barren;
                continue;
            }
            atomic_compare_exchange_strong_explicit(stored, &usage, (uint8_t)(usage - 1),
                                                    memory_order_relaxed, memory_order_relaxed);
            spared++;
            barren = 0;
        }
    }
    return outcome;
}
