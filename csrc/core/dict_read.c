/* The calls that take no lock. */
#include "dict_entry.h"

/* A long copy looks at the version after this many words, to start again early. */
#define WORDS_BETWEEN_CHECKS 2048
/* A reader that has been overtaken this often asks the bucket's writers to pause. */
#define PATIENT_TRIES 2
/* The tallies are read this often before the entries are counted instead. */
#define TALLY_TRIES 4

static inline void copy_words(char *out, at_dict_word *words, uint64_t count) {
#pragma GCC unroll 4
    for (uint64_t i = 0; i < count; i++)
        memcpy(out + 8 * i, &(uint64_t){AT_PEEK(&words[i])}, 8);
}

static bool copy_value(const at_dict *dict, at_dict_entry *entry, char *out) {
    uint64_t lead = at_dict_lead_bytes(entry->key_bytes, &entry->value);
    uint64_t left = entry->value.bytes - lead;
    memcpy(out, (char *)&entry->shared_word + entry->key_bytes % 8, lead);
    out += lead;
    while (left >= 8) {
        uint64_t count = at_dict_least(left / 8, WORDS_BETWEEN_CHECKS);
        at_dict_word *words = at_dict_span(dict, &entry->cursor, &count);
        if (!words)
            return false;
        copy_words(out, words, count);
        out += 8 * count;
        left -= 8 * count;
        if (!at_dict_is_unchanged(at_dict_bucket_of(dict, entry->walk.chain), entry->walk.version))
            return false;
    }
    at_dict_word *last = left ? at_dict_next_word(dict, &entry->cursor) : NULL;
    if (last)
        memcpy(out, &(uint64_t){AT_PEEK(last)}, left);
    return last || !left;
}

/* The version changes after the link does, so it cannot show that an entry was still in its chain
 * when the clock was read. */
static bool has_been_replaced(const at_dict *dict, const at_dict_key *key, uint32_t unit) {
    at_dict_entry entry;
    return at_dict_find(dict, key, &entry) == AT_DICT_OK && entry.walk.unit != unit;
}

at_dict_status at_dict_read(const at_dict *dict, const at_dict_key *key, at_dict_value *value,
                            char *buffer, uint64_t buffer_bytes, bool is_use) {
    at_dict_bucket *bucket = at_dict_bucket_of(dict, at_dict_chain_of(dict, key->hash));
    bool starving = false;
    for (uint64_t tries = 1;; tries++) {
        at_dict_entry entry;
        at_dict_status status = at_dict_find(dict, key, &entry);
        if (status == AT_DICT_OK && at_dict_has_passed(entry.value.expiry)) {
            if (has_been_replaced(dict, key, entry.walk.unit))
                continue;
            status = AT_DICT_UNMET;
        }
        bool wanted = status == AT_DICT_OK && buffer && entry.value.bytes <= buffer_bytes;
        if (wanted && !entry.number) {
            if (tries > PATIENT_TRIES) {
                starving = true;
                AT_POKE(&bucket->starving_kib, (uint32_t)(entry.value.bytes / 1024 + 1));
            }
            entry.value.data = buffer;
            if (!copy_value(dict, &entry, buffer))
                status = AT_DICT_CORRUPT;
        }
        if (!at_dict_is_unchanged(bucket, entry.walk.version))
            continue;
        if (starving)
            AT_POKE(&bucket->starving_kib, 0);
        if (wanted && is_use)
            at_dict_touch(dict, entry.walk.unit);
        *value = entry.value;
        return status;
    }
}

/* What a pass over a bucket has found. Without a buffer, it counts the entries' room. */
typedef struct {
    uint64_t *buffer, buffer_words, words, now;
    at_dict_fill fill;
} Survey;

static bool note_entry(const at_dict *dict, at_dict_entry *entry, Survey *survey) {
    if (!survey->buffer) {
        uint64_t units = at_dict_units_of(dict, entry->walk.unit);
        survey->fill.entries++;
        survey->fill.bytes += units * AT_DICT_UNIT_BYTES;
        return units;
    }
    uint64_t at = survey->words;
    survey->words += 1 + (entry->key_bytes + 7) / 8;
    if (survey->words > survey->buffer_words)
        return true;
    for (survey->buffer[at++] = entry->key_bytes; at < survey->words; at++) {
        at_dict_word *word = at_dict_next_word(dict, &entry->cursor);
        if (!word)
            return false;
        survey->buffer[at] = AT_PEEK(word);
    }
    return true;
}

static bool survey_chain(const at_dict *dict, uint32_t chain, Survey *survey) {
    at_dict_status status;
    at_dict_entry entry = {.walk = at_dict_start_walk(dict, chain)};
    while ((status = at_dict_advance(dict, &entry.walk)) == AT_DICT_OK) {
        if (!at_dict_open(dict, &entry))
            return false;
        if (entry.value.expiry && !survey->now)
            survey->now = at_os_wall_ns();
        if (!at_dict_is_due(entry.value.expiry, survey->now) && !note_entry(dict, &entry, survey))
            return false;
    }
    return status == AT_DICT_UNMET;
}

static at_dict_status survey_bucket(const at_dict *dict, uint32_t index, Survey *survey) {
    at_dict_bucket *bucket = &dict->buckets[index];
    for (const Survey before = *survey;; *survey = before) {
        uint64_t version = at_dict_version(bucket);
        bool sound = true;
        for (uint32_t i = 0; sound && i < AT_DICT_CHAINS; i++)
            if (AT_PEEK(&bucket->chain[i]))
                sound = survey_chain(dict, index * AT_DICT_CHAINS + i, survey);
        if (at_dict_is_unchanged(bucket, version))
            return sound ? AT_DICT_OK : AT_DICT_CORRUPT;
    }
}

uint32_t at_dict_next_bucket(const at_dict *dict, uint32_t bucket) {
    for (; bucket < dict->bucket_count; bucket++) {
        uint32_t any = 0;
        for (int i = 0; i < AT_DICT_CHAINS; i++)
            any |= AT_PEEK(&dict->buckets[bucket].chain[i]);
        if (any)
            break;
    }
    return bucket;
}

at_dict_status at_dict_list(const at_dict *dict, uint32_t bucket, uint64_t *buffer,
                            uint64_t *words) {
    Survey survey = {.buffer = buffer, .buffer_words = *words};
    at_dict_status status = survey_bucket(dict, bucket, &survey);
    *words = survey.words;
    return status;
}

static bool may_hold_expired(const at_dict *dict) {
    uint64_t earliest = 0;
    for (uint32_t i = 0; i < dict->zone_count; i++)
        earliest = at_dict_sooner(earliest, AT_PEEK(&dict->zones[i].earliest));
    return at_dict_has_passed(earliest);
}

/* False if the tallies may lag behind the chains, or moved while they were read. */
static bool read_tallies(const at_dict *dict, at_dict_fill *fill) {
    for (int i = 0; i < AT_DICT_LANES; i++) {
        uint64_t begun = atomic_load_explicit(&dict->lanes[i].begun, memory_order_acquire);
        if (begun % (1 << AT_DICT_STEP_KIND_BITS) == AT_DICT_RELINK)
            return false;
    }
    uint64_t added = at_dict_total(dict, AT_DICT_ENTRIES_ADDED);
    fill->entries = added - at_dict_total(dict, AT_DICT_ENTRIES_REMOVED);
    fill->bytes = at_dict_units_in_chains(dict) * AT_DICT_UNIT_BYTES;
    return added == at_dict_total(dict, AT_DICT_ENTRIES_ADDED);
}

at_dict_status at_dict_tally(const at_dict *dict, at_dict_fill *fill) {
    for (int i = 0; i < TALLY_TRIES && !may_hold_expired(dict); i++)
        if (read_tallies(dict, fill))
            return fill->entries < dict->end_unit ? AT_DICT_OK : AT_DICT_CORRUPT;
    return AT_DICT_UNMET;
}

at_dict_status at_dict_count(const at_dict *dict, at_dict_fill *fill) {
    Survey survey = {0};
    at_dict_status status = AT_DICT_OK;
    for (uint32_t i = 0;
         status == AT_DICT_OK && (i = at_dict_next_bucket(dict, i)) < dict->bucket_count; i++)
        status = survey_bucket(dict, i, &survey);
    *fill = survey.fill;
    return status;
}
