/* A parcel is a message in sections, each of which starts at a multiple of 64 bytes:
 *
 *   parcel  | "PRCL" | number of sections, 4 bytes | an entry for each | sections ... |
 *   entry   | 63..1 the section's length | 0 it is a bytes object |
 *
 * _codec/parcel.py says what the sections hold. A pickle starts with 0x80, so one byte tells a
 * parcel from a bare pickle. The reader checks each number once, after it has copied it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define AT_PARCEL_MAGIC UINT32_C(0x4c435250)
#define AT_PARCEL_ALIGNMENT 64 /* enough for any dtype, and a cache line */
#define AT_PARCEL_ENTRY 8      /* the magic and the count take as much as one entry */

typedef struct {
    uint64_t offset, length;
    bool is_bytes;
} at_section;

static inline uint64_t at_parcel_align(uint64_t offset) {
    return (offset + AT_PARCEL_ALIGNMENT - 1) & ~(uint64_t)(AT_PARCEL_ALIGNMENT - 1);
}

static inline uint64_t at_parcel_table_bytes(uint64_t count) {
    return (count + 1) * AT_PARCEL_ENTRY;
}

/* The number of sections, or 0 if this is no parcel. */
static inline uint32_t at_parcel_count(const char *parcel, uint64_t size) {
    uint32_t start[2];
    if (size < sizeof start)
        return 0;
    memcpy(start, parcel, sizeof start);
    return start[0] == AT_PARCEL_MAGIC && at_parcel_table_bytes(start[1]) <= size ? start[1] : 0;
}

/* Fills in `count` sections. False unless they end just where the parcel does. */
static inline bool at_parcel_read(const char *parcel, uint64_t size, uint32_t count,
                                  at_section *sections) {
    uint64_t end = at_parcel_table_bytes(count), entry;
    for (uint32_t i = 0; i < count; i++) {
        memcpy(&entry, parcel + at_parcel_table_bytes(i), sizeof entry);
        sections[i] = (at_section){at_parcel_align(end), entry >> 1, entry & 1};
        if ((end = sections[i].offset + sections[i].length) > size)
            return false;
    }
    return end == size;
}
