/* Finding an entry and going through its words. This is safe on room that is being reused: it
 * stays inside the arena and ends, and what it cannot make sense of it calls corrupt. */
#pragma once

#include <string.h>

#include "dict.h"

#define AT_DICT_INLINE static inline __attribute__((always_inline))

/* The version of a bucket or a lock orders these. */
#define AT_PEEK(word) atomic_load_explicit(word, memory_order_relaxed)
#define AT_POKE(word, value) atomic_store_explicit(word, value, memory_order_relaxed)

static inline uint64_t at_dict_least(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* In these three, an expiry of 0 is never. */
static inline bool at_dict_is_due(uint64_t expiry, uint64_t now) { return expiry - 1 < now; }
static inline uint64_t at_dict_sooner(uint64_t a, uint64_t b) { return a - 1 < b - 1 ? a : b; }
static inline bool at_dict_has_passed(uint64_t expiry) {
    return expiry && expiry <= at_os_wall_ns();
}

static inline at_dict_word *at_dict_words(const at_dict *dict, uint32_t unit) {
    return dict->arena + (size_t)unit * AT_DICT_UNIT_WORDS;
}

/* Chains are numbered through all the buckets. */
static inline uint32_t at_dict_chain_of(const at_dict *dict, uint32_t hash) {
    return (uint32_t)((uint64_t)hash * (dict->bucket_count * AT_DICT_CHAINS) >> 32);
}

static inline at_dict_bucket *at_dict_bucket_of(const at_dict *dict, uint32_t chain) {
    return &dict->buckets[chain / AT_DICT_CHAINS];
}

static inline _Atomic uint32_t *at_dict_chain_start(const at_dict *dict, uint32_t chain) {
    return &at_dict_bucket_of(dict, chain)->chain[chain % AT_DICT_CHAINS];
}

/* This pairs with the release of the version in a link step. */
static inline uint64_t at_dict_version(at_dict_bucket *bucket) {
    return atomic_load_explicit(&bucket->version, memory_order_acquire);
}

/* The fence pairs with the one that comes before any write to room that has just been taken. */
static inline bool at_dict_is_unchanged(at_dict_bucket *bucket, uint64_t version) {
    atomic_thread_fence(memory_order_acquire);
    return AT_PEEK(&bucket->version) == version;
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
    uint64_t piece = AT_PEEK(&words[AT_DICT_PIECE]);
    uint32_t units = (uint32_t)(piece >> 32);
    if (!units || units > dict->end_unit - unit)
        return 0;
    *cursor = (at_dict_cursor){words + 1, at_dict_words(dict, unit + units), (uint32_t)piece};
    return units;
}

/* Passes up to `*count` adjacent words, and says how many. Returns NULL if there are none. */
AT_DICT_INLINE at_dict_word *at_dict_span(const at_dict *dict, at_dict_cursor *cursor,
                                          uint64_t *count) {
    if (cursor->at == cursor->end && !at_dict_enter(dict, cursor, cursor->next_piece))
        return NULL;
    *count = at_dict_least(*count, (uint64_t)(cursor->end - cursor->at));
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

/* A position in a chain. */
typedef struct {
    uint32_t chain, previous, unit, next, hash, steps;
    uint64_t version;
} at_dict_walk;

AT_DICT_INLINE at_dict_walk at_dict_start_walk(const at_dict *dict, uint32_t chain) {
    at_dict_walk walk = {.chain = chain,
                         .version = at_dict_version(at_dict_bucket_of(dict, chain))};
    /* This load and that of each link pair with the release of the link in a link step. */
    walk.next = atomic_load_explicit(at_dict_chain_start(dict, chain), memory_order_acquire);
    return walk;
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
         (walk->steps > dict->end_unit ||
          !at_dict_is_unchanged(at_dict_bucket_of(dict, walk->chain), walk->version))))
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
    at_dict_word *words = at_dict_words(dict, entry->walk.unit);
    uint64_t shape = AT_PEEK(&words[AT_DICT_SHAPE]);
    entry->cursor.at = words + AT_DICT_HEADER_WORDS;
    entry->key_bytes = (uint16_t)(shape >> 8);
    entry->value = (at_dict_value){.type = (at_dict_type)(uint8_t)shape,
                                   .bytes = shape >> 24,
                                   .expiry = AT_PEEK(&words[AT_DICT_EXPIRY])};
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
        entry->shared_word = AT_PEEK(word);
        uint32_t foreign_bytes = key->bytes - done < 8 ? 8 - (key->bytes - done) : 0;
        if ((entry->shared_word ^ key->words[done / 8]) << 8 * foreign_bytes)
            return AT_DICT_UNMET;
    }
    return AT_DICT_OK;
}

/* Finds the key's entry, even if it has expired, and reads its value if that is a number. */
AT_DICT_INLINE at_dict_status at_dict_find(const at_dict *dict, const at_dict_key *key,
                                           at_dict_entry *entry) {
    at_dict_status status;
    *entry = (at_dict_entry){.walk = at_dict_start_walk(dict, at_dict_chain_of(dict, key->hash))};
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
    return at_dict_is_number(value->type) ? 0 : at_dict_least(-key_bytes % 8, value->bytes);
}

/* Counts a use. A much used entry is only read here, so its readers share the cache line. */
static inline void at_dict_touch(const at_dict *dict, uint32_t unit) {
    uint8_t mark = dict->evicts ? AT_PEEK(&dict->marks[unit]) : 0;
    if (mark && mark < AT_DICT_MOST_USED)
        atomic_compare_exchange_strong_explicit(&dict->marks[unit], &mark, (uint8_t)(mark + 1),
                                                memory_order_relaxed, memory_order_relaxed);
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
    return added > removed ? at_dict_least(added - removed, dict->end_unit) : 0;
}
