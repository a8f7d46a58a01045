#include "../../csrc/core/values/flag.h"
#include "fuzz.h"

static void fuzz_flag(Script *script) {
    at_flag *flag = calloc(1, sizeof *flag);
    char reason[2 * AT_REASON_BYTES] = {0}, out[AT_REASON_BYTES];
    while (has_more(script)) {
        if (draw_below(script, 2))
            scribble_in(script, flag, offsetof(at_flag, reason) + 4);
        else
            at_flag_set(flag, reason, draw_below(script, sizeof reason));
        /* In that state the reader first waits for the setter, which is too slow to fuzz. */
        if (at_flag_is_set(flag) && flag->state != AT_FLAG_WRITING)
            at_flag_reason(flag, out);
    }
    free(flag);
}

FUZZ(fuzz_flag)
