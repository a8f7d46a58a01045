/* What the dict's tests and its fuzzer share: keys and values that prove themselves whole, and an
 * audit of the invariant that trusts nothing but the layout. */
#pragma once

#include <stdlib.h>

#include "../../csrc/core/dict/steps.h"

/* One block of memory has a dict's home, and then so many extents for each of its generations. */
#ifndef EXTENTS
#define EXTENTS 6
#endif
#define GENERATIONS 2

static inline uint64_t extent_bytes(uint64_t home_bytes, uint32_t number) {
    at_dict_extent_plan plan;
    at_dict_plan_extent(home_bytes, 0, number, &plan);
    return plan.file_bytes;
}

static inline uint64_t offset_of_extent(uint64_t home_bytes, uint32_t generation, uint32_t number) {
    uint64_t offset = at_dict_bytes(home_bytes);
    for (uint32_t i = 0; i < generation * EXTENTS + number - 1; i++)
        offset += extent_bytes(home_bytes, i % EXTENTS + 1);
    return offset;
}

static inline uint64_t block_bytes(uint64_t home_bytes) {
    return offset_of_extent(home_bytes, GENERATIONS, 1);
}

/* False if the shape reaches beyond the block, as it would beyond a real dict's files. */
static inline bool view_block(at_dict *dict, void *block, uint64_t home_bytes) {
    uint64_t shape = ((at_dict_head *)block)->shape;
    void *extents[EXTENTS];
    at_dict_extent_plan plan;
    if (shape >> 32 >= GENERATIONS ||
        at_dict_plan_extent(home_bytes, (uint32_t)shape, EXTENTS + 1, &plan))
        return false;
    for (uint32_t i = 0; i < EXTENTS; i++)
        extents[i] = (char *)block + offset_of_extent(home_bytes, (uint32_t)(shape >> 32), i + 1);
    at_dict_attach(dict, block, home_bytes, shape, extents);
    return true;
}

static inline at_dict dict_in(void *block, uint64_t home_bytes, uint64_t capacity, bool evicts) {
    at_dict dict;
    at_dict_set_bounds(block, capacity, evicts);
    view_block(&dict, block, home_bytes);
    return dict;
}

static inline bool renew(const at_dict *dict) {
    return view_block((at_dict *)dict, dict->head, dict->home_bytes);
}

/* Does what the core leaves to its caller, except waiting. True if the call is to be repeated. Each
 * thread needs a view of its own. The steps of growth are small, so that there are many. */
static inline bool must_repeat(at_dict_writer *writer, at_dict_status status) {
    const at_dict *dict = writer->dict;
    if (status == AT_DICT_OK || status == AT_DICT_UNMET)
        return false;
    if (status == AT_DICT_STALE || at_dict_is_stale(dict))
        return renew(dict);
    if (status != AT_DICT_GROW)
        return false;
    uint32_t from = (uint32_t)dict->shape;
    uint32_t to = from + (uint32_t)at_min(writer->least_units + 40, writer->most_units);
    at_dict_note_growth(dict->head, (uint32_t)(dict->shape >> 32), from, to);
    return renew(dict);
}

static inline bool split_all(const at_dict *dict) {
    at_dict_writer writer = {.dict = dict};
    if (at_dict_enter_lane(&writer) != AT_DICT_OK)
        return false;
    at_dict_status status = at_dict_split(&writer, UINT32_MAX);
    at_dict_leave_lane(&writer);
    return status == AT_DICT_OK;
}

#define REPEATEDLY(writer, status, call) while (must_repeat(writer, (status) = (call)))
#define PATIENTLY(writer, status, call)                                                            \
    while (must_repeat(writer, (status) = (call)) || (status) == AT_DICT_BUSY)                     \
    at_os_yield()

/* Keys have many lengths, so that they end at every byte of a word and some span pieces. */
static inline at_dict_key *make_key(const at_dict *dict, at_dict_key *key, uint32_t number) {
    key->bytes = 4 + number * 7 % 61;
    memset(key->words, 'k', key->bytes + 8);
    memcpy(key->words, &number, 4);
    at_dict_seal_key(dict->seed, key);
    return key;
}

static inline at_dict_value make_int(int64_t number) {
    return (at_dict_value){.type = AT_DICT_INT, .integer = number, .bytes = 8};
}

/* Every byte follows from the first one and the length. */
static inline at_dict_value make_bytes(char *buffer, uint64_t bytes, uint64_t first) {
    for (uint64_t i = 0; i < bytes; i++)
        buffer[i] = (char)(first + i * (2 * bytes + 1));
    return (at_dict_value){.type = AT_DICT_BYTES, .data = buffer, .bytes = bytes};
}

static inline bool is_whole(const at_dict_value *value) {
    for (uint64_t i = 0; value->data && i < value->bytes; i++)
        if (value->data[i] != (char)((uint8_t)value->data[0] + i * (2 * value->bytes + 1)))
            return false;
    return true;
}

static inline bool is_used(const at_dict *dict, uint32_t unit) {
    return at_dict_page_of(dict, unit)->used >> unit % AT_DICT_PAGE_UNITS & 1;
}

enum { AUDIT_FREE, AUDIT_INSIDE, AUDIT_START };

static inline bool audit_entry(const at_dict *dict, uint32_t start, char *owned, uint64_t *units) {
    uint64_t expiry = at_dict_words(dict, start)[AT_DICT_EXPIRY];
    uint64_t in_page = at_dict_page_of(dict, start)->earliest;
    uint64_t in_zone = dict->zones[at_dict_zone_of(dict, start)].shared->earliest;
    for (uint32_t unit = start; unit;) {
        uint64_t piece = *at_dict_words(dict, unit);
        for (uint32_t i = unit; i < unit + (piece >> 32); i++, ++*units) {
            if (owned[i])
                return false;
            owned[i] = i == start ? AUDIT_START : AUDIT_INSIDE;
        }
        unit = (uint32_t)piece;
    }
    return at_dict_sooner(in_page, expiry) == in_page && at_dict_sooner(in_zone, expiry) == in_zone;
}

static inline bool audit_bucket(const at_dict *dict, at_dict_walk *walk, char *owned,
                                uint64_t *entries, uint64_t *units) {
    for (uint32_t i = 0; i < AT_DICT_CHAINS; i++)
        for (uint32_t unit = walk->bucket->chain[i]; unit; ++*entries) {
            uint64_t link = at_dict_words(dict, unit)[AT_DICT_LINK];
            at_dict_walk right;
            if (!audit_entry(dict, unit, owned, units) ||
                at_dict_start_walk(dict, at_dict_spot_of(dict, (uint32_t)(link >> 32)), &right) ||
                right.number != walk->number || right.chain != i)
                return false;
            unit = (uint32_t)link;
        }
    return true;
}

/* With every lane tidy and no split unfinished: each unit is free or in one entry, each entry is in
 * its own chain alone, and all that is counted agrees. */
static inline bool audit(const at_dict *dict) {
    char *owned = calloc(dict->end_unit, 1);
    uint64_t entries = 0, units = 0;
    bool sound = true;
    at_dict_walk walk;
    for (at_dict_spot pass = {0}; sound && !at_dict_is_over(dict, pass);) {
        sound = at_dict_start_walk(dict, pass, &walk) == AT_DICT_OK &&
                audit_bucket(dict, &walk, owned, &entries, &units);
        at_dict_pass_over(&pass, &walk);
    }
    for (uint32_t zone = 0; zone < dict->zone_count; zone++) {
        uint32_t used = 0;
        for (uint32_t i = dict->zones[zone].start; i < dict->zones[zone].end; i++) {
            sound &= is_used(dict, i) == (owned[i] != AUDIT_FREE);
            sound &= (*at_dict_usage_of(dict, i) != 0) == (owned[i] == AUDIT_START);
            used += is_used(dict, i);
        }
        sound &= used == dict->zones[zone].shared->used;
    }
    free(owned);
    return sound && units == at_dict_units_in_chains(dict) &&
           entries == at_dict_total(dict, AT_DICT_ENTRIES_ADDED) -
                          at_dict_total(dict, AT_DICT_ENTRIES_REMOVED);
}

static inline bool is_sound_at_rest(const at_dict *dict) {
    at_dict_writer writer = {.dict = dict};
    return renew(dict) && at_dict_tidy_lanes(&writer) == AT_DICT_OK && split_all(dict) &&
           audit(dict);
}
