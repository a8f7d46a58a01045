/* The header of a segment: written once before anyone can see it, and distrusted when read. */
#include <string.h>

#include "header.h"

static const char MAGIC[8] = "atomics";

/* FNV-1a: it has to catch stray writes, not forgery. */
static uint64_t mix(uint64_t hash, const void *data, size_t bytes) {
    for (const unsigned char *byte = data; bytes--; byte++)
        hash = (hash ^ *byte) * UINT64_C(0x100000001b3);
    return hash;
}

static uint64_t checksum(const at_header *header, const char *description) {
    uint64_t hash = mix(UINT64_C(0xcbf29ce484222325), header, offsetof(at_header, checksum));
    return mix(hash, description, header->description_bytes);
}

size_t at_header_bytes(size_t description_bytes) {
    return (sizeof(at_header) + description_bytes + AT_LINE - 1) / AT_LINE * AT_LINE;
}

void at_header_write(void *segment, uint32_t version, const char *description,
                     size_t description_bytes, size_t payload_bytes) {
    at_header header = {
        .version = version,
        .description_bytes = (uint32_t)description_bytes,
        .payload_bytes = payload_bytes,
    };
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    header.checksum = checksum(&header, description);
    memcpy(segment, &header, sizeof header);
    memcpy((char *)segment + sizeof header, description, description_bytes);
}

at_status at_header_read(const void *segment, size_t segment_bytes, at_header_view *view) {
    at_header header; /* a private copy cannot change between its check and its use */
    if (segment_bytes < sizeof header)
        return AT_CORRUPT;
    memcpy(&header, segment, sizeof header);
    if (memcmp(header.magic, MAGIC, sizeof MAGIC) != 0)
        return AT_CORRUPT;
    *view = (at_header_view){
        .version = header.version,
        .description_offset = sizeof header,
        .description_bytes = header.description_bytes,
        .payload_offset = at_header_bytes(header.description_bytes),
        .payload_bytes = header.payload_bytes,
    };
    if (view->payload_offset > segment_bytes ||
        view->payload_bytes > segment_bytes - view->payload_offset)
        return AT_CORRUPT;
    bool intact = header.checksum == checksum(&header, (const char *)segment + sizeof header);
    return intact ? AT_OK : AT_MISMATCH;
}
