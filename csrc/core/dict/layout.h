/* The payload of a dict, which is its home, and the files of the extents that it grows by. Apart
 * from the seed, all zeroes is an empty dict.
 *
 *   home     | head | lanes | zones | buckets | pages | usages | arena | locks by key |
 *   extent   | zones | buckets | pages | usages | arena |
 *
 * Each extent is twice as large as the last. Only the last is incomplete: each of its parts is
 * allocated as far as the dict has grown. Units and buckets are numbered through all of them.
 *
 * The arena is counted in units of 32 bytes, and unit 0 means "none". An entry is a list of pieces,
 * each a run of units, so any free unit can serve any entry. Every piece starts with a piece word.
 * The other words of the pieces, in order, are the link, shape and expiry, the key and the value:
 *
 *   piece    | 63..32 units in this piece | 31..0 next piece |
 *   link     | 63..32 the key's hash | 31..0 next entry of the chain |
 *   shape    | 63..24 bytes of the value | 23..8 bytes of the key | 7..0 type of the value |
 *   expiry   | nanoseconds since 1970, or 0 for never |
 *
 * A number has a word of its own. Any other value follows the key without padding. */
#pragma once

#include "../segment/shared_folder.h"
#include "../sync/layout.h"
#include "api.h"

#define AT_DICT_UNIT_WORDS 4
#define AT_DICT_UNIT_BYTES 32
#define AT_DICT_PAGE_UNITS 64 /* A page is what one word of the bitmap covers. */
#define AT_DICT_LANES 64      /* This many writers can add or remove entries at once. */
#define AT_DICT_HOME_ZONES 64 /* It has fewer if it is small. */
#define AT_DICT_EXTENT_ZONES 4
#define AT_DICT_EXTENTS 24
#define AT_DICT_ZONES (AT_DICT_HOME_ZONES + AT_DICT_EXTENTS * AT_DICT_EXTENT_ZONES)
#define AT_DICT_CHAINS 9 /* This many fill a bucket's cache line. */
/* With the smallest entries, of two units, a full dict has less than one entry for each chain. */
#define AT_DICT_BUCKET_UNITS 16
#define AT_DICT_MIN_ZONE_PAGES 4
#define AT_DICT_MIN_CAPACITY 1024
#define AT_DICT_MAX_CAPACITY (UINT64_C(1) << 36) /* Unit numbers have 32 bits. */
#define AT_DICT_MAX_KEY_BYTES 4096               /* This does not count the key's first byte. */

typedef _Atomic uint64_t at_dict_word;
enum { AT_DICT_PIECE, AT_DICT_LINK, AT_DICT_SHAPE, AT_DICT_EXPIRY, AT_DICT_HEADER_WORDS };

typedef enum {
    AT_DICT_INT = 1,
    AT_DICT_FLOAT,
    AT_DICT_NONE,
    AT_DICT_FALSE,
    AT_DICT_TRUE,
    AT_DICT_BYTES,
    AT_DICT_STR,
    AT_DICT_PLAIN,  /* This is a pickle of built-in types. Only release 0.2 writes it. */
    AT_DICT_OBJECT, /* This is any other message of the codec. */
} at_dict_type;

typedef struct {
    uint64_t seed[2];
    /* | 63..32 generation | 31..0 units beyond the home |. Shrinking starts a generation, and each
     * generation has files of its own. */
    _Atomic uint64_t shape;
    _Atomic uint64_t splits;     /* See splits.c. */
    _Atomic uint64_t bounds;     /* | 63..1 capacity in bytes, or 0 | 0 it evicts | */
    _Atomic uint32_t key_tables; /* This does not count the one in the home. */
    uint32_t unused;
    at_folder_names folders;
    char pad[AT_LINE - 72];
    _Atomic uint64_t hand; /* How many units eviction has passed. */
    _Atomic uint64_t evictions;
    char pad_after[AT_LINE - 16];
} at_dict_head;

#define AT_DICT_SPLIT_IS_UNFINISHED 1

/* These only grow. Their sums over the lanes tell what the chains hold. */
enum {
    AT_DICT_ENTRIES_ADDED,
    AT_DICT_ENTRIES_REMOVED,
    AT_DICT_UNITS_ADDED,
    AT_DICT_UNITS_REMOVED,
    AT_DICT_TALLIES
};

/* What a step changes. These are results and not differences, so a step can be repeated. */
typedef struct {
    uint32_t incoming, outgoing;
    union {
        struct {
            uint32_t unit, units, zone_used;
        } room;
        struct {
            uint32_t chain, previous, target;
        } link;
    };
    uint32_t unused;
    uint64_t tally[AT_DICT_TALLIES]; /* Only a link step sets these. */
} at_dict_step;

enum { AT_DICT_TAKE = 1, AT_DICT_FREE, AT_DICT_RELINK };
#define AT_DICT_STEP_KIND_BITS 2

/* A lane has the record of one write in progress. */
typedef struct {
    at_lock lock;
    _Atomic uint64_t begun;    /* | 63..2 zone or bucket | 1..0 kind of `step` |, or 0 for none */
    _Atomic uint32_t incoming; /* These pieces have been taken, and are in no chain yet. */
    _Atomic uint32_t outgoing; /* These have left their chain, and are not free yet. */
    _Atomic uint64_t tally[AT_DICT_TALLIES];
    at_dict_step step;
    uint32_t zone; /* The search for room starts here. */
    uint32_t unused;
} at_dict_lane;

/* A zone is a part of the arena. Zone 0 is the reserve, which lies beyond the capacity and lets a
 * full dict replace a value. */
typedef struct {
    at_lock lock;
    _Atomic uint32_t used;
    uint32_t cursor;           /* The search for a run starts here, if this is inside the zone. */
    _Atomic uint64_t earliest; /* No page of the zone has an earlier one. */
    char pad[AT_LINE - 32];
} at_dict_zone;

typedef struct {
    at_lock lock;
    _Atomic uint64_t version;      /* It changes when an entry has left a chain. */
    _Atomic uint32_t starving_kib; /* A reader of a value this large keeps being overtaken. */
    _Atomic uint32_t chain[AT_DICT_CHAINS];
} at_dict_bucket;

/* The zone's lock guards changes to a page. */
typedef struct {
    uint64_t used;             /* It has a bit for each unit. */
    _Atomic uint64_t earliest; /* No entry that starts here expires sooner; 0 is never. */
} at_dict_page;

/* Each unit has a usage: 0, or where an entry starts, 1 more than the entry's recent uses. */
typedef _Atomic uint8_t at_dict_usage;
#define AT_DICT_UNUSED 1
#define AT_DICT_MOST_USED 4

static_assert(sizeof(at_dict_head) == 2 * AT_LINE && sizeof(at_dict_zone) == AT_LINE, "dict");
static_assert(sizeof(at_dict_lane) == AT_LINE && offsetof(at_dict_lane, step) == 64, "lane");
static_assert(sizeof(at_dict_bucket) == 64 && sizeof(at_dict_page) == 16, "bucket and page");
