/* What the libFuzzer targets share. They cover everything that the core reads from shared memory.
 *
 * The input is a script that mixes ordinary calls with stray writes. Whatever those write, the core
 * must stay inside the object, and so must every record that it hands out. Each object is a heap
 * block of its exact size, so that AddressSanitizer guards both ends. A write that lands in the
 * middle of a call is not covered. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "../../csrc/core/ring/layout.h"

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

typedef struct {
    const uint8_t *next, *end;
} Script;

static inline bool has_more(const Script *script) { return script->next < script->end; }

static inline uint64_t draw(Script *script, unsigned bytes) {
    uint64_t value = 0;
    for (unsigned i = 0; i < bytes && has_more(script); i++)
        value |= (uint64_t)*script->next++ << 8 * i;
    return value;
}

static inline uint64_t draw_below(Script *script, uint64_t limit) {
    return draw(script, limit > 256 ? 2 : 1) % limit;
}

/* Random bits seldom pass the first check, so most values are shaped like the real ones. */
static inline void scribble_on(Script *script, void *word) {
    uint64_t value, low = draw(script, 1), high = draw(script, 1);
    memcpy(&value, word, sizeof value);
    switch (draw_below(script, 4)) {
    case 0:
        value ^= low << high % 64;
        break;
    case 1:
        value = high / 4 << AT_INDEX_COUNT_SHIFT | low * 8 | high % 4;
        break;
    case 2:
        value = high << AT_RECORD_LENGTH_SHIFT | low;
        break;
    default:
        value = draw(script, 8);
    }
    memcpy(word, &value, sizeof value);
}

static inline void scribble_in(Script *script, void *start, size_t bytes) {
    scribble_on(script, (uint64_t *)start + draw_below(script, bytes / 8));
}

/* Defines libFuzzer's entry point, which runs `target(Script *)`. */
#define FUZZ(target)                                                                               \
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {                                 \
        target(&(Script){data, data + size});                                                      \
        return 0;                                                                                  \
    }
