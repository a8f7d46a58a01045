#include "token.h"

#include <errno.h>
#include <pthread.h>

#include "../os/os.h"

_Atomic uint64_t at_own_token;
static int roster = -1; /* published by at_own_token */
static pthread_mutex_t taking = PTHREAD_MUTEX_INITIALIZER;

static void lock_taking(void) { pthread_mutex_lock(&taking); }
static void unlock_taking(void) { pthread_mutex_unlock(&taking); }

/* The inherited descriptor would make a dead parent look alive. */
static void forget_parents_token(void) {
    if (atomic_exchange_explicit(&at_own_token, 0, memory_order_relaxed))
        at_os_close(roster);
    unlock_taking();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock_taking, unlock_taking, forget_parents_token);
}

static int enrol(void) {
    uint64_t token;
    int result = at_os_random(&token);
    if (result < 0)
        return result;
    token = token >> (64 - AT_TOKEN_BITS) | 2; /* never 0 or AT_TOKEN_DEAD */
    if ((roster = at_os_open_roster()) < 0)
        return roster;
    if ((result = at_os_lock_byte(roster, (int64_t)token, AT_SHARED, false)) < 0)
        at_os_close(roster);
    else /* pairs with the acquire in at_token_take */
        atomic_store_explicit(&at_own_token, token, memory_order_release);
    return result;
}

uint64_t at_token_take(void) {
    uint64_t token = atomic_load_explicit(&at_own_token, memory_order_acquire);
    if (token)
        return token;
    lock_taking();
    int result = at_token_if_taken() ? 0 : enrol();
    token = at_token_if_taken();
    unlock_taking();
    if (result < 0)
        errno = -result;
    return token;
}

/* In doubt a process counts as alive: a false death would let two holders in. */
bool at_token_alive(uint64_t token) {
    if (token <= AT_TOKEN_DEAD || token >> AT_TOKEN_BITS)
        return false;
    uint64_t own = at_token_take();
    /* A lock cannot be seen through the descriptor that holds it. */
    return !own || token == own || at_os_byte_is_locked(roster, (int64_t)token) != 0;
}
