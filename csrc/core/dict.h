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
 * only write about an entry goes to the marks, where a stray one is harmless.
 *
 * Waiting. A writer that meets a living holder of a lock undoes its work and returns AT_DICT_BUSY,
 * so that the caller can wait for `blocker` with nothing held, and repeat. The only waits under a
 * lock are bounded: a spin for another lock, and a pause for a reader that keeps being overtaken.
 */
#pragma once

#include "../os/wall_clock.h"
#include "dict_layout.h"
#include "pace.h"

/* Where the parts of one mapping lie. It is private, so nothing in shared memory can move them. */
typedef struct {
    at_dict_head *head;
    at_dict_lane *lanes;
    at_dict_zone *zones;
    at_dict_bucket *buckets;
    at_dict_page *pages;
    at_dict_mark *marks;
    at_dict_word *arena;
    uint64_t seed[2];
    uint32_t bucket_count, zone_count, zone_units;
    uint32_t capacity_units, end_unit;
    bool evicts;
} at_dict;

void at_dict_attach(at_dict *dict, void *payload, uint64_t capacity, bool evicts);

typedef struct {
    uint32_t bytes, hash;
    uint64_t words[AT_DICT_MAX_KEY_BYTES / 8 + 1];
} at_dict_key;

/* Pads and hashes a key whose `bytes` and `words` have been filled in. */
void at_dict_seal_key(const at_dict *dict, at_dict_key *key);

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

/* The first bucket from this one on that is not empty, or `bucket_count`. */
uint32_t at_dict_next_bucket(const at_dict *dict, uint32_t bucket);

/* Copies the keys of one bucket, each as a word with its length and then its own words. If `words`
 * comes back larger than it was given, that many are needed. */
at_dict_status at_dict_list(const at_dict *dict, uint32_t bucket, uint64_t *buffer,
                            uint64_t *words);

typedef struct {
    uint64_t entries, bytes;
} at_dict_fill;

/* These two measure the entries that have not expired, and write nothing. The first takes constant
 * time, but returns AT_DICT_UNMET if some may have expired; the second goes through the table. */
at_dict_status at_dict_tally(const at_dict *dict, at_dict_fill *fill);
at_dict_status at_dict_count(const at_dict *dict, at_dict_fill *fill);

/* What a writer remembers between calls. It changes speed, never results. */
typedef struct {
    at_pacer pacer;
    uint32_t lane;
} at_dict_habits;

/* One thread's call. */
typedef struct {
    const at_dict *dict;
    at_dict_habits habits;
    at_dict_lane *lane;
    uint32_t swept_unit;               /* A sweep last made room here. */
    at_lock *blocker;                  /* This goes with AT_DICT_BUSY. */
    uint64_t needed_bytes, room_bytes; /* These go with AT_DICT_FULL and AT_DICT_TOO_LARGE. */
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

/* Empties the buckets from `*bucket` up to `end`, and advances `*bucket` as it goes. */
at_dict_status at_dict_clear(at_dict_writer *writer, uint32_t *bucket, uint32_t end);

static inline uint64_t at_dict_expiry_after(uint64_t ttl_ns) {
    return ttl_ns == AT_DICT_FOR_EVER ? 0 : at_os_wall_ns() + ttl_ns;
}
