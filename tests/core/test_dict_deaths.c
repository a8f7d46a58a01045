/* A death at every instruction. A child makes one call, an instruction at a time. Whenever that has
 * changed the dict, a copy of it stands for what a kill would leave, and is put to the test. */
#include "dict_support.h"
#include "support.h"

enum { CAPACITY = 2048, KEYS = 48, VICTIM = 3, NEWCOMER = KEYS - 1, LARGEST = 400 };

typedef struct {
    at_dict_type type; /* This is 0 for a missing key. */
    uint64_t bytes, first;
} Seen;

static void look(const at_dict *dict, Seen *seen) {
    at_dict_key key;
    at_dict_value value;
    char buffer[LARGEST];
    at_dict_fill tallied, counted = {0};
    uint64_t entries = 0;
    for (uint32_t i = 0; i < KEYS; i++) {
        at_dict_status status =
            at_dict_read(dict, make_key(dict, &key, i), &value, buffer, LARGEST, true);
        CHECK(status == AT_DICT_UNMET || (status == AT_DICT_OK && is_whole(&value)));
        seen[i] = (Seen){0};
        if (status == AT_DICT_OK)
            seen[i] = (Seen){value.type, value.bytes, value.data ? (uint8_t)*buffer : value.bits};
        entries += status == AT_DICT_OK;
    }
    CHECK(at_dict_count(dict, &(at_dict_spot){0}, &counted) == AT_DICT_OK &&
          counted.entries == entries);
    CHECK(at_dict_tally(dict, at_os_wall_ns(), &tallied) == AT_DICT_UNMET ||
          (tallied.entries == entries && tallied.bytes == counted.bytes));
}

static bool same(Seen a, Seen b) {
    return a.type == b.type && a.bytes == b.bytes && a.first == b.first;
}

static at_dict_status put_bytes(const at_dict *dict, uint32_t number, uint64_t bytes,
                                uint64_t expiry) {
    at_dict_key key;
    char buffer[LARGEST];
    at_dict_value value = make_bytes(buffer, bytes, number + bytes);
    value.expiry = expiry;
    at_dict_writer writer = {.dict = dict};
    at_dict_status status;
    make_key(dict, &key, number);
    REPEATEDLY(&writer, status, at_dict_put(&writer, &key, &value, NULL));
    return status;
}

static void remove_key(const at_dict *dict, uint32_t number) {
    at_dict_key key;
    at_dict_remove(&(at_dict_writer){.dict = dict}, make_key(dict, &key, number), AT_DICT_ALWAYS);
}

static void mark_dead(at_lock *lock) { lock->owner = lock->owner ? AT_TOKEN_DEAD : 0; }

/* These tests never get beyond the first extent. */
static size_t used_bytes(void) { return offset_of_extent(CAPACITY, 0, 2); }

static at_dict copy_of(void *memory, const void *original) {
    at_dict copy;
    memset((char *)memory + offset_of_extent(CAPACITY, 1, 1), 0, extent_bytes(CAPACITY, 1));
    CHECK(view_block(&copy, memcpy(memory, original, used_bytes()), CAPACITY));
    for (uint32_t i = 0; i < AT_DICT_LANES; i++)
        mark_dead(&copy.lanes[i].lock);
    for (uint32_t i = 0; i < copy.zone_count; i++)
        mark_dead(&copy.zones[i].shared->lock);
    for (uint32_t i = 0; i < copy.end_bucket; i++)
        mark_dead(&at_dict_bucket_at(&copy, i)->lock);
    return copy;
}

/* The survivor may come to the dead writer's lane first, or to the chains and zones. */
static void survive(const at_dict *dict, void *scratch, const Seen *old, const Seen *new) {
    Seen at_death[KEYS], later[KEYS];
    at_dict left = copy_of(scratch, dict->head);
    look(&left, at_death);
    CHECK(is_sound_at_rest(&left));
    look(&left, later);
    for (int i = 0; i < KEYS; i++) {
        CHECK(same(at_death[i], old[i]) || same(at_death[i], new[i]));
        CHECK(same(later[i], at_death[i]) || same(later[i], new[i]));
    }
    left = copy_of(scratch, dict->head);
    at_dict_writer writer = {.dict = &left, .hints.lane = 1};
    at_dict_key key;
    for (uint32_t i = 0; i < KEYS; i++) {
        at_dict_status status = at_dict_remove(&writer, make_key(&left, &key, i), AT_DICT_ALWAYS);
        CHECK(status == AT_DICT_OK || status == AT_DICT_UNMET);
    }
    for (uint32_t i = 0; i < 10; i++)
        CHECK(put_bytes(&left, i, 8, 0) == AT_DICT_OK);
    CHECK(is_sound_at_rest(&left));
}

typedef struct {
    const at_dict *dict;
    void (*call)(const at_dict *);
} Call;

static void make_call(void *call) { ((Call *)call)->call(((Call *)call)->dict); }

static void die_at_every_instruction(at_dict start, void (*call)(const at_dict *)) {
    const at_dict *dict = &start;
    size_t bytes = used_bytes(), deaths = 0;
    void *scratch = private_memory(block_bytes(CAPACITY)), *last = private_memory(bytes);
    Seen old[KEYS], new[KEYS];
    at_dict trial = copy_of(scratch, dict->head);
    look(&trial, old);
    trial = copy_of(scratch, dict->head);
    call(&trial);
    look(&trial, new);
    pid_t child = start_stepping(make_call, &(Call){dict, call});
    while (child && step(child))
        if (memcmp(last, dict->head, bytes) != 0) {
            memcpy(last, dict->head, bytes);
            survive(dict, scratch, old, new);
            deaths++;
        }
    CHECK(!child || deaths > 10);
    free(scratch);
    free(last);
}

/* A full dict, in which every fourth entry has the given expiry. */
static at_dict full_dict(bool evicts, uint64_t expiry) {
    at_dict dict = dict_in(shared_memory(block_bytes(CAPACITY)), CAPACITY, CAPACITY, false);
    for (uint32_t i = 0; at_dict_zone_free(&dict, 1) >= 4; i++)
        CHECK(put_bytes(&dict, i, 20, i % 4 ? 0 : expiry) == AT_DICT_OK);
    at_dict_set_bounds(dict.head, 0, evicts);
    return dict;
}

static at_dict dict_with_holes(void) {
    at_dict dict = full_dict(false, 0);
    for (uint32_t i = 0; i < KEYS; i += 2)
        remove_key(&dict, i);
    CHECK(put_bytes(&dict, VICTIM, 200, 0) == AT_DICT_OK);
    return dict;
}

static void insert(const at_dict *dict) { CHECK(put_bytes(dict, NEWCOMER, 150, 0) == AT_DICT_OK); }
static void replace(const at_dict *dict) { CHECK(put_bytes(dict, VICTIM, 19, 0) == AT_DICT_OK); }
static void remove_victim(const at_dict *dict) { remove_key(dict, VICTIM); }

/* Leaves what a writer would that died in the step of linking a new entry. */
static at_dict dict_after_a_death(void) {
    at_dict dict = dict_with_holes();
    at_dict_lane *lane = &dict.lanes[0];
    at_dict_lane before = *lane;
    insert(&dict);
    for (int i = 0; i < AT_DICT_TALLIES; i++)
        lane->tally[i] = before.tally[i];
    lane->incoming = lane->step.link.target;
    uint32_t bucket = lane->step.link.chain / AT_DICT_CHAINS;
    lane->begun = bucket << AT_DICT_STEP_KIND_BITS | AT_DICT_RELINK;
    lane->lock.owner = at_dict_bucket_at(&dict, bucket)->lock.owner = AT_TOKEN_DEAD;
    return dict;
}

/* A full dict that has been given this much more room, and has split no bucket for it yet. */
static at_dict dict_about_to_split(uint32_t units) {
    at_dict dict = full_dict(false, 0);
    at_dict_set_bounds(dict.head, 4 * CAPACITY, false);
    CHECK(at_dict_note_growth(dict.head, 0, 0, units) && renew(&dict));
    return dict;
}

static void split(const at_dict *dict) { CHECK(split_all(dict) && dict->head->splits); }

static at_dict emptied_dict(void) {
    at_dict dict = dict_about_to_split(64);
    split(&dict);
    CHECK(at_dict_clear(&(at_dict_writer){.dict = &dict}, &(at_dict_spot){0}, 99) == AT_DICT_OK);
    return dict;
}

static void shrink(const at_dict *dict) {
    CHECK(at_dict_shrink(&(at_dict_writer){.dict = dict}) == AT_DICT_OK && renew(dict));
}

TEST(dict_survives_a_death_at_every_instruction_of_growing_and_shrinking) {
    if (UNDER_THREAD_SANITIZER)
        return;
    die_at_every_instruction(dict_about_to_split(32), split);
    die_at_every_instruction(dict_about_to_split(32), insert); /* This uses an extent. */
    die_at_every_instruction(emptied_dict(), shrink);
}

TEST(dict_survives_a_death_at_every_instruction) {
    /* ThreadSanitizer has nothing to see here, and makes each call many times as many steps. */
    if (UNDER_THREAD_SANITIZER)
        return;
    die_at_every_instruction(dict_with_holes(), insert);
    die_at_every_instruction(dict_with_holes(), replace);
    die_at_every_instruction(dict_with_holes(), remove_victim);
    die_at_every_instruction(full_dict(false, 0), replace); /* This uses the reserve. */
    die_at_every_instruction(full_dict(false, 1), insert);  /* This drops expired entries. */
    die_at_every_instruction(full_dict(true, 0), insert);   /* This evicts. */
    die_at_every_instruction(dict_after_a_death(), replace);
}

static at_dict_key victim_key;

static void read_victim(const at_dict *dict) {
    at_dict_value value;
    char buffer[LARGEST];
    CHECK(at_dict_read(dict, &victim_key, &value, buffer, LARGEST, true) == AT_DICT_OK);
    CHECK(is_whole(&value));
}

TEST(dict_reader_notices_that_its_room_was_reused) {
    at_dict dict = dict_in(shared_memory(block_bytes(CAPACITY)), CAPACITY, CAPACITY, false);
    make_key(&dict, &victim_key, VICTIM);
    for (int steps = 1; !UNDER_THREAD_SANITIZER; steps += 1 + steps / 16) {
        CHECK(put_bytes(&dict, VICTIM, 100, 0) == AT_DICT_OK);
        pid_t child = start_stepping(make_call, &(Call){&dict, read_victim});
        for (int i = 0; i < steps; i++)
            if (!child || !step(child))
                return;
        /* An emptied zone fills from its start, so each value lands where the last one was. */
        remove_key(&dict, VICTIM);
        CHECK(put_bytes(&dict, VICTIM, 101, 0) == AT_DICT_OK);
        finish_stepping(child);
        remove_key(&dict, VICTIM);
    }
}

static void read_or_ask_for_a_view(const at_dict *dict) {
    at_dict_value value;
    at_dict_status status = at_dict_read(dict, &victim_key, &value, NULL, 0, true);
    CHECK(status == AT_DICT_OK || (status != AT_DICT_UNMET && at_dict_is_stale(dict)));
}

/* The other keys leave, and their room is used again, while the reader may stand on one of them. */
TEST(dict_reader_finds_its_key_whenever_its_bucket_splits) {
    void *start = private_memory(used_bytes());
    at_dict dict = dict_about_to_split(200);
    memcpy(start, dict.head, used_bytes());
    for (uint32_t number = 0; number < 6 && !UNDER_THREAD_SANITIZER; number++)
        for (int steps = 1, is_over = false; !is_over; steps += 1 + steps / 32) {
            memcpy(dict.head, start, used_bytes());
            make_key(&dict, &victim_key, number);
            pid_t child = start_stepping(make_call, &(Call){&dict, read_or_ask_for_a_view});
            for (int i = 0; i < steps && !is_over; i++)
                is_over = !child || !step(child);
            if (is_over)
                break;
            split(&dict);
            for (uint32_t i = 0; i < KEYS; i++)
                if (i != number)
                    remove_key(&dict, i);
            CHECK(put_bytes(&dict, NEWCOMER, LARGEST, 0) == AT_DICT_OK);
            finish_stepping(child);
        }
    free(start);
}
