#include "token.h"

#include <errno.h>
#include <pthread.h>

#include "../os/files.h"

#define FOLDER_SHIFT 36
#define FOLDER_CODES 4093 /* the largest prime that fits above the shift */
#define TAG_MASK UINT64_C(7)
#define TAG UINT64_C(4) /* so a token is never 0, AT_TOKEN_DEAD or one of release 0.1 */

_Atomic uint64_t at_own_token;
/* These are written while forks are held, and published by at_own_token. */
static at_os_kept folder = {.fd = -1}, roster = {.fd = -1};
static char roster_path[AT_OS_PATH_BYTES];
static void *roster_page;

static void close_if_ours(at_os_kept kept) {
    if (at_os_is_still_ours(kept))
        at_os_close(kept.fd);
}

/* Returns whether this process was on the roster. */
static bool close_roster(void) {
    void *page = roster_page;
    if (page) {
        close_if_ours(roster);
        at_os_unmap(page, 1);
    }
    roster_page = NULL;
    return page != NULL;
}

/* The inherited locks would make a dead parent look alive. */
static void forget_parents_token(void) {
    if (atomic_exchange_explicit(&at_own_token, 0, memory_order_relaxed))
        close_if_ours(folder);
    close_roster();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_parents_token);
}

/* Locks a byte of the folder that no living process has. */
static int draw_token(uint64_t *token) {
    uint64_t code = at_os_folder_identity() % FOLDER_CODES << FOLDER_SHIFT;
    for (;;) {
        int result = at_os_random(token);
        *token = code | (*token >> (64 - FOLDER_SHIFT) & ~TAG_MASK) | TAG;
        if (result < 0 ||
            (result = at_os_lock_byte(folder.fd, (int64_t)*token, AT_SHARED, false)) < 0 ||
            at_os_byte_is_locked(folder.fd, (int64_t)*token) != AT_LOCK_ON_BYTE)
            return result;
        at_os_lock_byte(folder.fd, (int64_t)*token, AT_UNLOCKED, false);
    }
}

static bool is_shortage(int error) {
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

static int join_roster(uint64_t token) {
    at_os_roster_path(roster_path);
    for (;;) {
        int fd = at_os_open_own(roster_path, true);
        if (fd < 0) /* Another user has taken the name, or the folder is read-only. */
            return is_shortage(fd) ? fd : 0;
        int result = at_os_lock_byte(fd, AT_HOLD_BYTE, AT_SHARED, true);
        if (result >= 0 && at_os_link_count(fd) == 0)
            result = -EINTR; /* It was reclaimed between our open and our lock. */
        if (result >= 0 && (result = at_os_lock_byte(fd, (int64_t)token, AT_SHARED, false)) >= 0 &&
            (result = at_os_keep_locks(fd, &roster_page)) >= 0) {
            roster = at_os_keep(fd);
            return 0;
        }
        at_os_close(fd);
        if (result != -EINTR)
            return result;
    }
}

static int enrol(void) {
    uint64_t token;
    int fd = at_os_open_folder();
    if (fd < 0)
        return fd;
    folder = at_os_keep(fd);
    int result = draw_token(&token);
    if (result < 0 || (result = join_roster(token)) < 0)
        at_os_close(fd);
    else /* This pairs with the acquire in at_token_peek. */
        atomic_store_explicit(&at_own_token, token, memory_order_release);
    return result;
}

uint64_t at_token_peek(void) { return atomic_load_explicit(&at_own_token, memory_order_acquire); }

uint64_t at_token_take(void) {
    uint64_t token = at_token_peek();
    if (token)
        return token;
    at_os_hold_forks();
    int result = at_token_if_taken() ? 0 : enrol();
    token = at_token_if_taken();
    at_os_release_forks();
    if (result < 0)
        errno = -result;
    return token;
}

__attribute__((destructor)) static void leave_roster(void) {
    at_os_hold_forks();
    bool joined = close_roster();
    at_os_release_forks();
    if (joined)
        at_reclaim(roster_path);
}

/* Some children exit without running destructors. Other threads and exit handlers may still use
 * locks, so the process leaves the roster early only if its lock on the folder stands. */
void at_token_retire(void) {
    if (at_token_peek() && at_os_is_still_ours(folder))
        leave_roster();
}

/* Looks through a descriptor that has just been opened, and closes it. If there was none to spare,
 * the one that we keep on the same file has to do. */
static bool may_be_locked(int fd, const at_os_kept *kept, uint64_t token) {
    if (is_shortage(fd))
        return !at_token_peek() || !at_os_is_still_ours(*kept) ||
               at_os_byte_is_locked(kept->fd, (int64_t)token) != AT_NO_LOCK;
    if (fd < 0)
        return false;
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
    if (own && at_os_byte_is_locked(folder.fd, (int64_t)token) == AT_LOCK_ON_BYTE)
        return true;
    char path[AT_OS_PATH_BYTES];
    at_os_roster_path(path);
    return may_be_locked(at_os_open_folder(), &folder, token) ||
           may_be_locked(at_os_open_own(path, false), &roster, token);
}

bool at_token_is_foreign(uint64_t token) {
    return (token & TAG_MASK) == TAG && (token ^ at_token_if_taken()) >> FOLDER_SHIFT;
}
