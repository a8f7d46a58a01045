/* What a Counter and an AbortFlag store. */
#pragma once

#include "../base/layout.h"
#include "api.h"

/* The lowest awaited value: at_encode_target + 1, or 0 for none. */
typedef _Atomic uint64_t at_target;

typedef struct {
    _Atomic int64_t value;
    at_target lowest_target;
    at_bell bell;
    uint32_t unused;
} at_counter;

/* Every addition reads the target, which is slow on the line that rivals are adding to. So a
 * counter that has the room keeps its target here instead. */
typedef struct {
    at_counter counter;
    char pad[AT_LINE - sizeof(at_counter)];
    at_target lowest_target;
} at_wide_counter;

#define AT_REASON_BYTES 500 /* makes a flag 512 bytes */
enum { AT_FLAG_CLEAR, AT_FLAG_WRITING, AT_FLAG_SET };
typedef struct {
    _Atomic uint32_t state;
    _Atomic uint32_t signal;
    _Atomic uint32_t reason_bytes;
    char reason[AT_REASON_BYTES];
} at_flag;

static_assert(sizeof(at_counter) == 24 && offsetof(at_counter, bell) == 16, "counter");
static_assert(sizeof(at_wide_counter) == AT_LINE + 8, "wide counter");
static_assert(sizeof(at_flag) == 512 && offsetof(at_flag, state) == 0, "flag");
