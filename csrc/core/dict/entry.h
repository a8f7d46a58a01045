/* Finding an entry and going through its words. This is safe on room that is being reused: it
 * stays inside the arena and ends, and what it cannot make sense of it calls corrupt. Relaxed
 * accesses are ordered by the version of a bucket, or by a lock. */
#pragma once

#include <string.h>

#include "dict.h"

/* Returns from the caller unless the status is AT_DICT_OK. */
#define AT_DICT_TRY(call)                                                                          \
    do {                                                                                           \
        at_dict_status tried = (call);                                                             \
        if (tried != AT_DICT_OK)                                                                   \
            return tried;                                                                          \
    } while (0)

/* In these three, an expiry of 0 is never. */
static inline bool at_dict_is_due(uint64_t expiry, uint64_t now) { return expiry - 1 < now; }
static inline uint64_t at_dict_sooner(uint64_t a, uint64_t b) { return a - 1 < b - 1 ? a : b; }
static inline bool at_dict_has_passed(uint64_t expiry) {
    return expiry && expiry <= at_os_wall_ns();
}

static inline bool at_dict_evicts(const at_dict *dict) {
    return RELAXED_LOAD(&dict->head->bounds) & 1;
}

static inline uint64_t at_dict_capacity_units(const at_dict *dict) {
    uint64_t bytes = RELAXED_LOAD(&dict->head->bounds) >> 1;
    bytes = bytes < AT_DICT_MIN_CAPACITY ? AT_DICT_MAX_CAPACITY : bytes;
    return (at_min(bytes, AT_DICT_MAX_CAPACITY) - 1) / AT_DICT_UNIT_BYTES + 1;
}

/* Each of these takes a unit that is below `end_unit`. */
static inline const at_dict_extent *at_dict_extent_of(const at_dict *dict, uint32_t unit) {
    return &dict->extents[at_bit_length(unit + dict->skew)];
}

static inline at_dict_word *at_dict_words(const at_dict *dict, uint32_t unit) {
    uintptr_t arena = dict->arenas[at_bit_length(unit + dict->skew)];
    return (at_dict_word *)(arena + (uintptr_t)unit * AT_DICT_UNIT_BYTES);
}

static inline at_dict_usage *at_dict_usage_of(const at_dict *dict, uint32_t unit) {
    const at_dict_extent *extent = at_dict_extent_of(dict, unit);
    return &extent->usages[unit - extent->start];
}

static inline at_dict_page *at_dict_page_of(const at_dict *dict, uint32_t unit) {
    const at_dict_extent *extent = at_dict_extent_of(dict, unit);
    return &extent->pages[(unit - extent->start) / AT_DICT_PAGE_UNITS];
}

static inline uint32_t at_dict_zone_of(const at_dict *dict, uint32_t unit) {
    const at_dict_extent *extent = at_dict_extent_of(dict, unit);
    return extent->first_zone + (unit - extent->start) / extent->zone_units;
}

/* The number has to be below `end_bucket`, and to lie in this row. */
static inline at_dict_bucket *at_dict_bucket_in(const at_dict *dict, uint64_t row,
                                                uint64_t number) {
    return (at_dict_bucket *)(dict->buckets[at_bit_length(row)] + number * sizeof(at_dict_bucket));
}

static inline at_dict_bucket *at_dict_bucket_at(const at_dict *dict, uint64_t number) {
    return number < dict->end_bucket ? at_dict_bucket_in(dict, number / dict->home_buckets, number)
                                     : NULL;
}

static inline at_dict_spot at_dict_spot_of(const at_dict *dict, uint32_t hash) {
    return (at_dict_spot){(uint32_t)((uint64_t)hash * (dict->home_buckets * AT_DICT_CHAINS) >> 32),
                          hash};
}

/* This pairs with the releases in splits.c. */
static inline uint64_t at_dict_splits(const at_dict *dict) {
    return atomic_load_explicit(&dict->head->splits, memory_order_acquire);
}

/* This pairs with the release of the version in a link step. */
static inline uint64_t at_dict_version(at_dict_bucket *bucket) {
    return atomic_load_explicit(&bucket->version, memory_order_acquire);
}

/* The fence pairs with the one that comes before any write to room that has just been taken. */
static inline bool at_dict_is_unchanged(at_dict_bucket *bucket, uint64_t version) {
    atomic_thread_fence(memory_order_acquire);
    return RELAXED_LOAD(&bucket->version) == version;
}

/* A position among the words of an entry. */
typedef struct {
    at_dict_word *at, *end;
    uint32_t next_piece;
} at_dict_cursor;

/* Moves to the start of a piece. Returns its units, or 0 if it is none. */
AT_DICT_INLINE uint32_t at_dict_enter(const at_dict *dict, at_dict_cursor *cursor, uint32_t unit) {
    if (!unit || unit >= dict->end_unit)
        return 0;
    at_dict_word *words = at_dict_words(dict, unit);
    uint64_t piece = RELAXED_LOAD(&words[AT_DICT_PIECE]), units = piece >> 32;
    if (!units || unit + units > at_dict_extent_of(dict, unit)->end)
        return 0;
    *cursor = (at_dict_cursor){words + 1, words + units * AT_DICT_UNIT_WORDS, (uint32_t)piece};
    return (uint32_t)units;
}

/* Passes up to `*count` adjacent words, and says how many. Returns NULL if there are none. */
AT_DICT_INLINE at_dict_word *at_dict_span(const at_dict *dict, at_dict_cursor *cursor,
                                          uint64_t *count) {
    if (cursor->at == cursor->end && !at_dict_enter(dict, cursor, cursor->next_piece))
        return NULL;
    *count = at_min(*count, (uint64_t)(cursor->end - cursor->at));
    cursor->at += *count;
    return cursor->at - *count;
}

AT_DICT_INLINE at_dict_word *at_dict_next_word(const at_dict *dict, at_dict_cursor *cursor) {
    if (cursor->at == cursor->end && !at_dict_enter(dict, cursor, cursor->next_piece))
        return NULL;
    return cursor->at++;
}

/* The units of all an entry's pieces, or 0 if they make no sense. */
static inline uint32_t at_dict_units_of(const at_dict *dict, uint32_t unit) {
    uint64_t total = 0;
    for (at_dict_cursor cursor = {.next_piece = unit}; cursor.next_piece;) {
        uint32_t units = at_dict_enter(dict, &cursor, cursor.next_piece);
        if (!units || (total += units) >= dict->end_unit)
            return 0;
    }
    return (uint32_t)total;
}

/* The words of an entry, without its piece words. */
static inline uint64_t at_dict_words_for(uint32_t key_bytes, const at_dict_value *value) {
    return AT_DICT_HEADER_WORDS - 1 + (key_bytes + value->bytes + 7) / 8;
}

/* The units of one piece that has room for so many words. */
static inline uint64_t at_dict_units_for(uint64_t words) {
    return words ? words / AT_DICT_UNIT_WORDS + 1 : 0;
}

/* A position in one of a bucket's chains. */
typedef struct {
    at_dict_bucket *bucket;
    uint32_t number, chain, previous, unit, next, hash, steps;
    uint32_t row_mask; /* These bits of a hash have chosen the bucket's row. */
    uint64_t version;
} at_dict_walk;

static inline uint64_t at_dict_rows(uint64_t splits) { return UINT64_C(1) << (splits >> 32 & 31); }

/* Chooses the walk's chain. False if that is not in the view. */
AT_DICT_INLINE bool at_dict_locate(const at_dict *dict, at_dict_spot spot, uint64_t splits,
                                   at_dict_walk *walk) {
    uint64_t column = spot.home_chain / AT_DICT_CHAINS, width = dict->home_buckets;
    uint64_t rows = at_dict_rows(splits), split = (uint32_t)splits >> 1;
    uint64_t row = spot.row_bits & (rows - 1), number = column + row * width;
    /* A branch would be mispredicted half the time. */
    uint64_t is_split = -(uint64_t)(number < split), goes_up = -(uint64_t)!!(spot.row_bits & rows);
    uint64_t mask = rows - 1 + (rows & is_split);
    row += rows & goes_up & is_split;
    number += rows * width & goes_up & is_split;
    if (number >= dict->end_bucket)
        return false;
    walk->bucket = at_dict_bucket_in(dict, row, number);
    walk->number = (uint32_t)number;
    walk->chain = spot.home_chain % AT_DICT_CHAINS;
    walk->row_mask = (uint32_t)mask;
    return true;
}

/* Goes to the start of one of the bucket's chains. */
AT_DICT_INLINE void at_dict_rewind(at_dict_walk *walk, uint32_t chain) {
    walk->chain = chain;
    walk->unit = walk->steps = 0;
    /* This load and that of each link pair with the release in at_dict_store_link. */
    walk->next = atomic_load_explicit(&walk->bucket->chain[chain], memory_order_acquire);
}

/* This is for readers. A split that the second look misses changes the version after it. */
AT_DICT_INLINE at_dict_status at_dict_start_walk(const at_dict *dict, at_dict_spot spot,
                                                 at_dict_walk *walk) {
    uint64_t splits;
    do {
        if (!at_dict_locate(dict, spot, splits = at_dict_splits(dict), walk))
            return AT_DICT_CORRUPT;
        walk->version = at_dict_version(walk->bucket);
    } while (splits != at_dict_splits(dict));
    at_dict_rewind(walk, walk->chain);
    return AT_DICT_OK;
}

/* Moves a pass beyond the hashes of a bucket. It counts through the rows with their bits reversed,
 * so the two halves of a bucket that splits are either both ahead or both behind. */
static inline void at_dict_pass_over(at_dict_spot *pass, const at_dict_walk *walk) {
    uint32_t bit = walk->row_mask / 2 + walk->row_mask % 2;
    pass->row_bits &= walk->row_mask;
    for (; pass->row_bits & bit; bit /= 2)
        pass->row_bits ^= bit;
    pass->row_bits |= bit;
    pass->home_chain += bit ? 0 : AT_DICT_CHAINS;
}

/* No honest chain is this long, so the walk may be going round in reused room. */
#define AT_DICT_LONG_CHAIN 32

/* Moves to the next entry, or returns AT_DICT_UNMET with `unit` 0 at the end. */
AT_DICT_INLINE at_dict_status at_dict_advance(const at_dict *dict, at_dict_walk *walk) {
    walk->previous = walk->unit;
    if (!(walk->unit = walk->next))
        return AT_DICT_UNMET;
    if (walk->unit >= dict->end_unit ||
        (++walk->steps > AT_DICT_LONG_CHAIN &&
         (walk->steps > dict->end_unit || !at_dict_is_unchanged(walk->bucket, walk->version))))
        return AT_DICT_CORRUPT;
    uint64_t link =
        atomic_load_explicit(&at_dict_words(dict, walk->unit)[AT_DICT_LINK], memory_order_acquire);
    walk->next = (uint32_t)link;
    walk->hash = (uint32_t)(link >> 32);
    return AT_DICT_OK;
}

typedef struct {
    at_dict_walk walk;
    at_dict_value value;
    at_dict_cursor cursor;
    uint32_t key_bytes;
    uint64_t shared_word; /* This has the end of the key, and then the start of the value. */
    at_dict_word *number;
} at_dict_entry;

/* Reads the header of the entry that the walk is at, and leaves the cursor at its key. */
AT_DICT_INLINE bool at_dict_open(const at_dict *dict, at_dict_entry *entry) {
    if (!at_dict_enter(dict, &entry->cursor, entry->walk.unit))
        return false;
    at_dict_word *words = entry->cursor.at - 1;
    uint64_t shape = RELAXED_LOAD(&words[AT_DICT_SHAPE]);
    entry->cursor.at = words + AT_DICT_HEADER_WORDS;
    entry->key_bytes = (uint16_t)(shape >> 8);
    entry->value = (at_dict_value){.type = (at_dict_type)(uint8_t)shape,
                                   .bytes = shape >> 24,
                                   .expiry = RELAXED_LOAD(&words[AT_DICT_EXPIRY])};
    return entry->value.type >= AT_DICT_INT && entry->value.type <= AT_DICT_OBJECT &&
           entry->value.bytes / AT_DICT_UNIT_BYTES < dict->end_unit &&
           entry->key_bytes <= AT_DICT_MAX_KEY_BYTES + 1;
}

/* Compares the key of an open entry, and leaves the cursor after it. */
AT_DICT_INLINE at_dict_status at_dict_match_key(const at_dict *dict, at_dict_entry *entry,
                                                const at_dict_key *key) {
    if (entry->key_bytes != key->bytes)
        return AT_DICT_UNMET;
    entry->shared_word = 0;
    for (uint32_t done = 0; done < key->bytes; done += 8) {
        at_dict_word *word = at_dict_next_word(dict, &entry->cursor);
        if (!word)
            return AT_DICT_CORRUPT;
        entry->shared_word = RELAXED_LOAD(word);
        uint32_t foreign_bytes = key->bytes - done < 8 ? 8 - (key->bytes - done) : 0;
        if ((entry->shared_word ^ key->words[done / 8]) << 8 * foreign_bytes)
            return AT_DICT_UNMET;
    }
    return AT_DICT_OK;
}

/* Walks on to the key's entry, even if it has expired, and reads its value if that is a number. */
AT_DICT_INLINE at_dict_status at_dict_find(const at_dict *dict, const at_dict_key *key,
                                           at_dict_entry *entry) {
    at_dict_status status;
    entry->value = (at_dict_value){0};
    entry->number = NULL;
    while ((status = at_dict_advance(dict, &entry->walk)) == AT_DICT_OK) {
        if (entry->walk.hash != key->hash)
            continue;
        status = at_dict_open(dict, entry) ? at_dict_match_key(dict, entry, key) : AT_DICT_CORRUPT;
        if (status != AT_DICT_UNMET)
            break;
    }
    if (status != AT_DICT_OK || !at_dict_is_number(entry->value.type))
        return status;
    if (!(entry->number = at_dict_next_word(dict, &entry->cursor)))
        return AT_DICT_CORRUPT;
    /* This pairs with the release of a number that changes in place. */
    entry->value.bits = atomic_load_explicit(entry->number, memory_order_acquire);
    return AT_DICT_OK;
}

/* How many bytes of a value share the last word of its key. */
static inline uint64_t at_dict_lead_bytes(uint32_t key_bytes, const at_dict_value *value) {
    return at_dict_is_number(value->type) ? 0 : at_min(-key_bytes % 8, value->bytes);
}

/* Counts a use. A much used entry is only read here, so its readers share the cache line. */
static inline void at_dict_touch(const at_dict *dict, uint32_t unit) {
    uint8_t usage = at_dict_evicts(dict) ? RELAXED_LOAD(at_dict_usage_of(dict, unit)) : 0;
    if (usage && usage < AT_DICT_MOST_USED)
        atomic_compare_exchange_strong_explicit(at_dict_usage_of(dict, unit), &usage,
                                                (uint8_t)(usage + 1), memory_order_relaxed,
                                                memory_order_relaxed);
}

/* This pairs with the release of a tally in a link step. */
static inline uint64_t at_dict_total(const at_dict *dict, int tally) {
    uint64_t total = 0;
    for (int i = 0; i < AT_DICT_LANES; i++)
        total += atomic_load_explicit(&dict->lanes[i].tally[tally], memory_order_acquire);
    return total;
}

/* What was added is read first, so this is never more than the chains held at one moment. */
static inline uint64_t at_dict_units_in_chains(const at_dict *dict) {
    uint64_t added = at_dict_total(dict, AT_DICT_UNITS_ADDED);
    uint64_t removed = at_dict_total(dict, AT_DICT_UNITS_REMOVED);
    return added > removed ? at_min(added - removed, dict->end_unit) : 0;
}
