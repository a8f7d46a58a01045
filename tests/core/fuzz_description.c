/* The description in a header whose checksum is right, as the C library reads it. */
#include "../../csrc/library/array.h"
#include "fuzz.h"

/* Random bytes seldom get past the first bracket, so the text is made of pieces of real ones. */
static const char *const PIECES[] = {
    "[7, \"SharedArray\", {",
    "\"dtype\": ",
    "\"shape\": ",
    "\"transient_name\": ",
    "\"uint16\"",
    "\">u2\"",
    "[",
    "]",
    "{",
    "}",
    "}]",
    ", ",
    ":",
    "\"",
    "\\",
    "0",
    "4",
    "99999999999",
    " ",
    "1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, ",
    "\"dtype\": \"uint16\", \"shape\": [",
};

static size_t compose(Script *script, char *text, size_t capacity) {
    size_t bytes = 0;
    while (has_more(script) && bytes + 64 < capacity) {
        size_t choice = draw(script, 1) % 32;
        if (choice < sizeof PIECES / sizeof *PIECES)
            bytes += strlen(strcpy(text + bytes, PIECES[choice]));
        else
            text[bytes++] = (char)draw(script, 1);
    }
    return bytes;
}

static void fuzz_description(Script *script) {
    char text[4096];
    size_t payload = draw(script, 1), bytes = compose(script, text, sizeof text);

    /* In a block of its exact size, a read past either end of the text is caught. */
    char *alone = memcpy(malloc(bytes + !bytes), text, bytes);
    at_json member = at_json_member(at_json_item((at_json){alone, alone + bytes}, 2), "dtype");
    REQUIRE(!member.start || (member.start > alone && member.end < alone + bytes));
    free(alone);

    atomics_array array = {.object.bytes = at_header_bytes(bytes) + payload};
    array.object.start = calloc(1, array.object.bytes);
    at_header_write(array.object.start, 1, text, bytes, payload);
    if (at_object_read(&array.object, "SharedArray") == ATOMICS_OK &&
        at_array_configure(&array) == ATOMICS_OK) {
        int64_t items = at_array_data_bytes(&array.layout, 1);
        REQUIRE(items >= 0 && (!payload || items <= (int64_t)payload));
    }
    free(array.dtype);
    free(array.object.start);
}

FUZZ(fuzz_description)
