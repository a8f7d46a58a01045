/* Until the first stray write, the dict must also agree with a model and pass the audit. */
#define EXTENTS 2
#include "dict_support.h"
#include "fuzz.h"

enum { KEYS = 16, LARGEST = 1200 };

typedef struct {
    at_dict dict;
    bool damaged, has_evicted;
    int64_t bytes[KEYS]; /* The size of each key's value, or -1. */
} Subject;

static uint32_t draw_unit(Script *script, const at_dict *dict) {
    const at_dict_zone_span *zone = &dict->zones[1 + draw_below(script, dict->zone_count - 1)];
    return zone->start + (uint32_t)draw_below(script, zone->end - zone->start);
}

static void scribble_on_dict(Script *script, const at_dict *dict) {
    uint32_t unit = draw_unit(script, dict);
    at_dict_lane *lane = &dict->lanes[draw_below(script, 2)];
    at_dict_zone *zone = dict->zones[draw_below(script, dict->zone_count)].shared;
    at_dict_bucket *bucket = at_dict_bucket_at(dict, draw_below(script, dict->end_bucket));
    switch (draw_below(script, 12)) {
    case 0:
        return scribble_in(script, lane, sizeof *lane);
    case 1:
        return scribble_in(script, zone, offsetof(at_dict_zone, pad));
    case 2:
        return scribble_in(script, bucket, sizeof *bucket);
    case 3:
        return scribble_in(script, at_dict_page_of(dict, unit), sizeof(at_dict_page));
    case 4:
        return scribble_on(script, (void *)at_dict_usage_of(dict, unit / 8 * 8));
    case 5:
        return scribble_on(script, (void *)&dict->head->hand);
    case 6: /* A link or a piece points at something that may well be an entry. */
        bucket->chain[0] = lane->incoming = unit;
        *(uint32_t *)&at_dict_words(dict, unit)[draw_below(script, 2)] = draw_unit(script, dict);
        return;
    case 8: /* The shape, the splits or the bounds. */
        return scribble_in(script, (void *)&dict->head->shape, 3 * sizeof(uint64_t));
    case 9:
        dict->head->splits = draw_below(script, 8) << 32 | draw_below(script, 64);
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
    at_dict_status status;
    REPEATEDLY(&(at_dict_writer){.dict = &subject->dict}, status,
               at_dict_read(&subject->dict, key, &value, buffer, LARGEST, true));
    if (!subject->damaged && status == AT_DICT_OK)
        REQUIRE(is_whole(&value) && (int64_t)value.bytes == *bytes);
    else if (!subject->damaged)
        REQUIRE(status == AT_DICT_UNMET && (*bytes < 0 || subject->has_evicted));
    free(buffer);
}

static void survey(Script *script, at_dict_writer *writer) {
    const at_dict *dict = writer->dict;
    uint64_t words = 1 + draw_below(script, 32), *buffer = malloc(8 * words);
    at_dict_spot pass = {AT_DICT_CHAINS * (uint32_t)draw_below(script, dict->home_buckets), 0};
    at_dict_list(dict, &pass, buffer, &words);
    at_dict_expire(writer, 2, 1 + draw_below(script, 32));
    at_dict_tally(dict, 2, &(at_dict_fill){0});
    at_dict_count(dict, &(at_dict_spot){0}, &(at_dict_fill){0});
    free(buffer);
}

static void set_bounds(Script *script, Subject *subject) {
    bool evicts = draw_below(script, 2);
    subject->has_evicted |= evicts;
    at_dict_set_bounds(subject->dict.head, AT_DICT_MIN_CAPACITY + draw_below(script, 256) * 100,
                       evicts);
}

static void make_call(Script *script, Subject *subject, uint64_t choice) {
    const at_dict *dict = &subject->dict;
    at_dict_writer writer = {.dict = dict, .hints.lane = (uint32_t)draw_below(script, 2)};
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
        REPEATEDLY(&writer, status,
                   at_dict_put(&writer, &key, &value, conditions[choice < 3 ? choice : 0]));
        if (status == AT_DICT_OK)
            *bytes = choice ? (int64_t)value.bytes : -1;
    } else if (choice < 9) {
        REPEATEDLY(&writer, status,
                   at_dict_add(&writer, &key, &value, NULL, AT_DICT_FOR_EVER, &sum));
        if (status == AT_DICT_OK)
            *bytes = 8;
    } else if (choice < 11) {
        status = at_dict_remove(&writer, &key, AT_DICT_ALWAYS);
        *bytes = -1;
    } else if (choice == 11) {
        status = at_dict_clear(&writer, &(at_dict_spot){0}, 4096);
        if (dict->shape >> 32 < GENERATIONS - 1 && at_dict_shrink(&writer) == AT_DICT_OK)
            renew(dict);
        memset(subject->bytes, -1, sizeof subject->bytes);
    } else if (choice == 12)
        survey(script, &writer);
    else
        set_bounds(script, subject);
    REQUIRE(subject->damaged || (status != AT_DICT_CORRUPT && status != AT_DICT_BUSY));
    read_back(subject, &key, bytes);
}

static void fuzz_dict(Script *script) {
    uint64_t home_bytes = AT_DICT_MIN_CAPACITY + draw_below(script, 64) * 40;
    void *payload = calloc(1, block_bytes(home_bytes));
    Subject subject = {.dict = dict_in(payload, home_bytes, 0, false)};
    at_dict_key key;
    memset(subject.bytes, -1, sizeof subject.bytes);
    set_bounds(script, &subject);
    while (has_more(script)) {
        uint64_t choice = draw_below(script, 15);
        if (choice < 14) {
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
