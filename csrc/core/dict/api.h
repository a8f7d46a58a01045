/* The dict, as Python calls it through cffi. */
#pragma once

#include "../base/api.h"

typedef enum {
    AT_DICT_OK,
    AT_DICT_UNMET, /* The key is missing, or a condition or limit does not hold. */
    AT_DICT_BUSY,
    AT_DICT_FULL,
    AT_DICT_TOO_LARGE, /* It would not fit in an empty dict. */
    AT_DICT_NOT_NUMBER,
    AT_DICT_OVERFLOW,
    AT_DICT_CORRUPT,
    AT_DICT_NO_TOKEN,
    AT_DICT_STALE, /* The caller needs a new view. */
    AT_DICT_GROW,
} at_dict_status;

typedef enum {
    AT_KEY_OK,
    AT_KEY_BUSY, /* Another process has it. */
    AT_KEY_HELD_BY_PROCESS,
    AT_KEY_HELD_BY_CALLER,
    AT_KEY_HELD_BY_THREAD, /* Another task of the caller's thread has it. */
    AT_KEY_STALE,
    AT_KEY_NO_ROOM,
} at_key_status;

typedef struct {
    size_t seed_bytes, folders, unit_bytes;
    uint64_t min_capacity, max_capacity;
} at_dict_layout_facts;
extern const at_dict_layout_facts at_dict_layout;

/* A `home_bytes` is the room for entries in the payload, and lies within the bounds above. These
 * give the payload's size, and where its locks by key begin, which is where version 1 ends. */
uint64_t at_dict_bytes(uint64_t home_bytes);
uint64_t at_dict_locks_offset(uint64_t home_bytes);
/* The size of each table of locks by key. Table 0 is in the payload. */
uint64_t at_key_table_bytes(uint32_t number);

/* The file of an extent, of which only these ranges are in use. The last range ends last. */
typedef struct {
    uint64_t file_bytes, start[4], end[4];
} at_dict_extent_plan;
/* False if a dict that has grown by so many units has no such extent. The first is number 1. */
bool at_dict_plan_extent(uint64_t home_bytes, uint32_t grown_units, uint32_t number,
                         at_dict_extent_plan *plan);

typedef struct {
    uint32_t generation, grown_units, key_tables;
    uint64_t capacity_bytes; /* This is 0 without a bound. */
    bool evicts;
} at_dict_facts;
at_dict_facts at_dict_read_facts(void *payload);

/* A capacity of 0 and a negative `evicts` change nothing. */
void at_dict_set_bounds(void *payload, uint64_t capacity_bytes, int evicts);
/* Call these once the room has been allocated. They fail if another process has come first. */
bool at_dict_note_growth(void *payload, uint32_t generation, uint32_t from, uint32_t to);
bool at_dict_note_key_table(void *payload, uint32_t number);
