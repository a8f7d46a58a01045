/* Until the first stray write, the dict must also agree with a model and pass the audit. */
#include "dict_support.h"
#include "fuzz.h"

enum { KEYS = 16, LARGEST = 1200 };

typedef struct {
    at_dict dict;
    bool damaged;
    int64_t bytes[KEYS]; /* The size of each key's value, or -1. */
} Subject;

static void scribble_on_dict(Script *script, const at_dict *dict) {
    uint32_t unit = dict->zone_units + (uint32_t)draw_below(script, dict->capacity_units);
    at_dict_lane *lane = &dict->lanes[draw_below(script, 2)];
    at_dict_zone *zone = &dict->zones[draw_below(script, dict->zone_count)];
    at_dict_bucket *bucket = &dict->buckets[draw_below(script, dict->bucket_count)];
    switch (draw_below(script, 9)) {
    case 0:
        return scribble_in(script, lane, sizeof *lane);
    case 1:
        return scribble_in(script, zone, offsetof(at_dict_zone, pad));
    case 2:
        return scribble_in(script, bucket, sizeof *bucket);
    case 3:
        return scribble_in(script, &dict->pages[unit / AT_DICT_PAGE_UNITS], sizeof(at_dict_page));
    case 4:
        return scribble_on(script, (void *)&dict->marks[unit / 8 * 8]);
    case 5:
        return scribble_on(script, (void *)&dict->head->hand);
    case 6: /* A link or a piece points at something that may well be an entry. */
        bucket->chain[0] = lane->incoming = unit;
        *(uint32_t *)&at_dict_words(dict, unit)[draw_below(script, 2)] =
            dict->zone_units + (uint32_t)draw_below(script, dict->capacity_units);
        return;
    case 7: /* A writer seems to have died in its last step. */
        lane->begun = draw_below(script, 16);
        lane->lock.owner = zone->lock.owner = bucket->lock.owner = AT_TOKEN_DEAD;
        return;
    default:
        return scribble_in(script, (void *)at_dict_words(dict, unit), AT_DICT_UNIT_BYTES);
    }
}

static void read_back(Subject *subject, const at_dict_key *key, int64_t *bytes) {
    char *buffer = malloc(LARGEST);
    at_dict_value value;
    at_dict_status status = at_dict_read(&subject->dict, key, &value, buffer, LARGEST, true);
    if (!subject->damaged && status == AT_DICT_OK)
        REQUIRE(is_whole(&value) && (int64_t)value.bytes == *bytes);
    else if (!subject->damaged)
        REQUIRE(status == AT_DICT_UNMET && (*bytes < 0 || subject->dict.evicts));
    free(buffer);
}

static void survey(Script *script, const at_dict *dict) {
    uint64_t words = 1 + draw_below(script, 32), *buffer = malloc(8 * words);
    at_dict_list(dict, (uint32_t)draw_below(script, dict->bucket_count), buffer, &words);
    at_dict_tally(dict, &(at_dict_fill){0});
    at_dict_count(dict, &(at_dict_fill){0});
    free(buffer);
}

static void make_call(Script *script, Subject *subject, uint64_t choice) {
    const at_dict *dict = &subject->dict;
    at_dict_writer writer = {.dict = dict, .habits.lane = (uint32_t)draw_below(script, 2)};
    uint32_t number = (uint32_t)draw_below(script, KEYS);
    int64_t *bytes = &subject->bytes[number];
    char buffer[LARGEST];
    at_dict_key key;
    at_dict_value value = make_int(1), sum;
    at_dict_status status = AT_DICT_OK;
    make_key(dict, &key, number);
    if (choice < 7) {
        value = make_bytes(buffer, draw_below(script, choice < 5 ? 100 : LARGEST), choice);
        value.expiry = choice == 0 ? 1 : choice == 1 ? UINT64_MAX : 0;
        const at_dict_value *conditions[] = {AT_DICT_ALWAYS, &at_dict_absent, &value};
        status = at_dict_put(&writer, &key, &value, conditions[choice < 3 ? choice : 0]);
        if (status == AT_DICT_OK)
            *bytes = choice ? (int64_t)value.bytes : -1;
    } else if (choice < 9) {
        if ((status = at_dict_add(&writer, &key, &value, NULL, AT_DICT_FOR_EVER, &sum)) ==
            AT_DICT_OK)
            *bytes = 8;
    } else if (choice < 11) {
        status = at_dict_remove(&writer, &key, AT_DICT_ALWAYS);
        *bytes = -1;
    } else if (choice == 11) {
        status = at_dict_clear(&writer, &(uint32_t){0}, dict->bucket_count);
        memset(subject->bytes, -1, sizeof subject->bytes);
    } else
        survey(script, dict);
    REQUIRE(subject->damaged || (status != AT_DICT_CORRUPT && status != AT_DICT_BUSY));
    read_back(subject, &key, bytes);
}

static void fuzz_dict(Script *script) {
    uint64_t capacity = AT_DICT_MIN_CAPACITY + draw_below(script, 256) * 40;
    void *payload = calloc(1, at_dict_bytes(capacity));
    Subject subject = {0};
    at_dict_key key;
    memset(subject.bytes, -1, sizeof subject.bytes);
    at_dict_attach(&subject.dict, payload, capacity, draw_below(script, 2));
    while (has_more(script)) {
        uint64_t choice = draw_below(script, 14);
        if (choice < 13) {
            make_call(script, &subject, choice);
            continue;
        }
        REQUIRE(subject.damaged || audit(&subject.dict));
        subject.damaged = true;
        scribble_on_dict(script, &subject.dict);
    }
    for (uint32_t i = 0; i < KEYS; i++)
        read_back(&subject, make_key(&subject.dict, &key, i), &subject.bytes[i]);
    REQUIRE(subject.damaged || audit(&subject.dict));
    free(payload);
}

FUZZ(fuzz_dict)
