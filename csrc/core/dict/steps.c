#include "steps.h"

/* A writer gives a starving reader this long, and a microsecond more for each KiB of its value. */
#define READER_PAUSE_NS UINT64_C(20000)
#define LONGEST_READER_PAUSE_NS UINT64_C(500000000)

static uint64_t begun_word(uint32_t kind, uint32_t place) {
    return (uint64_t)place << AT_DICT_STEP_KIND_BITS | kind;
}

static uint32_t kind_of(uint64_t begun) { return begun % (1 << AT_DICT_STEP_KIND_BITS); }

static_assert(!offsetof(at_dict_bucket, lock) && !offsetof(at_dict_zone, lock), "locks come first");

/* The lock that a step was begun under, which is also its bucket or zone; or NULL. */
static at_lock *lock_of(const at_dict *dict, uint64_t begun) {
    uint64_t place = begun >> AT_DICT_STEP_KIND_BITS;
    if (kind_of(begun) == AT_DICT_RELINK)
        return (at_lock *)at_dict_bucket_at(dict, place);
    return kind_of(begun) && place < dict->zone_count ? &dict->zones[place].shared->lock : NULL;
}

/* This pairs with the release that ends a step. */
static uint64_t begun_in(at_dict_lane *lane) {
    return atomic_load_explicit(&lane->begun, memory_order_acquire);
}

AT_DICT_INLINE void set_units(const at_dict *dict, uint32_t unit, uint32_t units, bool used) {
    for (at_dict_page *page = at_dict_page_of(dict, unit); units; page++) {
        uint32_t offset = unit % AT_DICT_PAGE_UNITS;
        uint32_t count = (uint32_t)at_min(units, AT_DICT_PAGE_UNITS - offset);
        uint64_t bits = UINT64_MAX >> (AT_DICT_PAGE_UNITS - count) << offset;
        page->used = used ? page->used | bits : page->used & ~bits;
        unit += count;
        units -= count;
    }
}

AT_DICT_INLINE void store_link(const at_dict *dict, at_dict_lane *lane, at_dict_bucket *bucket,
                               const at_dict_step *step) {
    at_dict_store_link(dict, bucket, step->link.chain, step->link.previous, step->link.target);
    if (step->outgoing)
        at_dict_change_version(bucket);
    for (int i = 0; i < AT_DICT_TALLIES; i++)
        if (RELAXED_LOAD(&lane->tally[i]) != step->tally[i])
            atomic_store_explicit(&lane->tally[i], step->tally[i], memory_order_release);
}

AT_DICT_INLINE void finish_step(const at_dict *dict, at_dict_lane *lane, uint64_t begun,
                                at_lock *lock, const at_dict_step *step) {
    if (kind_of(begun) == AT_DICT_RELINK)
        store_link(dict, lane, (at_dict_bucket *)lock, step);
    else {
        RELAXED_STORE(at_dict_usage_of(dict, step->room.unit), 0);
        set_units(dict, step->room.unit, step->room.units, kind_of(begun) == AT_DICT_TAKE);
        RELAXED_STORE(&((at_dict_zone *)lock)->used, step->room.zone_used);
    }
    RELAXED_STORE(&lane->incoming, step->incoming);
    RELAXED_STORE(&lane->outgoing, step->outgoing);
    atomic_store_explicit(&lane->begun, 0, memory_order_release);
}

/* A death is like a signal: what came before it in the program has been stored by the time anyone
 * sees it. So only the compiler has to be kept from moving stores across the start of a step. */
AT_DICT_INLINE void make_step(const at_dict *dict, at_dict_lane *lane, uint64_t begun,
                              at_lock *lock, const at_dict_step *step) {
    memcpy(&lane->step, step,
           kind_of(begun) == AT_DICT_RELINK ? sizeof *step : offsetof(at_dict_step, tally));
    atomic_signal_fence(memory_order_seq_cst);
    RELAXED_STORE(&lane->begun, begun);
    atomic_signal_fence(memory_order_seq_cst);
    finish_step(dict, lane, begun, lock, step);
}

static bool is_sound(const at_dict *dict, uint64_t begun, const at_dict_step *step) {
    if (kind_of(begun) == AT_DICT_RELINK)
        return step->link.chain / AT_DICT_CHAINS == begun >> AT_DICT_STEP_KIND_BITS &&
               step->link.previous < dict->end_unit;
    const at_dict_zone_span *zone = &dict->zones[begun >> AT_DICT_STEP_KIND_BITS];
    return step->room.unit >= zone->start && step->room.unit < zone->end &&
           step->room.units <= zone->end - step->room.unit;
}

/* We hold the lock, so a step that was begun under it is that of a dead writer. */
static void repeat_step_under(const at_dict *dict, at_lock *lock) {
    for (at_dict_lane *lane = dict->lanes; lane < dict->lanes + AT_DICT_LANES; lane++) {
        uint64_t begun = begun_in(lane);
        if (lock_of(dict, begun) != lock)
            continue;
        at_dict_step step = lane->step;
        atomic_signal_fence(memory_order_seq_cst); /* What is checked must be what is used. */
        if (is_sound(dict, begun, &step))
            finish_step(dict, lane, begun, lock, &step);
    }
}

at_dict_status at_dict_take_over(at_dict_writer *writer, at_lock *lock) {
    at_status status = at_lock_seize(lock);
    if (status == AT_NO_TOKEN)
        return AT_DICT_NO_TOKEN;
    if (status == AT_BUSY) {
        writer->blocker = lock;
        return RELAXED_LOAD(&lock->owner) == AT_LOCK_NOBODY ? AT_DICT_CORRUPT : AT_DICT_BUSY;
    }
    if (at_dict_is_stale(writer->dict)) { /* A dead writer's step may reach beyond the view. */
        at_lock_hand_to(lock, status == AT_LOST ? AT_TOKEN_DEAD : 0);
        return AT_DICT_STALE;
    }
    if (status == AT_LOST)
        repeat_step_under(writer->dict, lock);
    return AT_DICT_OK;
}

void at_dict_take_run(at_dict_writer *writer, uint32_t zone, uint32_t unit, uint32_t units) {
    const at_dict *dict = writer->dict;
    at_dict_zone *shared = dict->zones[zone].shared;
    /* A reader that sees anything that is written here from now on also sees the version that
     * changed before this room was freed. This pairs with at_dict_is_unchanged. */
    atomic_thread_fence(memory_order_release);
    RELAXED_STORE(&at_dict_words(dict, unit)[AT_DICT_PIECE],
                  (uint64_t)units << 32 | RELAXED_LOAD(&writer->lane->incoming));
    at_dict_step step = {.incoming = unit,
                         .outgoing = RELAXED_LOAD(&writer->lane->outgoing),
                         .room = {unit, units, RELAXED_LOAD(&shared->used) + units}};
    make_step(dict, writer->lane, begun_word(AT_DICT_TAKE, zone), &shared->lock, &step);
}

/* Frees the first piece of one of the lane's lists. */
static at_dict_status free_piece(at_dict_writer *writer, at_dict_lane *lane, bool incoming) {
    const at_dict *dict = writer->dict;
    at_dict_step step = {.incoming = RELAXED_LOAD(&lane->incoming),
                         .outgoing = RELAXED_LOAD(&lane->outgoing)};
    at_dict_cursor cursor;
    uint32_t unit = incoming ? step.incoming : step.outgoing;
    uint32_t units = at_dict_enter(dict, &cursor, unit);
    uint32_t index = units ? at_dict_zone_of(dict, unit) : 0;
    if (!units || unit + units > dict->zones[index].end)
        return AT_DICT_CORRUPT;
    at_dict_zone *zone = dict->zones[index].shared;
    AT_DICT_TRY(at_dict_lock(writer, &zone->lock));
    uint32_t used = RELAXED_LOAD(&zone->used);
    bool sound =
        units <= used && at_dict_page_of(dict, unit)->used >> unit % AT_DICT_PAGE_UNITS & 1;
    if (sound) {
        if (used == units) { /* An emptied zone is as new. */
            zone->cursor = 0;
            RELAXED_STORE(&zone->earliest, 0);
        } else if (at_dict_zone_free(dict, index) < units) /* This will be its longest run. */
            zone->cursor = unit;
        *(incoming ? &step.incoming : &step.outgoing) = cursor.next_piece;
        step.room.unit = unit;
        step.room.units = units;
        step.room.zone_used = used - units;
        make_step(dict, lane, begun_word(AT_DICT_FREE, index), &zone->lock, &step);
    }
    at_lock_release(&zone->lock);
    return sound ? AT_DICT_OK : AT_DICT_CORRUPT;
}

static inline at_dict_status free_list(at_dict_writer *writer, at_dict_lane *lane, bool incoming) {
    while (RELAXED_LOAD(incoming ? &lane->incoming : &lane->outgoing))
        AT_DICT_TRY(free_piece(writer, lane, incoming));
    return AT_DICT_OK;
}

at_dict_status at_dict_free_incoming(at_dict_writer *writer) {
    return free_list(writer, writer->lane, true);
}

at_dict_status at_dict_free_outgoing(at_dict_writer *writer) {
    return free_list(writer, writer->lane, false);
}

static bool is_tidy(at_dict_lane *lane) {
    return !begun_in(lane) && !RELAXED_LOAD(&lane->incoming) && !RELAXED_LOAD(&lane->outgoing);
}

/* Completes what the earlier holders of a lane left undone. */
static at_dict_status tidy(at_dict_writer *writer, at_dict_lane *lane) {
    uint64_t begun = begun_in(lane);
    if (begun) {
        at_lock *lock = lock_of(writer->dict, begun);
        if (!lock)
            return AT_DICT_CORRUPT;
        AT_DICT_TRY(at_dict_take_over(writer, lock));
        at_lock_release(lock);
        if (begun_in(lane))
            return AT_DICT_CORRUPT;
    }
    AT_DICT_TRY(free_list(writer, lane, false));
    return free_list(writer, lane, true);
}

at_dict_status at_dict_take_lane(at_dict_writer *writer, at_dict_lane *lane) {
    AT_DICT_TRY(at_dict_lock_with(writer, &lane->lock, NULL));
    at_dict_status status = is_tidy(lane) ? AT_DICT_OK : tidy(writer, lane);
    if (status != AT_DICT_OK)
        at_lock_release(&lane->lock);
    return status;
}

/* A writer keeps to the lane that it last had, so busy writers soon have one each. */
at_dict_status at_dict_enter_lane(at_dict_writer *writer) {
    at_dict_status status = AT_DICT_BUSY;
    for (int i = 0; status == AT_DICT_BUSY && i < AT_DICT_LANES; i++) {
        writer->hints.lane = (writer->hints.lane + (i > 0)) % AT_DICT_LANES;
        writer->lane = &writer->dict->lanes[writer->hints.lane];
        status = at_dict_take_lane(writer, writer->lane);
    }
    return status;
}

void at_dict_leave_lane(at_dict_writer *writer) {
    at_lock *blocker = writer->blocker;
    at_dict_free_outgoing(writer);
    at_dict_free_incoming(writer);
    at_lock_release(&writer->lane->lock);
    writer->blocker = blocker;
}

at_dict_status at_dict_tidy_lanes(at_dict_writer *writer) {
    at_dict_status outcome = AT_DICT_OK;
    for (int i = 0; i < AT_DICT_LANES; i++) {
        at_dict_lane *lane = &writer->dict->lanes[i];
        if (lane == writer->lane || is_tidy(lane))
            continue;
        at_dict_status status = at_dict_take_lane(writer, lane);
        if (status == AT_DICT_OK)
            at_lock_release(&lane->lock);
        else if ((outcome = status) != AT_DICT_BUSY)
            break;
    }
    return outcome;
}

/* The pause is bounded, so a reader that is stopped or dead costs one pause. */
static void let_reader_finish(const at_dict *dict, at_dict_bucket *bucket, uint64_t kib) {
    uint64_t bytes = at_min(kib * 1024, (uint64_t)dict->end_unit * AT_DICT_UNIT_BYTES);
    uint64_t until = at_os_now_ns() + at_min(READER_PAUSE_NS + bytes, LONGEST_READER_PAUSE_NS);
    while (RELAXED_LOAD(&bucket->starving_kib) && at_os_now_ns() < until)
        at_os_yield();
    RELAXED_STORE(&bucket->starving_kib, 0);
}

at_dict_status at_dict_relink(at_dict_writer *writer, const at_dict_walk *walk,
                              uint32_t incoming_units) {
    const at_dict *dict = writer->dict;
    at_dict_lane *lane = writer->lane;
    uint32_t outgoing_units = at_dict_units_of(dict, walk->unit);
    at_dict_step step = {
        .incoming = RELAXED_LOAD(&lane->incoming),
        .outgoing = walk->unit,
        .link = {walk->number * AT_DICT_CHAINS + walk->chain, walk->previous, walk->next}};
    if ((walk->unit && !outgoing_units) || step.incoming >= dict->end_unit)
        return AT_DICT_CORRUPT;
    if (incoming_units) {
        at_dict_word *link = &at_dict_words(dict, step.incoming)[AT_DICT_LINK];
        RELAXED_STORE(link, RELAXED_LOAD(link) >> 32 << 32 | walk->next);
        step.link.target = step.incoming;
        step.incoming = 0;
    }
    for (int i = 0; i < AT_DICT_TALLIES; i++)
        step.tally[i] = RELAXED_LOAD(&lane->tally[i]);
    step.tally[AT_DICT_ENTRIES_ADDED] += !outgoing_units;
    step.tally[AT_DICT_ENTRIES_REMOVED] += !incoming_units;
    if (incoming_units > outgoing_units)
        step.tally[AT_DICT_UNITS_ADDED] += incoming_units - outgoing_units;
    else
        step.tally[AT_DICT_UNITS_REMOVED] += outgoing_units - incoming_units;
    at_dict_bucket *bucket = walk->bucket;
    uint32_t starving_kib = RELAXED_LOAD(&bucket->starving_kib);
    if (starving_kib && walk->unit)
        let_reader_finish(dict, bucket, starving_kib);
    make_step(dict, lane, begun_word(AT_DICT_RELINK, walk->number), &bucket->lock, &step);
    return AT_DICT_OK;
}
