#include "json.h"

#include <limits.h>
#include <string.h>

static const at_json MISSING = {NULL, NULL};

static at_json inside(at_json value, char opening, char closing) {
    if (!value.start || value.end - value.start < 2 || *value.start != opening ||
        value.end[-1] != closing)
        return MISSING;
    return (at_json){value.start + 1, value.end - 1};
}

/* Takes from `rest` what comes before the next separator that is outside any string or bracket. */
static at_json take_until(at_json *rest, char separator) {
    while (rest->start != rest->end && *rest->start == ' ')
        rest->start++;
    if (rest->start == rest->end)
        return MISSING;
    const char *start = rest->start, *next = start;
    bool quoted = false;
    for (int64_t depth = 0; next < rest->end; next++) {
        char character = *next;
        if (character == '"')
            quoted = !quoted;
        else if (quoted)
            next += character == '\\' && next + 1 < rest->end;
        else if (character == separator && !depth)
            break;
        else
            depth +=
                (character == '[' || character == '{') - (character == ']' || character == '}');
    }
    rest->start = next + (next < rest->end);
    return next > start ? (at_json){start, next} : MISSING;
}

at_json at_json_item(at_json list, int index) {
    at_json rest = inside(list, '[', ']'), item;
    while ((item = take_until(&rest, ',')).start && index > 0)
        index--;
    return item;
}

at_json at_json_member(at_json object, const char *key) {
    at_json rest = inside(object, '{', '}');
    for (at_json found; (found = take_until(&rest, ':')).start;) {
        at_json value = take_until(&rest, ',');
        if (at_json_equals(at_json_text(found), key))
            return value;
    }
    return MISSING;
}

at_json at_json_text(at_json string) { return inside(string, '"', '"'); }

bool at_json_number(at_json value, uint64_t *number) {
    *number = 0;
    for (const char *next = value.start; next != value.end; next++) {
        unsigned digit = (unsigned)(*next - '0');
        if (digit > 9 || __builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, digit, number))
            return false;
    }
    return value.start != value.end;
}

bool at_json_equals(at_json value, const char *text) {
    return value.start && (size_t)(value.end - value.start) == strlen(text) &&
           memcmp(value.start, text, strlen(text)) == 0;
}

int at_json_bytes(at_json value) {
    ptrdiff_t bytes = value.start ? value.end - value.start : 0;
    return bytes < INT_MAX ? (int)bytes : INT_MAX;
}
