#include "../../csrc/core/values/list.h"
#include "fuzz.h"

static void fuzz_list(Script *script) {
    uint64_t size = draw_below(script, 88) + 8, length;
    char *list = calloc(1, size), item[96];
    at_list_shape shape;
    while (has_more(script)) {
        scribble_in(script, list, size);
        if (!at_list_measure(list, size, &shape) || !shape.count)
            continue;
        const char *data = at_list_item(list, shape, draw_below(script, shape.count), &length);
        if (data)
            memcpy(item, data, length);
    }
    free(list);
}

FUZZ(fuzz_list)
