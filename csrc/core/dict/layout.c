/* Where the parts of a dict lie, and the words of its head that change that. */
#include <string.h>

#include "dict.h"
#include "key_locks.h"

const at_dict_layout_facts at_dict_layout = {
    .seed_bytes = offsetof(at_dict_head, shape),
    .folders = offsetof(at_dict_head, folders),
    .unit_bytes = AT_DICT_UNIT_BYTES,
    .min_capacity = AT_DICT_MIN_CAPACITY,
    .max_capacity = AT_DICT_MAX_CAPACITY,
};

enum { ZONES, BUCKETS, PAGES, USAGES, ARENA, END };
#define HEAD_AND_LANES (sizeof(at_dict_head) + AT_DICT_LANES * sizeof(at_dict_lane))

/* The home, or an extent when it is complete. */
typedef struct {
    uint64_t first_unit, units, zone_units, first_bucket, buckets;
    uint64_t offsets[END + 1];
} Plan;

static uint64_t divide_up(uint64_t amount, uint64_t size) { return (amount + size - 1) / size; }

static void place_parts(Plan *plan, uint64_t offset) {
    uint64_t pages = divide_up(plan->units, AT_DICT_PAGE_UNITS);
    uint64_t sizes[END] = {
        [ZONES] = divide_up(plan->units, plan->zone_units) * sizeof(at_dict_zone),
        [BUCKETS] = plan->buckets * sizeof(at_dict_bucket),
        [PAGES] = pages * sizeof(at_dict_page),
        [USAGES] = pages * AT_DICT_PAGE_UNITS,
        [ARENA] = plan->units * AT_DICT_UNIT_BYTES,
    };
    plan->offsets[ZONES] = offset;
    for (int part = ZONES; part < END; part++)
        plan->offsets[part + 1] = plan->offsets[part] + divide_up(sizes[part], AT_LINE) * AT_LINE;
}

static Plan plan_home(uint64_t home_bytes) {
    uint64_t room = divide_up(home_bytes, AT_DICT_UNIT_BYTES);
    uint64_t pages = divide_up(room, AT_DICT_PAGE_UNITS * (AT_DICT_HOME_ZONES - 1));
    pages = pages < AT_DICT_MIN_ZONE_PAGES ? AT_DICT_MIN_ZONE_PAGES : pages;
    Plan plan = {.zone_units = pages * AT_DICT_PAGE_UNITS,
                 .buckets = divide_up(room, AT_DICT_BUCKET_UNITS)};
    plan.units = plan.zone_units + room;
    place_parts(&plan, HEAD_AND_LANES);
    return plan;
}

/* An extent's units are a power of two, and so are its rows of as many buckets as the home has. */
static Plan plan_extent(const Plan *home, uint32_t number) {
    uint64_t start = divide_up(home->units, AT_DICT_PAGE_UNITS) * AT_DICT_PAGE_UNITS;
    uint64_t units = UINT64_C(1) << at_bit_length(start - 1), buckets = home->buckets;
    while (4 * buckets * AT_DICT_BUCKET_UNITS < 3 * units)
        buckets *= 2;
    Plan plan = {.units = units << (number - 1),
                 .first_bucket = number == 1 ? home->buckets : buckets << (number - 1)};
    plan.first_unit = start + plan.units - units;
    plan.zone_units = plan.units / AT_DICT_EXTENT_ZONES;
    plan.buckets = (buckets << number) - plan.first_bucket;
    place_parts(&plan, 0);
    return plan;
}

/* How many of an extent's units and buckets a dict has, once it has grown by so much. */
static uint64_t units_in(const Plan *home, const Plan *extent, uint64_t grown_units) {
    uint64_t end = plan_extent(home, 1).first_unit + grown_units;
    if (end > UINT32_MAX || end <= extent->first_unit)
        return 0;
    return at_min(end - extent->first_unit, extent->units);
}

static uint64_t buckets_in(const Plan *extent, uint64_t units) {
    return extent->buckets * units / extent->units;
}

uint64_t at_dict_locks_offset(uint64_t home_bytes) { return plan_home(home_bytes).offsets[END]; }

uint64_t at_dict_bytes(uint64_t home_bytes) {
    return at_dict_locks_offset(home_bytes) + sizeof(at_key_bells) + at_key_table_bytes(0);
}

bool at_dict_plan_extent(uint64_t home_bytes, uint32_t grown_units, uint32_t number,
                         at_dict_extent_plan *out) {
    if (number < 1 || number > AT_DICT_EXTENTS)
        return false;
    Plan home = plan_home(home_bytes), plan = plan_extent(&home, number);
    uint64_t units = units_in(&home, &plan, grown_units), *at = plan.offsets;
    uint64_t pages = divide_up(units, AT_DICT_PAGE_UNITS);
    *out = (at_dict_extent_plan){
        .file_bytes = at[END],
        .start = {at[ZONES], at[PAGES], at[USAGES], at[ARENA]},
        .end = {at[BUCKETS] + buckets_in(&plan, units) * sizeof(at_dict_bucket),
                at[PAGES] + pages * sizeof(at_dict_page), at[USAGES] + pages * AT_DICT_PAGE_UNITS,
                at[ARENA] + units * AT_DICT_UNIT_BYTES}};
    return units;
}

static void add_to_view(at_dict *dict, const Plan *plan, char *memory, uint64_t units) {
    at_dict_extent extent = {.pages = (void *)(memory + plan->offsets[PAGES]),
                             .usages = (void *)(memory + plan->offsets[USAGES]),
                             .start = (uint32_t)plan->first_unit,
                             .end = (uint32_t)(plan->first_unit + units),
                             .first_zone = dict->zone_count,
                             .zone_units = (uint32_t)plan->zone_units};
    uintptr_t arena = (uintptr_t)memory + plan->offsets[ARENA];
    uintptr_t buckets = (uintptr_t)memory + plan->offsets[BUCKETS];
    /* A later extent takes the place of this one for the longer numbers. */
    int length = extent.start ? at_bit_length(extent.start + dict->skew) : 0;
    for (; length < AT_DICT_LENGTHS; length++) {
        dict->extents[length] = extent;
        dict->arenas[length] = arena - plan->first_unit * AT_DICT_UNIT_BYTES;
    }
    length = at_bit_length(plan->first_bucket / dict->home_buckets);
    for (; length < AT_DICT_LENGTHS; length++)
        dict->buckets[length] = buckets - plan->first_bucket * sizeof(at_dict_bucket);
    at_dict_zone *zone = (void *)(memory + plan->offsets[ZONES]);
    for (uint64_t start = extent.start; start < extent.end; start += extent.zone_units)
        dict->zones[dict->zone_count++] = (at_dict_zone_span){
            zone++, (uint32_t)(start + !start), /* Unit 0 is never handed out. */
            (uint32_t)at_min(start + extent.zone_units, extent.end)};
    dict->end_unit = extent.end;
    dict->end_bucket = (uint32_t)(plan->first_bucket + buckets_in(plan, units));
}

void at_dict_attach(at_dict *dict, void *payload, uint64_t home_bytes, uint64_t shape,
                    void *const *extents) {
    Plan home = plan_home(home_bytes), first = plan_extent(&home, 1);
    *dict = (at_dict){.head = payload,
                      .lanes = (void *)((at_dict_head *)payload + 1),
                      .shape = shape,
                      .skew = first.units - first.first_unit,
                      .home_bytes = home_bytes,
                      .home_buckets = (uint32_t)home.buckets,
                      .reserve_units = (uint32_t)home.zone_units - 1,
                      .room_units = (uint32_t)(home.units - home.zone_units)};
    dict->most_room_units = dict->room_units + (uint32_t)(UINT32_MAX - first.first_unit);
    memcpy(dict->seed, dict->head->seed, sizeof dict->seed);
    add_to_view(dict, &home, payload, home.units);
    for (uint32_t number = 1; number <= AT_DICT_EXTENTS; number++) {
        Plan plan = plan_extent(&home, number);
        uint64_t units = units_in(&home, &plan, (uint32_t)shape);
        if (!units)
            break;
        add_to_view(dict, &plan, extents[number - 1], units);
        dict->room_units += (uint32_t)units;
    }
}

uint64_t at_dict_zones_for(const at_dict *dict, uint64_t room_units) {
    Plan home = plan_home(dict->home_bytes);
    uint64_t left = room_units + home.zone_units, zones = 0;
    Plan plan = home;
    for (uint32_t number = 1; left; plan = plan_extent(&home, number++)) {
        uint64_t units = at_min(left, plan.units);
        zones += divide_up(units, plan.zone_units);
        left -= units;
    }
    return zones;
}

at_dict_facts at_dict_read_facts(void *payload) {
    at_dict_head *head = payload;
    uint64_t shape = atomic_load(&head->shape), bounds = atomic_load(&head->bounds);
    return (at_dict_facts){.generation = (uint32_t)(shape >> 32),
                           .grown_units = (uint32_t)shape,
                           .key_tables = atomic_load(&head->key_tables),
                           .capacity_bytes = bounds >> 1,
                           .evicts = bounds & 1};
}

void at_dict_set_bounds(void *payload, uint64_t capacity_bytes, int evicts) {
    _Atomic uint64_t *bounds = &((at_dict_head *)payload)->bounds;
    uint64_t old = atomic_load(bounds), new;
    do
        new = (capacity_bytes ? capacity_bytes : old >> 1) << 1 | (evicts < 0 ? old & 1 : !!evicts);
    while (!atomic_compare_exchange_weak(bounds, &old, new));
}

bool at_dict_note_growth(void *payload, uint32_t generation, uint32_t from, uint32_t to) {
    uint64_t high = (uint64_t)generation << 32, old = high | from;
    return atomic_compare_exchange_strong(&((at_dict_head *)payload)->shape, &old, high | to);
}

bool at_dict_note_key_table(void *payload, uint32_t number) {
    uint32_t old = number - 1;
    return atomic_compare_exchange_strong(&((at_dict_head *)payload)->key_tables, &old, number);
}
