/* The dict, as Python calls it through cffi. */
#pragma once

#include "api.h"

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
} at_dict_status;

typedef struct {
    size_t seed_bytes;
    uint64_t min_capacity, max_capacity;
} at_dict_layout_facts;
extern const at_dict_layout_facts at_dict_layout;

/* The size of the payload, for a capacity within the bounds above. */
uint64_t at_dict_bytes(uint64_t capacity);
