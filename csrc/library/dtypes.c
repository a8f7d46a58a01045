#include "dtypes.h"

#include <stdlib.h>
#include <string.h>

const at_dtype at_dtypes[] = {
    {"\"int8\"", 1},      {"\"int16\"", 2},       {"\"int32\"", 4},   {"\"int64\"", 8},
    {"\"uint8\"", 1},     {"\"uint16\"", 2},      {"\"uint32\"", 4},  {"\"uint64\"", 8},
    {"\"float32\"", 4},   {"\"float64\"", 8},     {"\"float16\"", 2}, {"\"bool\"", 1},
    {"\"complex64\"", 8}, {"\"complex128\"", 16},
};

const at_dtype *at_dtype_named(at_json name) {
    size_t bytes = (size_t)at_json_bytes(name);
    for (size_t i = 0; name.start && i < sizeof at_dtypes / sizeof *at_dtypes; i++) {
        const char *spelling = at_dtypes[i].spelling;
        if (strlen(spelling) == bytes + 2 && memcmp(spelling + 1, name.start, bytes) == 0)
            return &at_dtypes[i];
    }
    return NULL;
}

bool at_dtype_tell(at_json spelling, char **text) {
    at_json told = at_json_text(spelling).start ? at_json_text(spelling) : spelling;
    size_t bytes = (size_t)at_json_bytes(told);
    char *room = realloc(*text, bytes + 1);
    if (!room)
        return false;
    *text = memcpy(room, told.start, bytes);
    room[bytes] = '\0';
    return true;
}

bool at_dtype_agrees(at_json spelling, const at_array *array, uint64_t bytes) {
    const at_dtype *dtype = at_dtype_named(at_json_text(spelling));
    if (dtype)
        return at_array_data_bytes(array, dtype->itemsize) == (int64_t)bytes;
    int64_t items = at_array_data_bytes(array, 1);
    return items > 0 ? bytes % (uint64_t)items == 0 : items == 0 && bytes == 0;
}
