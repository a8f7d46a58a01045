/* Until the first stray write, the locks must also agree with a model. */
#include "../../csrc/core/dict/key_locks.h"
#include "../../csrc/core/segment/token.h"
#include "fuzz.h"

/* They all have the same window in the first table, and fill it. */
enum { KEYS = 24, TABLES = 2 };

/* A live taker that never decides would cost each later call 20 ms, so it is made a dead one. */
static void scribble_on_window(Script *script, at_key_window *window) {
    scribble_in(script, window, sizeof *window);
    for (int i = 0; i < AT_KEY_WINDOW_SLOTS; i++)
        if (window->slot[i].owner == at_token_if_taken())
            window->slot[i].owner = AT_TOKEN_DEAD;
}

static void fuzz_key_locks(Script *script) {
    _Atomic uint32_t added = TABLES - 1;
    at_key_locks locks = {&added, calloc(1, sizeof(at_key_bells)), .count = TABLES};
    at_key_claim claims[KEYS];
    bool is_abandoned[KEYS] = {0}, damaged = !at_token();
    for (uint32_t i = 0; i < TABLES; i++)
        locks.table[i] = calloc(1, at_key_table_bytes(i));
    for (uint64_t i = 0; i < KEYS; i++)
        claims[i] = (at_key_claim){.digest = {i << 56 | i / 2 << 8, i * AT_KEY_FIRST_WINDOWS}};
    while (has_more(script)) {
        uint64_t choice = draw_below(script, 16), key = draw_below(script, KEYS);
        at_key_claim claim = claims[key];
        if (choice < 10) {
            at_key_status status = at_key_take(&locks, &claim, NULL);
            REQUIRE(damaged || status == (claims[key].window ? AT_KEY_HELD_BY_CALLER : AT_KEY_OK));
            if (status == AT_KEY_OK) {
                REQUIRE(damaged || claim.owner_died == is_abandoned[key]);
                claims[key] = claim;
            }
        } else if (choice < 15 && claim.window) {
            REQUIRE(at_key_release(&locks, &claim, is_abandoned[key] = choice == 14) || damaged);
            claims[key].window = NULL;
        } else if (choice == 15) {
            damaged = true;
            scribble_on_window(script, locks.table[draw_below(script, TABLES)]);
        }
    }
    for (uint32_t i = 0; i < TABLES; i++)
        free(locks.table[i]);
    free(locks.bells);
}

FUZZ(fuzz_key_locks)
