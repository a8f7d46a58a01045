/* Finding values in the JSON of a header, for programs that have no Python to parse it.
 *
 * Nothing here reads outside the text, whatever it holds, even if it changes meanwhile. It does not
 * check all of the grammar, which the header's checksum stands for. */
#pragma once

#include "../base/layout.h"
#include "api.h"

/* A piece of text. A value that is missing has no start, and so has all that is looked up in it. */
typedef struct {
    const char *start, *end;
} at_json;

at_json at_json_item(at_json list, int index);
at_json at_json_member(at_json object, const char *key);

/* What lies between a string's quotes, with its escapes as they are. */
at_json at_json_text(at_json string);

/* False unless it is a whole number that fits. */
bool at_json_number(at_json value, uint64_t *number);

bool at_json_equals(at_json value, const char *text);

/* A text that is too long for an int is cut. */
int at_json_bytes(at_json value);
