/* The calls that take no lock. */
#include "entry.h"

/* A long copy looks at the version after this many words, to start again early. */
#define WORDS_BETWEEN_CHECKS 2048
/* A reader that has been overtaken this often asks the bucket's writers to pause. */
#define PATIENT_TRIES 2
/* The tallies are read up to this often, for a moment in which no writer moves them. */
#define TALLY_TRIES 16

/* A reader may use a view that lacks the newest room, but not one of files that have been given up.
 * It asks this last, after the fence of at_dict_is_unchanged. */
static inline bool has_shrunk(const at_dict *dict) {
    return (RELAXED_LOAD(&dict->head->shape) ^ dict->shape) >> 32;
}

static inline void copy_words(char *out, at_dict_word *words, uint64_t count) {
#pragma GCC unroll 4
    for (uint64_t i = 0; i < count; i++)
        memcpy(out + 8 * i, &(uint64_t){RELAXED_LOAD(&words[i])}, 8);
}

static bool copy_value(const at_dict *dict, at_dict_entry *entry, char *out) {
    uint64_t lead = at_dict_lead_bytes(entry->key_bytes, &entry->value);
    uint64_t left = entry->value.bytes - lead;
    memcpy(out, (char *)&entry->shared_word + entry->key_bytes % 8, lead);
    out += lead;
    while (left >= 8) {
        uint64_t count = at_min(left / 8, WORDS_BETWEEN_CHECKS);
        at_dict_word *words = at_dict_span(dict, &entry->cursor, &count);
        if (!words)
            return false;
        copy_words(out, words, count);
        out += 8 * count;
        left -= 8 * count;
        if (!at_dict_is_unchanged(entry->walk.bucket, entry->walk.version))
            return false;
    }
    at_dict_word *last = left ? at_dict_next_word(dict, &entry->cursor) : NULL;
    if (last)
        memcpy(out, &(uint64_t){RELAXED_LOAD(last)}, left);
    return last || !left;
}

/* The version changes after the link does, so it cannot show that an entry was still in its chain
 * when the clock was read. */
static bool has_been_replaced(const at_dict *dict, const at_dict_key *key, uint32_t unit) {
    at_dict_entry entry;
    return at_dict_start_walk(dict, at_dict_spot_of(dict, key->hash), &entry.walk) != AT_DICT_OK ||
           (at_dict_find(dict, key, &entry) != AT_DICT_UNMET && entry.walk.unit != unit);
}

at_dict_status at_dict_read(const at_dict *dict, const at_dict_key *key, at_dict_value *value,
                            char *buffer, uint64_t buffer_bytes, bool is_use) {
    bool starving = false;
    for (uint64_t tries = 1;; tries++) {
        at_dict_entry entry;
        AT_DICT_TRY(at_dict_start_walk(dict, at_dict_spot_of(dict, key->hash), &entry.walk));
        at_dict_bucket *bucket = entry.walk.bucket;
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
                RELAXED_STORE(&bucket->starving_kib, (uint32_t)(entry.value.bytes / 1024 + 1));
            }
            entry.value.data = buffer;
            if (!copy_value(dict, &entry, buffer))
                status = AT_DICT_CORRUPT;
        }
        if (!at_dict_is_unchanged(bucket, entry.walk.version))
            continue;
        if (has_shrunk(dict))
            return AT_DICT_STALE;
        if (starving)
            RELAXED_STORE(&bucket->starving_kib, 0);
        if (wanted && is_use)
            at_dict_touch(dict, entry.walk.unit);
        *value = entry.value;
        return status;
    }
}

/* What a pass over a bucket has found. Without a buffer, it counts the entries' room. `now` is read
 * before the walk, or an entry could seem to have expired that had been replaced in time. */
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
        survey->buffer[at] = RELAXED_LOAD(word);
    }
    return true;
}

/* In the middle of a split, a chain also has entries of the other bucket. */
static bool survey_chain(const at_dict *dict, at_dict_entry *entry, uint32_t row, Survey *survey) {
    at_dict_status status;
    while ((status = at_dict_advance(dict, &entry->walk)) == AT_DICT_OK) {
        if ((entry->walk.hash ^ row) & entry->walk.row_mask)
            continue;
        if (!at_dict_open(dict, entry))
            return false;
        if (!at_dict_is_due(entry->value.expiry, survey->now) && !note_entry(dict, entry, survey))
            return false;
    }
    return status == AT_DICT_UNMET;
}

/* Unless it succeeds, and the buffer has been large enough, the pass stays where it is. */
static at_dict_status survey_bucket(const at_dict *dict, at_dict_spot *pass, Survey *survey) {
    for (const Survey before = *survey;; *survey = before) {
        at_dict_entry entry;
        at_dict_walk *walk = &entry.walk;
        AT_DICT_TRY(at_dict_start_walk(dict, *pass, walk));
        /* With a finer row than there is, the dict has been emptied since the pass began. */
        bool sound = true, was_emptied = pass->row_bits & ~walk->row_mask;
        for (uint32_t i = 0; sound && !was_emptied && i < AT_DICT_CHAINS; i++) {
            at_dict_rewind(walk, i);
            sound = survey_chain(dict, &entry, pass->row_bits, survey);
        }
        if (!at_dict_is_unchanged(walk->bucket, walk->version))
            continue;
        if (!sound || has_shrunk(dict))
            return AT_DICT_CORRUPT;
        if (survey->words <= survey->buffer_words)
            at_dict_pass_over(pass, walk);
        return AT_DICT_OK;
    }
}

at_dict_status at_dict_list(const at_dict *dict, at_dict_spot *pass, uint64_t *buffer,
                            uint64_t *words) {
    if (at_dict_is_over(dict, *pass))
        return AT_DICT_UNMET;
    Survey survey = {.buffer = buffer, .buffer_words = *words, .now = at_os_wall_ns()};
    at_dict_status status = survey_bucket(dict, pass, &survey);
    *words = survey.words;
    return status;
}

at_dict_status at_dict_count(const at_dict *dict, at_dict_spot *pass, at_dict_fill *fill) {
    for (Survey survey = {.fill = *fill, .now = at_os_wall_ns()}; !at_dict_is_over(dict, *pass);
         *fill = survey.fill)
        AT_DICT_TRY(survey_bucket(dict, pass, &survey));
    return AT_DICT_OK;
}

static bool may_hold_expired(const at_dict *dict, uint64_t now) {
    uint64_t earliest = 0;
    for (uint32_t i = 0; i < dict->zone_count; i++)
        earliest = at_dict_sooner(
            earliest, atomic_load_explicit(&dict->zones[i].shared->earliest, memory_order_acquire));
    return at_dict_is_due(earliest, now);
}

/* The tallies may lag behind the chains while a link step has been begun. */
static bool is_any_linking(const at_dict *dict) {
    for (int i = 0; i < AT_DICT_LANES; i++) {
        uint64_t begun = atomic_load_explicit(&dict->lanes[i].begun, memory_order_acquire);
        if (begun % (1 << AT_DICT_STEP_KIND_BITS) == AT_DICT_RELINK)
            return true;
    }
    return false;
}

/* What was removed is read first, so the count has every entry that is there throughout. It may
 * also have those that are added meanwhile, and the try with the fewest of them is kept. */
at_dict_status at_dict_tally(const at_dict *dict, uint64_t now, at_dict_fill *fill) {
    uint64_t doubt = UINT64_MAX;
    for (int i = 0; i < TALLY_TRIES && doubt && !may_hold_expired(dict, now); i++) {
        if (is_any_linking(dict))
            continue;
        uint64_t before = at_dict_total(dict, AT_DICT_ENTRIES_ADDED);
        uint64_t removed = at_dict_total(dict, AT_DICT_ENTRIES_REMOVED);
        uint64_t bytes = at_dict_units_in_chains(dict) * AT_DICT_UNIT_BYTES;
        uint64_t added = at_dict_total(dict, AT_DICT_ENTRIES_ADDED);
        if (added - before < doubt) {
            doubt = added - before;
            *fill = (at_dict_fill){added - removed, bytes};
        }
    }
    if (at_dict_is_stale(dict))
        return AT_DICT_STALE;
    return doubt != UINT64_MAX && fill->entries < dict->end_unit ? AT_DICT_OK : AT_DICT_UNMET;
}
