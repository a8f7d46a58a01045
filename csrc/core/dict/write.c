/* The calls that change a dict. */
#include "../base/sleep.h"
#include "room.h"

/* After an entry this large, a writer that was waited for pauses for longer than a wake-up takes.
 * Otherwise its next write would take the same room before the waiter could. */
#define LARGE_ENTRY_BYTES (128 * 1024)
#define PAUSE_NS 200000
/* This many take some tens of microseconds. */
#define SPLITS_FOR_EACH_WRITE 64

const at_dict_value at_dict_absent;

/* Up to 8 bytes, as the low end of a word. */
static inline uint64_t word_from(const char *data, uint64_t bytes) {
    uint64_t word = 0;
    if (bytes)
        memcpy(&word, data, bytes);
    return word;
}

/* Stores bytes in the words at the cursor, or with `compare`, tells whether they are there. */
AT_DICT_INLINE at_dict_status transfer(const at_dict *dict, at_dict_cursor *cursor,
                                       const char *data, uint64_t bytes, bool compare) {
    uint64_t difference = 0;
    while (bytes && !difference) {
        uint64_t count = (bytes + 7) / 8;
        at_dict_word *words = at_dict_span(dict, cursor, &count);
        if (!words)
            return AT_DICT_CORRUPT;
        uint64_t whole = at_min(count, bytes / 8);
#pragma GCC unroll 4
        for (uint64_t i = 0; i < whole; i++) {
            if (compare)
                difference |= RELAXED_LOAD(&words[i]) ^ word_from(data + 8 * i, 8);
            else
                RELAXED_STORE(&words[i], word_from(data + 8 * i, 8));
        }
        data += 8 * whole;
        bytes -= 8 * whole;
        if (whole == count)
            continue;
        if (compare)
            difference |= (RELAXED_LOAD(&words[whole]) ^ word_from(data, bytes)) << 8 * (8 - bytes);
        else
            RELAXED_STORE(&words[whole], word_from(data, bytes));
        break;
    }
    return difference ? AT_DICT_UNMET : AT_DICT_OK;
}

/* As `transfer`, for what a value has beyond the last word of its key. */
AT_DICT_INLINE at_dict_status transfer_value(const at_dict *dict, at_dict_cursor *cursor,
                                             const at_dict_key *key, const at_dict_value *value,
                                             bool compare) {
    if (at_dict_is_number(value->type))
        return transfer(dict, cursor, (const char *)&value->bits, 8, compare);
    uint64_t lead = at_dict_lead_bytes(key->bytes, value);
    return value->bytes == lead
               ? AT_DICT_OK
               : transfer(dict, cursor, value->data + lead, value->bytes - lead, compare);
}

static at_dict_status fill_entry(const at_dict *dict, uint32_t unit, const at_dict_key *key,
                                 const at_dict_value *value) {
    at_dict_cursor cursor;
    if (!at_dict_enter(dict, &cursor, unit))
        return AT_DICT_CORRUPT;
    cursor.at += AT_DICT_HEADER_WORDS - 1;
    AT_DICT_TRY(transfer(dict, &cursor, (const char *)key->words, key->bytes / 8 * 8, false));
    if (key->bytes % 8) {
        uint64_t lead = word_from(value->data, at_dict_lead_bytes(key->bytes, value));
        uint64_t shared = key->words[key->bytes / 8] | lead << key->bytes % 8 * 8;
        AT_DICT_TRY(transfer(dict, &cursor, (const char *)&shared, 8, false));
    }
    return transfer_value(dict, &cursor, key, value, false);
}

/* Under the bucket's lock: finds the key, and calls an entry that has expired missing. */
AT_DICT_INLINE at_dict_status find_live(const at_dict *dict, const at_dict_key *key,
                                        at_dict_entry *entry) {
    AT_DICT_TRY(at_dict_find(dict, key, entry));
    return at_dict_has_passed(entry->value.expiry) ? AT_DICT_UNMET : AT_DICT_OK;
}

static at_dict_status match_value(const at_dict *dict, at_dict_entry *entry, const at_dict_key *key,
                                  const at_dict_value *value) {
    if (entry->value.type != value->type || entry->value.bytes != value->bytes ||
        entry->value.expiry != value->expiry)
        return AT_DICT_UNMET;
    if (entry->number)
        return entry->value.bits == value->bits ? AT_DICT_OK : AT_DICT_UNMET;
    uint64_t lead = at_dict_lead_bytes(key->bytes, value);
    if (lead && memcmp((char *)&entry->shared_word + key->bytes % 8, value->data, lead) != 0)
        return AT_DICT_UNMET;
    return transfer_value(dict, &entry->cursor, key, value, true);
}

/* Under the bucket's lock: finds the key's place, and tells whether the condition holds there. */
static at_dict_status examine(const at_dict *dict, const at_dict_key *key,
                              const at_dict_value *condition, at_dict_entry *entry) {
    at_dict_status status = find_live(dict, key, entry);
    if (status == AT_DICT_CORRUPT)
        return status;
    if (condition == AT_DICT_ALWAYS)
        return AT_DICT_OK;
    if (condition == &at_dict_absent)
        return status == AT_DICT_OK ? AT_DICT_UNMET : AT_DICT_OK;
    return status == AT_DICT_OK ? match_value(dict, entry, key, condition) : status;
}

AT_DICT_INLINE at_dict_status lock_key(at_dict_writer *writer, const at_dict_key *key,
                                       at_dict_entry *entry) {
    return at_dict_lock_chain(writer, at_dict_spot_of(writer->dict, key->hash), &entry->walk);
}

static void unlock_key(const at_dict_entry *entry) { at_lock_release(&entry->walk.bucket->lock); }

static bool can_overwrite(const at_dict_entry *entry, const at_dict_value *value) {
    return entry->number && entry->value.type == value->type &&
           entry->value.expiry == value->expiry;
}

/* The release pairs with the acquire in at_dict_find. */
static void overwrite(const at_dict *dict, at_dict_entry *entry, const at_dict_value *value) {
    atomic_store_explicit(entry->number, value->bits, memory_order_release);
    at_dict_touch(dict, entry->walk.unit);
}

static at_dict_status publish(at_dict_writer *writer, const at_dict_key *key,
                              const at_dict_value *value, const at_dict_value *condition) {
    const at_dict *dict = writer->dict;
    at_dict_entry old;
    if (at_dict_locate(dict, at_dict_spot_of(dict, key->hash), at_dict_splits(dict), &old.walk))
        __builtin_prefetch(old.walk.bucket, 1);
    uint32_t units;
    AT_DICT_TRY(at_dict_allocate(writer, key, value, condition == AT_DICT_ALWAYS, &units));
    uint32_t unit = RELAXED_LOAD(&writer->lane->incoming);
    AT_DICT_TRY(fill_entry(dict, unit, key, value));
    AT_DICT_TRY(lock_key(writer, key, &old));
    at_dict_status status = examine(dict, key, condition, &old);
    if (status == AT_DICT_OK && at_dict_evicts(dict) && old.walk.unit) {
        RELAXED_STORE(at_dict_usage_of(dict, unit),
                      RELAXED_LOAD(at_dict_usage_of(dict, old.walk.unit)));
        at_dict_touch(dict, unit);
    }
    if (status == AT_DICT_OK)
        status = at_dict_relink(writer, &old.walk, units);
    unlock_key(&old);
    return status;
}

static at_dict_status put_entry(at_dict_writer *writer, const at_dict_key *key,
                                const at_dict_value *value, const at_dict_value *condition) {
    AT_DICT_TRY(at_dict_enter_lane(writer));
    at_dict_status status = publish(writer, key, value, condition);
    if (status == AT_DICT_OK && at_dict_owes_splits(writer->dict))
        at_dict_split(writer, SPLITS_FOR_EACH_WRITE); /* If this fails, the next write goes on. */
    at_bell *bell = &writer->lane->lock.bell;
    bool awaited = value->bytes >= LARGE_ENTRY_BYTES && RELAXED_LOAD(bell) & AT_BELL_ARMED;
    at_dict_leave_lane(writer);
    if (awaited && status == AT_DICT_OK)
        at_sleep(&(at_watch){.word = bell, .expected = RELAXED_LOAD(bell)}, 1, PAUSE_NS);
    return status;
}

at_dict_status at_dict_put(at_dict_writer *writer, const at_dict_key *key,
                           const at_dict_value *value, const at_dict_value *condition) {
    const at_dict *dict = writer->dict;
    if (at_dict_is_number(value->type) && !value->expiry && condition != &at_dict_absent) {
        at_dict_entry entry;
        AT_DICT_TRY(lock_key(writer, key, &entry));
        at_dict_status status = examine(dict, key, condition, &entry);
        bool in_place = status == AT_DICT_OK && can_overwrite(&entry, value);
        if (in_place)
            overwrite(dict, &entry, value);
        unlock_key(&entry);
        if (in_place || status != AT_DICT_OK)
            return status;
    }
    return put_entry(writer, key, value, condition);
}

static at_dict_status unlink_key(at_dict_writer *writer, const at_dict_key *key,
                                 at_dict_value *condition, at_dict_entry *entry) {
    AT_DICT_TRY(at_dict_find(writer->dict, key, entry));
    if (at_dict_has_passed(entry->value.expiry)) { /* A clock that is set back would revive it. */
        AT_DICT_TRY(at_dict_relink(writer, &entry->walk, 0));
        return AT_DICT_UNMET;
    }
    if (condition && at_dict_is_number(condition->type) && entry->number)
        *condition = entry->value;
    else if (condition)
        AT_DICT_TRY(match_value(writer->dict, entry, key, condition));
    return at_dict_relink(writer, &entry->walk, 0);
}

at_dict_status at_dict_remove(at_dict_writer *writer, const at_dict_key *key,
                              at_dict_value *condition) {
    at_dict_entry entry;
    AT_DICT_TRY(at_dict_enter_lane(writer));
    at_dict_status status = lock_key(writer, key, &entry);
    if (status == AT_DICT_OK) {
        status = unlink_key(writer, key, condition, &entry);
        unlock_key(&entry);
    }
    at_dict_leave_lane(writer);
    return status;
}

static double as_real(const at_dict_value *number) {
    return number->type == AT_DICT_INT ? (double)number->integer : number->real;
}

/* A long double holds every int64 and every double exactly. A NaN is within no limit. */
static bool is_within(const at_dict_value *sum, const at_dict_value *limit) {
    if (sum->type == AT_DICT_INT && limit->type == AT_DICT_INT)
        return sum->integer <= limit->integer;
    return (sum->type == AT_DICT_INT ? (long double)sum->integer : sum->real) <=
           (limit->type == AT_DICT_INT ? (long double)limit->integer : limit->real);
}

AT_DICT_INLINE at_dict_status add_numbers(const at_dict_value *old, const at_dict_value *amount,
                                          const at_dict_value *limit, at_dict_value *sum) {
    if (!at_dict_is_number(old->type))
        return AT_DICT_NOT_NUMBER;
    *sum = (at_dict_value){.type = AT_DICT_INT, .bytes = 8, .expiry = old->expiry};
    if (old->type == AT_DICT_FLOAT || amount->type == AT_DICT_FLOAT) {
        sum->type = AT_DICT_FLOAT;
        sum->real = as_real(old) + as_real(amount);
    } else if (__builtin_add_overflow(old->integer, amount->integer, &sum->integer)) {
        bool over_limit = limit && limit->type == AT_DICT_INT && amount->integer > 0;
        return over_limit ? AT_DICT_UNMET : AT_DICT_OVERFLOW;
    }
    return !limit || is_within(sum, limit) ? AT_DICT_OK : AT_DICT_UNMET;
}

at_dict_status at_dict_add(at_dict_writer *writer, const at_dict_key *key,
                           const at_dict_value *amount, const at_dict_value *limit, uint64_t ttl_ns,
                           at_dict_value *sum) {
    static const at_dict_value zero = {.type = AT_DICT_INT};
    const at_dict *dict = writer->dict;
    for (;;) {
        at_dict_entry entry;
        AT_DICT_TRY(lock_key(writer, key, &entry));
        at_dict_status status = find_live(dict, key, &entry);
        bool found = status == AT_DICT_OK;
        if (status != AT_DICT_CORRUPT)
            status = add_numbers(found ? &entry.value : &zero, amount, limit, sum);
        bool in_place = found && status == AT_DICT_OK && can_overwrite(&entry, sum);
        if (in_place)
            overwrite(dict, &entry, sum);
        else if (found) /* A client that is being refused must not be forgotten. */
            at_dict_touch(dict, entry.walk.unit);
        unlock_key(&entry);
        if (in_place || status != AT_DICT_OK)
            return status;
        /* The key is new, or its int becomes a float. */
        if (!found)
            sum->expiry = at_dict_expiry_after(ttl_ns);
        const at_dict_value seen = entry.value;
        if ((status = put_entry(writer, key, sum, found ? &seen : &at_dict_absent)) !=
            AT_DICT_UNMET)
            return status;
    }
}

static at_dict_status clear_bucket(at_dict_writer *writer, at_dict_spot *pass) {
    at_dict_walk walk;
    AT_DICT_TRY(at_dict_lock_chain(writer, *pass, &walk));
    at_dict_status status = AT_DICT_UNMET;
    for (uint32_t i = 0; status == AT_DICT_UNMET && i < AT_DICT_CHAINS; i++)
        do {
            at_dict_rewind(&walk, i);
            if ((status = at_dict_advance(writer->dict, &walk)) == AT_DICT_OK &&
                (status = at_dict_relink(writer, &walk, 0)) == AT_DICT_OK)
                status = at_dict_free_outgoing(writer);
        } while (status == AT_DICT_OK);
    at_lock_release(&walk.bucket->lock);
    if (status != AT_DICT_UNMET)
        return status;
    at_dict_pass_over(pass, &walk);
    return AT_DICT_OK;
}

at_dict_status at_dict_clear(at_dict_writer *writer, at_dict_spot *pass, uint32_t buckets) {
    AT_DICT_TRY(at_dict_enter_lane(writer));
    at_dict_status status = AT_DICT_OK;
    while (status == AT_DICT_OK && buckets-- && !at_dict_is_over(writer->dict, *pass))
        status = clear_bucket(writer, pass);
    at_dict_leave_lane(writer);
    return status;
}
