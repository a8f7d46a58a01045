#include "fuzz.h"

static void fuzz_header(Script *script) {
    char description[256] = {0};
    size_t described = draw(script, 1), payload = draw(script, 1);
    size_t whole = at_header_bytes(described) + payload;
    char *original = calloc(1, whole);
    /* The checksum is right, whatever size the header states. */
    at_header_write(original, 1, description, described,
                    draw_below(script, 2) ? payload : draw(script, 8));
    size_t bytes = whole - draw_below(script, whole);
    while (has_more(script))
        scribble_in(script, original, at_header_bytes(described));
    char *segment = memcpy(malloc(bytes), original, bytes);
    at_header_view view;
    if (at_header_read(segment, bytes, &view) != AT_CORRUPT) {
        REQUIRE(view.description_offset + view.description_bytes <= view.payload_offset);
        REQUIRE(view.payload_offset <= bytes && view.payload_bytes <= bytes - view.payload_offset);
    }
    free(segment);
    free(original);
}

FUZZ(fuzz_header)
