/* Where the parts of a dict lie, and which chain a key belongs to. */
#include <string.h>

#include "dict.h"

const at_dict_layout_facts at_dict_layout = {
    .seed_bytes = offsetof(at_dict_head, pad),
    .min_capacity = AT_DICT_MIN_CAPACITY,
    .max_capacity = AT_DICT_MAX_CAPACITY,
};

enum { HEAD, LANES, ZONES, BUCKETS, PAGES, MARKS, ARENA, END };

static uint32_t divide_up(uint64_t amount, uint32_t size) {
    return (uint32_t)((amount + size - 1) / size);
}

/* Fills in the counts, and the offset of each part. */
static void plan(at_dict *dict, uint64_t capacity, uint64_t *offsets) {
    dict->capacity_units = divide_up(capacity, AT_DICT_UNIT_BYTES);
    uint32_t zone_pages = divide_up(dict->capacity_units, AT_DICT_PAGE_UNITS * (AT_DICT_ZONES - 1));
    if (zone_pages < AT_DICT_MIN_ZONE_PAGES)
        zone_pages = AT_DICT_MIN_ZONE_PAGES;
    dict->zone_units = zone_pages * AT_DICT_PAGE_UNITS;
    dict->end_unit = dict->zone_units + dict->capacity_units;
    dict->zone_count = divide_up(dict->end_unit, dict->zone_units);
    dict->bucket_count = divide_up(dict->capacity_units, AT_DICT_BUCKET_UNITS);
    uint64_t pages = divide_up(dict->end_unit, AT_DICT_PAGE_UNITS);
    uint64_t sizes[END] = {
        [HEAD] = sizeof(at_dict_head),
        [LANES] = AT_DICT_LANES * sizeof(at_dict_lane),
        [ZONES] = dict->zone_count * sizeof(at_dict_zone),
        [BUCKETS] = dict->bucket_count * sizeof(at_dict_bucket),
        [PAGES] = pages * sizeof(at_dict_page),
        [MARKS] = pages * AT_DICT_PAGE_UNITS,
        [ARENA] = (uint64_t)dict->end_unit * AT_DICT_UNIT_BYTES,
    };
    offsets[HEAD] = 0;
    for (int part = HEAD; part < END; part++)
        offsets[part + 1] = offsets[part] + (uint64_t)divide_up(sizes[part], AT_LINE) * AT_LINE;
}

uint64_t at_dict_bytes(uint64_t capacity) {
    uint64_t offsets[END + 1];
    plan(&(at_dict){0}, capacity, offsets);
    return offsets[END];
}

void at_dict_attach(at_dict *dict, void *payload, uint64_t capacity, bool evicts) {
    uint64_t offsets[END + 1];
    char *start = payload;
    plan(dict, capacity, offsets);
    dict->head = payload;
    dict->lanes = (void *)(start + offsets[LANES]);
    dict->zones = (void *)(start + offsets[ZONES]);
    dict->buckets = (void *)(start + offsets[BUCKETS]);
    dict->pages = (void *)(start + offsets[PAGES]);
    dict->marks = (void *)(start + offsets[MARKS]);
    dict->arena = (void *)(start + offsets[ARENA]);
    dict->evicts = evicts;
    memcpy(dict->seed, dict->head->seed, sizeof dict->seed);
}

static inline uint64_t rotate(uint64_t word, int bits) {
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t *v) {
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t *v, uint64_t word) {
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

/* The hash is SipHash-1-3. Without the seed, nobody can choose keys that share a chain. */
void at_dict_seal_key(const at_dict *dict, at_dict_key *key) {
    uint64_t v[4] = {
        dict->seed[0] ^ UINT64_C(0x736f6d6570736575), dict->seed[1] ^ UINT64_C(0x646f72616e646f6d),
        dict->seed[0] ^ UINT64_C(0x6c7967656e657261), dict->seed[1] ^ UINT64_C(0x7465646279746573)};
    uint32_t whole = key->bytes / 8;
    key->words[whole] &= (UINT64_C(1) << key->bytes % 8 * 8) - 1;
    for (uint32_t i = 0; i < whole; i++)
        absorb(v, key->words[i]);
    absorb(v, key->words[whole] | (uint64_t)key->bytes << 56);
    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    key->hash = (uint32_t)(v[0] ^ v[1] ^ v[2] ^ v[3]);
}
