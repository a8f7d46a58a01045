/* The start of every segment.
 *
 *   | at_header | description (JSON) | pad to 128 | payload: one object | */
#pragma once

#include "../base/layout.h"
#include "api.h"

typedef struct {
    char magic[8];
    uint32_t version; /* of this kind's layout */
    uint32_t description_bytes;
    uint64_t payload_bytes;
    uint64_t checksum; /* of the fields above and the description */
} at_header;

static_assert(sizeof(at_header) == 32 && offsetof(at_header, version) == 8, "header");
