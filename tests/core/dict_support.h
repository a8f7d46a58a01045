/* What the dict's tests and its fuzzer share: keys and values that prove themselves whole, and an
 * audit of the invariant that trusts nothing but the layout. */
#pragma once

#include <stdlib.h>

#include "../../csrc/core/dict_steps.h"

/* Keys have many lengths, so that they end at every byte of a word and some span pieces. */
static inline at_dict_key *make_key(const at_dict *dict, at_dict_key *key, uint32_t number) {
    key->bytes = 4 + number * 7 % 61;
    memset(key->words, 'k', key->bytes + 8);
    memcpy(key->words, &number, 4);
    at_dict_seal_key(dict, key);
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
    return dict->pages[unit / AT_DICT_PAGE_UNITS].used >> unit % AT_DICT_PAGE_UNITS & 1;
}

enum { AUDIT_FREE, AUDIT_INSIDE, AUDIT_START };

static inline bool audit_entry(const at_dict *dict, uint32_t start, char *owned, uint64_t *units) {
    uint64_t expiry = at_dict_words(dict, start)[AT_DICT_EXPIRY];
    uint64_t in_page = dict->pages[start / AT_DICT_PAGE_UNITS].earliest;
    uint64_t in_zone = dict->zones[start / dict->zone_units].earliest;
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

/* With every lane tidy: each unit is free or in one entry, and all that is counted agrees. */
static inline bool audit(const at_dict *dict) {
    char *owned = calloc(dict->end_unit, 1);
    uint64_t entries = 0, units = 0;
    bool sound = true;
    for (uint32_t chain = 0; chain < dict->bucket_count * AT_DICT_CHAINS; chain++)
        for (uint32_t unit = *at_dict_chain_start(dict, chain); sound && unit; entries++) {
            sound = audit_entry(dict, unit, owned, &units);
            unit = (uint32_t)at_dict_words(dict, unit)[AT_DICT_LINK];
        }
    for (uint32_t zone = 0; zone < dict->zone_count; zone++) {
        uint32_t used = 0;
        for (uint32_t i = zone * dict->zone_units; i < at_dict_zone_end(dict, zone); i++) {
            sound &= is_used(dict, i) == (owned[i] != AUDIT_FREE);
            sound &= (dict->marks[i] != 0) == (owned[i] == AUDIT_START);
            used += is_used(dict, i);
        }
        sound &= used == dict->zones[zone].used;
    }
    free(owned);
    return sound && units == at_dict_units_in_chains(dict) &&
           entries == at_dict_total(dict, AT_DICT_ENTRIES_ADDED) -
                          at_dict_total(dict, AT_DICT_ENTRIES_REMOVED);
}
