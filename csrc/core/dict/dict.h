/* A hash table whose readers take no lock, and whose writers may die at any instruction.
 *
 * Invariant: every chain holds whole entries only, and every unit is free, in an entry of a chain,
 * or on one of the two lists of a lane.
 *
 * Writers. Only a number ever changes in place, by one store under its bucket's lock. Any other
 * write takes a lane, builds the entry in free room, and puts it in its chain with one store. Each
 * move of room (from a zone to the lane, from the lane to a chain, and back) is a step: under the
 * lock of that zone or bucket, the writer notes the step's results in its lane, marks the step as
 * begun, and then stores them. Whoever takes over a dead writer's lock first repeats the step that
 * was begun under it, so steps are atomic. Whoever takes a lane first frees what is on its lists.
 * So a death costs neither room nor a search of the table.
 *
 * Readers. An entry's room is freed only after the entry has left its chain and the bucket's
 * version has changed. A reader that sees the same version before and after has therefore read no
 * reused room. No state of a bucket means "wait", so a stopped or dead writer delays no reader.
 * Until it has checked the version, a reader trusts nothing: it checks each unit number, and its
 * only write about an entry goes to the usages, where a stray one is harmless.
 *
 * Waiting. A writer that meets a living holder of a lock undoes its work and returns AT_DICT_BUSY,
 * so that the caller can wait for `blocker` with nothing held, and repeat. The only waits under a
 * lock are bounded: a spin for another lock, and a pause for a reader that keeps being overtaken.
 *
 * Growth. A writer that needs more room returns AT_DICT_GROW, with nothing held. Its caller
 * allocates that room, and then one store makes it part of the dict. No entry moves, and the next
 * writers each split a few buckets. Each call works on a view, which never changes. A view that
 * lacks the newest room is stale, and then any failure only means that the call has done nothing
 * and needs a new view. A writer checks its view after taking each lock, so all that the lock
 * guards is in it.
 */
#pragma once

#include "../../os/wall_clock.h"
#include "../base/pace.h"
#include "layout.h"

#define AT_DICT_INLINE static inline __attribute__((always_inline))

static inline int at_bit_length(uint64_t number) { return 63 - __builtin_clzll(2 * number + 1); }

/* The home or an extent, with the units from `start` up to `end`. */
typedef struct {
    at_dict_page *pages;
    at_dict_usage *usages;
    uint32_t start, end, first_zone, zone_units;
} at_dict_extent;

typedef struct {
    at_dict_zone *shared;
    uint32_t start, end;
} at_dict_zone_span;

#define AT_DICT_LENGTHS 34

/* A view: where a dict's parts lie. It is private, so nothing in shared memory can move them. */
typedef struct {
    at_dict_head *head;
    at_dict_lane *lanes;
    uint64_t shape, skew, home_bytes, seed[2];
    uint32_t home_buckets, end_bucket, end_unit, zone_count;
    uint32_t reserve_units, room_units, most_room_units; /* The room does not count the reserve. */
    /* These say where unit 0 and bucket 0 would lie. The first two go by the bit length of a unit
     * plus `skew`, and the third by that of a bucket's row. */
    uintptr_t arenas[AT_DICT_LENGTHS];
    at_dict_extent extents[AT_DICT_LENGTHS];
    uintptr_t buckets[AT_DICT_LENGTHS];
    at_dict_zone_span zones[AT_DICT_ZONES];
} at_dict;

/* `extents` has the mapping of each that this shape has. */
void at_dict_attach(at_dict *dict, void *payload, uint64_t home_bytes, uint64_t shape,
                    void *const *extents);

/* How many zones it has, with the reserve, when it has just this much room. */
uint64_t at_dict_zones_for(const at_dict *dict, uint64_t room_units);

static inline bool at_dict_is_stale(const at_dict *dict) {
    return atomic_load_explicit(&dict->head->shape, memory_order_acquire) != dict->shape;
}

typedef struct {
    uint32_t bytes, hash;
    uint64_t words[AT_DICT_MAX_KEY_BYTES / 8 + 1];
} at_dict_key;

/* Pads and hashes a key whose `bytes` and `words` have been filled in. */
void at_dict_seal_key(const uint64_t *seed, at_dict_key *key);
/* Gives two words instead, which are unrelated to those for another purpose. */
void at_dict_digest_key(const uint64_t *seed, at_dict_key *key, uint8_t purpose, uint64_t *digest);

typedef struct {
    at_dict_type type;
    union {
        int64_t integer;
        double real;
        uint64_t bits;
    };
    const char *data; /* A number has none. */
    uint64_t bytes, expiry;
} at_dict_value;

static inline bool at_dict_is_number(at_dict_type type) { return type <= AT_DICT_FLOAT; }

/* Describes the key's value, and copies it if it fits in the buffer; `data` is NULL otherwise.
 * With `is_use`, a copy counts against the entry's eviction. */
at_dict_status at_dict_read(const at_dict *dict, const at_dict_key *key, at_dict_value *value,
                            char *buffer, uint64_t buffer_bytes, bool is_use);

/* Which chain a key belongs to: one of the home's, in the row that the low bits choose. */
typedef struct {
    uint32_t home_chain, row_bits;
} at_dict_spot;

/* A pass starts at all zeroes. It meets every hash once, however many buckets split meanwhile. */
static inline bool at_dict_is_over(const at_dict *dict, at_dict_spot pass) {
    return pass.home_chain >= dict->home_buckets * AT_DICT_CHAINS;
}

/* Copies the keys of the pass's next bucket, each as a word with its length and then its own words.
 * If `words` comes back larger than it was given, that many are needed, and the pass stays.
 * AT_DICT_UNMET if it is over. */
at_dict_status at_dict_list(const at_dict *dict, at_dict_spot *pass, uint64_t *buffer,
                            uint64_t *words);

typedef struct {
    uint64_t entries, bytes;
} at_dict_fill;

/* These two measure the entries that have not expired, and write nothing. The first takes constant
 * time, but returns AT_DICT_UNMET if some may have expired by `now`. The second makes the rest of a
 * pass, and adds to `fill`. */
at_dict_status at_dict_tally(const at_dict *dict, uint64_t now, at_dict_fill *fill);
at_dict_status at_dict_count(const at_dict *dict, at_dict_spot *pass, at_dict_fill *fill);

/* What a writer remembers between calls. It changes speed, never results. */
typedef struct {
    at_pacer pacer;
    uint32_t lane;
    /* The host has refused to let the dict grow. It is asked again at this time, or in need. */
    uint64_t no_growth_until;
    bool was_just_refused; /* This holds for the next allocation alone. */
} at_dict_hints;

/* One thread's call. */
typedef struct {
    const at_dict *dict;
    at_dict_hints hints;
    at_dict_lane *lane;
    uint32_t swept_unit;               /* A sweep last made room here. */
    at_lock *blocker;                  /* This goes with AT_DICT_BUSY. */
    uint64_t needed_bytes, room_bytes; /* These go with AT_DICT_FULL and AT_DICT_TOO_LARGE. */
    /* With AT_DICT_GROW, these are the least and the most to grow by. */
    uint32_t least_units, most_units;
    bool must_grow;
} at_dict_writer;

/* A condition is one of these two, or the value and expiry that the entry must have. */
#define AT_DICT_ALWAYS NULL
extern const at_dict_value at_dict_absent;

at_dict_status at_dict_put(at_dict_writer *writer, const at_dict_key *key,
                           const at_dict_value *value, const at_dict_value *condition);

/* A condition that is a number is met by any number, which then takes its place. */
at_dict_status at_dict_remove(at_dict_writer *writer, const at_dict_key *key,
                              at_dict_value *condition);

/* Adds `amount` unless the sum would exceed `limit`, which may be NULL. A missing key starts at 0,
 * and expires after `ttl_ns`. */
#define AT_DICT_FOR_EVER UINT64_MAX
at_dict_status at_dict_add(at_dict_writer *writer, const at_dict_key *key,
                           const at_dict_value *amount, const at_dict_value *limit, uint64_t ttl_ns,
                           at_dict_value *sum);

/* Empties the pass's next buckets, up to this many. */
at_dict_status at_dict_clear(at_dict_writer *writer, at_dict_spot *pass, uint32_t buckets);

/* Removes entries that have expired by `now`. AT_DICT_UNMET if it has stopped at this many units.
 */
at_dict_status at_dict_expire(at_dict_writer *writer, uint64_t now, uint64_t units);

/* Gives up every extent, after which their files can go. AT_DICT_UNMET unless the dict is empty. */
at_dict_status at_dict_shrink(at_dict_writer *writer);

static inline uint64_t at_dict_expiry_after(uint64_t ttl_ns) {
    return ttl_ns == AT_DICT_FOR_EVER ? 0 : at_os_wall_ns() + ttl_ns;
}
