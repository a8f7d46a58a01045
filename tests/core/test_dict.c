#include "dict_support.h"
#include "support.h"

enum { THREADS = 4, KEYS = 24, LARGEST = 1500, CAPACITY = 64 * 1024, CALLS = 4000 };

/* Each starts as small as a dict can be, and grows while it is used. */
static at_dict new_dict(uint64_t capacity, bool evicts) {
    uint64_t home_bytes = AT_DICT_MIN_CAPACITY;
    return dict_in(shared_memory(block_bytes(home_bytes)), home_bytes, capacity, evicts);
}

static at_dict_status put(at_dict_writer *writer, uint32_t number, at_dict_value value,
                          const at_dict_value *condition) {
    at_dict_key key;
    at_dict_status status;
    PATIENTLY(writer, status,
              at_dict_put(writer, make_key(writer->dict, &key, number), &value, condition));
    return status;
}

static at_dict_status get(at_dict_writer *reader, const at_dict_key *key, at_dict_value *value,
                          char *buffer, uint64_t bytes) {
    at_dict_status status;
    REPEATEDLY(reader, status, at_dict_read(reader->dict, key, value, buffer, bytes, true));
    return status;
}

static void count_up(void *shared, unsigned index) {
    at_dict view = *(at_dict *)shared, *dict = &view;
    at_dict_writer writer = {.dict = dict};
    at_dict_key key;
    at_dict_value sum, one = make_int(1), real = {.type = AT_DICT_FLOAT, .real = 1};
    at_dict_status status;
    for (uint32_t i = 0; i < CALLS * scale; i++) {
        make_key(dict, &key, i * 200 / (uint32_t)(CALLS * scale));
        PATIENTLY(&writer, status,
                  at_dict_add(&writer, &key, index || i % 8 ? &one : &real, NULL, AT_DICT_FOR_EVER,
                              &sum));
        CHECK(status == AT_DICT_OK);
    }
}

TEST(dict_loses_no_increment_as_keys_appear_and_turn_into_floats) {
    at_dict dict = new_dict(CAPACITY, false);
    at_dict_key key;
    at_dict_value value;
    in_threads(THREADS, count_up, &dict);
    renew(&dict);
    for (uint32_t i = 0; i < 200; i++) {
        CHECK(at_dict_read(&dict, make_key(&dict, &key, i), &value, NULL, 0, true) == AT_DICT_OK);
        CHECK(value.type == AT_DICT_FLOAT && value.real == (double)(THREADS * CALLS * scale / 200));
    }
    CHECK(is_sound_at_rest(&dict));
}

/* Threads that happened to run one after another would show ThreadSanitizer nothing. */
static void meet_the_others(void) {
    static _Atomic unsigned arrivals;
    unsigned round = atomic_fetch_add_explicit(&arrivals, 1, memory_order_relaxed) / THREADS;
    while (atomic_load_explicit(&arrivals, memory_order_relaxed) / THREADS == round)
        at_os_yield();
}

/* The even keys are only ever replaced, so without eviction they are never missing. */
static void churn(void *context, unsigned index) {
    at_dict view = *(at_dict *)context, *dict = &view;
    at_dict_writer writer = {.dict = dict};
    at_dict_key key;
    at_dict_status status;
    char buffer[LARGEST];
    for (uint64_t i = 0; i < CALLS * scale; i++) {
        if (i % (CALLS / 8) == 0)
            meet_the_others();
        uint64_t chance = scramble(i * THREADS + index);
        uint32_t number = (uint32_t)(chance >> 8) % KEYS;
        at_dict_value value = make_bytes(buffer, (chance >> 16) % LARGEST, chance);
        make_key(dict, &key, number);
        if (chance % 8 < 4) {
            status = get(&writer, &key, &value, buffer, sizeof buffer);
            CHECK(status == AT_DICT_OK
                      ? is_whole(&value)
                      : status == AT_DICT_UNMET && (number % 2 || at_dict_evicts(dict)));
        } else if (chance % 8 == 4 && number % 2) {
            PATIENTLY(&writer, status, at_dict_remove(&writer, &key, AT_DICT_ALWAYS));
            CHECK(status == AT_DICT_OK || status == AT_DICT_UNMET);
        } else {
            value.expiry = number % 2 ? at_dict_expiry_after(chance % 100000) : 0;
            CHECK(put(&writer, number, value, AT_DICT_ALWAYS) == AT_DICT_OK);
        }
    }
}

static void churn_in_threads(uint64_t capacity, bool evicts) {
    at_dict dict = new_dict(capacity, evicts);
    for (uint32_t i = 0; i < KEYS; i++)
        CHECK(put(&(at_dict_writer){.dict = &dict}, i, make_int(0), AT_DICT_ALWAYS) == AT_DICT_OK);
    in_threads(THREADS, churn, &dict);
    CHECK(is_sound_at_rest(&dict));
}

ORDERING_TEST(dict_values_stay_whole_while_room_is_reused) {
    /* The values fill half of this on average, and nearly all at times. */
    churn_in_threads(40 * 1024, false);
}

TEST(dict_that_evicts_takes_every_write) { churn_in_threads(4 * 1024, true); }

typedef struct {
    at_dict dict;
    uint64_t notes[CALLS]; /* These are plain: an entry hands each one over. */
} HandOver;

static void hand_over(void *context, unsigned index) {
    HandOver *shared = context;
    at_dict_key key;
    at_dict_value value;
    char buffer[8];
    make_key(&shared->dict, &key, 0);
    for (uint32_t i = 0; i < CALLS; i++) {
        if (index == 0) {
            shared->notes[i] = i + 1;
            value = make_int(i);
            value.expiry = i % 3 ? 0 : UINT64_MAX; /* So only some change in place. */
            CHECK(put(&(at_dict_writer){.dict = &shared->dict}, 0, value, NULL) == AT_DICT_OK);
            continue;
        }
        while (at_dict_read(&shared->dict, &key, &value, buffer, 8, true) != AT_DICT_OK)
            at_os_yield();
        CHECK(shared->notes[value.integer] == value.bits + 1);
    }
}

ORDERING_TEST(dict_reader_sees_what_came_before_the_write) {
    HandOver shared = {.dict = new_dict(CAPACITY, false)};
    in_threads(2, hand_over, &shared);
}

static void replace_large(void *context, unsigned index) {
    at_dict view = *(at_dict *)context;
    at_dict_writer writer = {.dict = &view};
    char *buffer = private_memory(CAPACITY);
    for (uint64_t i = 0; i < 50 * scale; i++) {
        uint64_t bytes = CAPACITY / 2 - scramble(i * THREADS + index) % 8000;
        CHECK(put(&writer, 0, make_bytes(buffer, bytes, i), AT_DICT_ALWAYS) == AT_DICT_OK);
    }
    free(buffer);
}

TEST(dict_writers_take_turns_when_only_one_new_value_fits) {
    at_dict dict = new_dict(CAPACITY, false);
    in_threads(THREADS, replace_large, &dict);
    CHECK(is_sound_at_rest(&dict));
}

TEST(dict_loses_no_room_when_a_sweep_can_free_only_part_of_an_entry) {
    at_dict dict = dict_in(shared_memory(block_bytes(16 * 1024)), 16 * 1024, 16 * 1024, false);
    at_dict_writer writer = {.dict = &dict};
    at_dict_key key;
    char *buffer = private_memory(16 * 1024);
    at_dict_value expired = make_bytes(buffer, 16 * 1024 - 100, 0);
    expired.expiry = 1;
    CHECK(put(&writer, 0, expired, AT_DICT_ALWAYS) == AT_DICT_OK);
    at_lock *second_piece = &dict.zones[1].shared->lock;
    CHECK(at_lock_take(second_piece, NULL) == AT_OK);
    at_dict_value small = make_bytes(buffer, 200, 0);
    at_dict_put(&writer, make_key(&dict, &key, 1), &small, AT_DICT_ALWAYS);
    CHECK(at_lock_release(second_piece) && is_sound_at_rest(&dict));
    free(buffer);
}

enum { LASTING_KEYS = 100, NEW_KEYS = 2500 };

static void count_lasting_keys(at_dict_writer *reader) {
    uint64_t buffer[4096], lasting = 0;
    at_dict_status status = AT_DICT_OK;
    for (at_dict_spot pass = {0}; status == AT_DICT_OK;) {
        uint64_t words;
        REPEATEDLY(reader, status,
                   (words = 4096, at_dict_list(reader->dict, &pass, buffer, &words)));
        for (uint64_t at = 0; status == AT_DICT_OK && at < words; at += 1 + (buffer[at] + 7) / 8)
            lasting += (uint32_t)buffer[at + 1] < LASTING_KEYS;
    }
    CHECK(status == AT_DICT_UNMET && lasting == LASTING_KEYS);
}

static void grow_beside_readers(void *context, unsigned index) {
    at_dict view = *(at_dict *)context;
    at_dict_writer writer = {.dict = &view};
    at_dict_key key;
    at_dict_value value;
    for (uint32_t i = 0; i < NEW_KEYS; i++) {
        if (i % 100 == 0)
            meet_the_others();
        if (index < 2)
            CHECK(put(&writer, LASTING_KEYS + 2 * i + index, make_int(0), NULL) == AT_DICT_OK);
        else if (index == 2 && i % 25 == 0)
            count_lasting_keys(&writer);
        for (uint32_t j = 0; index == 3 && j < 10; j++) {
            make_key(&view, &key, (10 * i + j) % LASTING_KEYS);
            CHECK(get(&writer, &key, &value, NULL, 0) == AT_DICT_OK);
        }
    }
}

TEST(dict_shows_each_key_once_while_its_buckets_split) {
    for (uint64_t round = 0; round < scale; round++) {
        void *block = private_memory(block_bytes(AT_DICT_MIN_CAPACITY));
        at_dict dict = dict_in(block, AT_DICT_MIN_CAPACITY, 0, false);
        for (uint32_t i = 0; i < LASTING_KEYS; i++)
            CHECK(put(&(at_dict_writer){.dict = &dict}, i, make_int(0), NULL) == AT_DICT_OK);
        in_threads(THREADS, grow_beside_readers, &dict);
        CHECK(is_sound_at_rest(&dict) && dict.end_bucket > 500);
        free(block);
    }
}
