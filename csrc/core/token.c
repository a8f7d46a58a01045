#include "token.h"

#include <errno.h>
#include <pthread.h>

#include "../os/os.h"

#define FOLDER_SHIFT 36
#define FOLDER_CODES 4093 /* the largest prime that fits above the shift */
#define TAG_MASK UINT64_C(7)
#define TAG UINT64_C(4) /* so a token is never 0, AT_TOKEN_DEAD or one of release 0.1 */

_Atomic uint64_t at_own_token;
static int folder_fd = -1; /* published by at_own_token */

/* This guards the rest, and keeps a fork from falling between a lock and its MADV_DONTFORK. */
static pthread_mutex_t taking = PTHREAD_MUTEX_INITIALIZER;
static char roster[AT_OS_PATH_BYTES];
static void *roster_page;

static void lock_taking(void) { pthread_mutex_lock(&taking); }
static void unlock_taking(void) { pthread_mutex_unlock(&taking); }

/* The inherited descriptor would make a dead parent look alive. */
static void forget_parents_token(void) {
    if (atomic_exchange_explicit(&at_own_token, 0, memory_order_relaxed) &&
        at_os_is_folder_descriptor(folder_fd))
        at_os_close(folder_fd);
    roster_page = NULL;
    unlock_taking();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock_taking, unlock_taking, forget_parents_token);
}

/* Locks a byte of the folder that no living process has. */
static int draw_token(uint64_t *token) {
    uint64_t folder = at_os_folder_identity() % FOLDER_CODES << FOLDER_SHIFT;
    for (;;) {
        int result = at_os_random(token);
        *token = folder | (*token >> (64 - FOLDER_SHIFT) & ~TAG_MASK) | TAG;
        if (result < 0 ||
            (result = at_os_lock_byte(folder_fd, (int64_t)*token, AT_SHARED, false)) < 0 ||
            at_os_byte_is_locked(folder_fd, (int64_t)*token) != AT_LOCK_ON_BYTE)
            return result;
        at_os_lock_byte(folder_fd, (int64_t)*token, AT_UNLOCKED, false);
    }
}

static bool is_shortage(int error) {
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

static int join_roster(uint64_t token) {
    at_os_roster_path(roster);
    int result;
    do {
        int fd = at_os_open_own(roster, true);
        if (fd < 0) /* Another user has taken the name, or the folder is read-only. */
            return is_shortage(fd) ? fd : 0;
        result = at_os_lock_byte(fd, AT_HOLD_BYTE, AT_SHARED, true);
        if (result >= 0 && at_os_link_count(fd) == 0)
            result = -EINTR; /* It was reclaimed between our open and our lock. */
        if (result >= 0 && (result = at_os_lock_byte(fd, (int64_t)token, AT_SHARED, false)) >= 0)
            result = at_os_keep_locks(fd, &roster_page);
        at_os_close(fd);
    } while (result == -EINTR);
    return result;
}

static int enrol(void) {
    uint64_t token;
    if ((folder_fd = at_os_open_folder()) < 0)
        return folder_fd;
    int result = draw_token(&token);
    if (result < 0 || (result = join_roster(token)) < 0)
        at_os_close(folder_fd);
    else /* This pairs with the acquire in at_token_peek. */
        atomic_store_explicit(&at_own_token, token, memory_order_release);
    return result;
}

uint64_t at_token_peek(void) { return atomic_load_explicit(&at_own_token, memory_order_acquire); }

uint64_t at_token_take(void) {
    uint64_t token = at_token_peek();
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

/* Leaves the roster at exit. The lock on the folder lasts until the process has gone. */
__attribute__((destructor)) void at_token_retire(void) {
    lock_taking();
    if (roster_page) {
        at_os_unmap(roster_page, 1);
        roster_page = NULL;
        at_reclaim(roster);
    }
    unlock_taking();
}

/* Looks through a descriptor that has just been opened, or failed to be, and closes it. */
static bool may_be_locked(int fd, uint64_t token) {
    if (fd < 0)
        return is_shortage(fd);
    int found = at_os_byte_is_locked(fd, (int64_t)token);
    at_os_close(fd);
    return found != AT_NO_LOCK;
}

/* In doubt a process counts as alive: a false death would let two holders in. */
bool at_token_alive(uint64_t token) {
    if (token <= AT_TOKEN_DEAD || token >> AT_TOKEN_BITS)
        return false;
    uint64_t own = at_token_peek();
    if (token == own) /* A lock cannot be seen through the descriptor that holds it. */
        return true;
    /* The program may have reused the descriptor, so only an exact match counts here. */
    if (own && at_os_byte_is_locked(folder_fd, (int64_t)token) == AT_LOCK_ON_BYTE)
        return true;
    char path[AT_OS_PATH_BYTES];
    at_os_roster_path(path);
    return may_be_locked(at_os_open_folder(), token) ||
           may_be_locked(at_os_open_own(path, false), token);
}

bool at_token_is_foreign(uint64_t token) {
    return (token & TAG_MASK) == TAG && (token ^ at_token_if_taken()) >> FOLDER_SHIFT;
}
