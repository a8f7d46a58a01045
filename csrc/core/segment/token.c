#include "token.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>

#include "../../os/files.h"

#define FOLDER_SHIFT 36
#define FOLDER_CODES 4093 /* the largest prime that fits above the shift */
#define TAG_BITS 3
#define TAG UINT64_C(4) /* so a token is never 0, AT_TOKEN_DEAD or one of release 0.1 */
#define OF_RELEASE_1 UINT64_C(2)
#define WITHOUT_FILE UINT64_C(1)

#define OWN_FILE ".atomics.token.%" PRIx64
#define ROSTER ".atomics.roster.%" PRIu64
#define PID_BYTE 1
/* One process in this many removes the files of the dead, so that forks cannot pile them up. */
#define SWEEP_ODDS 16

_Atomic uint64_t at_own_token;
/* These are written while forks are blocked, and published by at_own_token. */
static at_os_kept folder = {.fd = -1};
static at_os_keeper roster = {.file.fd = -1}, own_file;
static char roster_path[AT_OS_PATH_BYTES], own_path[AT_OS_PATH_BYTES];

/* The inherited locks would make a dead parent look alive. */
static void forget_parents_token(void) {
    if (atomic_exchange_explicit(&at_own_token, 0, memory_order_relaxed))
        at_os_close_if_ours(folder);
    at_os_drop_locks(&roster);
    at_os_drop_locks(&own_file);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_parents_token);
}

static bool is_shortage(int error) {
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

/* -EAGAIN if another token has to be drawn. Without write access, the token says so instead. */
static int make_own_file(uint64_t *token) {
    at_os_path_of(own_path, OWN_FILE, *token);
    int fd = at_os_create(own_path);
    if (fd == -EEXIST || is_shortage(fd))
        return fd == -EEXIST ? -EAGAIN : fd;
    if (fd < 0) {
        *token |= WITHOUT_FILE;
        return 0;
    }
    int result = at_os_lock_byte(fd, AT_HOLD_BYTE, AT_EXCLUSIVE, false);
    if (result >= 0 && at_os_link_count(fd) == 0)
        result = -EAGAIN; /* A sweep came between our open and our lock. */
    if (result >= 0 && (result = at_os_keep_locks(fd, &own_file)) >= 0) {
        at_os_sign_byte(own_file.file.fd, PID_BYTE);
        /* It is empty, and our children may come to be other users. */
        at_os_let_all_read(own_file.file.fd);
        return 0;
    }
    at_os_remove(own_path);
    at_os_close(fd);
    return result;
}

static void remove_own_file(void) {
    if (own_file.page)
        at_os_remove(own_path);
    at_os_drop_locks(&own_file);
}

/* Draws a token that no living process has, makes its file, and locks its byte of the folder. */
static int draw_token(uint64_t *token) {
    uint64_t code = at_os_folder_identity() % FOLDER_CODES << FOLDER_SHIFT;
    for (;;) {
        int result = at_os_random(token);
        *token = code | *token >> (64 - FOLDER_SHIFT + TAG_BITS) << TAG_BITS | TAG;
        if (result >= 0 && (result = make_own_file(token)) == -EAGAIN)
            continue;
        if (result < 0 ||
            (result = at_os_lock_byte(folder.fd, (int64_t)*token, AT_SHARED, false)) < 0 ||
            at_os_byte_is_locked(folder.fd, (int64_t)*token) != AT_LOCK_ON_BYTE)
            return result;
        at_os_lock_byte(folder.fd, (int64_t)*token, AT_UNLOCKED, false);
        remove_own_file();
    }
}

static int join_roster(uint64_t token) {
    at_os_path_of(roster_path, ROSTER, at_os_user());
    for (;;) {
        int fd = at_os_open_own(roster_path, true);
        if (fd < 0) /* Another user has taken the name, or the folder is read-only. */
            return is_shortage(fd) ? fd : 0;
        int result = at_os_lock_byte(fd, AT_HOLD_BYTE, AT_SHARED, true);
        if (result >= 0 && at_os_link_count(fd) == 0)
            result = -EINTR; /* It was reclaimed between our open and our lock. */
        if (result >= 0 && (result = at_os_lock_byte(fd, (int64_t)token, AT_SHARED, false)) >= 0 &&
            (result = at_os_keep_locks(fd, &roster)) >= 0)
            return 0;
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
    if (result < 0 || (result = join_roster(token)) < 0) {
        remove_own_file();
        at_os_close(fd);
    } else /* This pairs with the acquire in at_token_peek. */
        atomic_store_explicit(&at_own_token, token, memory_order_release);
    return result;
}

uint64_t at_token_peek(void) { return atomic_load_explicit(&at_own_token, memory_order_acquire); }

uint64_t at_token_take(void) {
    uint64_t token = at_token_peek();
    if (token)
        return token;
    at_os_block_forks();
    int result = at_token_if_taken() ? 0 : enrol();
    token = at_token_if_taken();
    at_os_allow_forks();
    if (result < 0)
        errno = -result;
    else if ((token >> TAG_BITS) % SWEEP_ODDS == 0)
        at_tokens_sweep();
    return token;
}

__attribute__((destructor)) static void remove_files(void) {
    at_os_block_forks();
    bool joined = roster.page;
    at_os_drop_locks(&roster);
    remove_own_file();
    at_os_allow_forks();
    if (joined)
        at_reclaim(roster_path);
}

/* Some children exit without running destructors. Other threads and exit handlers may still use
 * locks, so the files go early only if the lock on the folder stands. */
void at_token_retire(void) {
    if (at_token_peek() && at_os_is_still_ours(folder))
        remove_files();
}

/* What a descriptor that has just been opened shows at the token's byte. It is then closed. If it
 * could not be opened, the one that we keep on the same file has to do. */
static int lock_at(uint64_t token, int fd, const at_os_kept *kept) {
    if (fd >= 0) {
        int found = at_os_byte_is_locked(fd, (int64_t)token);
        at_os_close(fd);
        return found < 0 ? AT_LOCK_ON_BYTE : found;
    }
    if (at_token_peek() && at_os_is_still_ours(*kept))
        return at_os_byte_is_locked(kept->fd, (int64_t)token);
    return is_shortage(fd) ? AT_LOCK_ON_BYTE : AT_NO_LOCK;
}

static int lock_on_folder(uint64_t token) { return lock_at(token, at_os_open_folder(), &folder); }

static bool is_on_roster(uint64_t token) {
    char path[AT_OS_PATH_BYTES];
    at_os_path_of(path, ROSTER, at_os_user());
    return lock_at(token, at_os_open_own(path, false), &roster.file) != AT_NO_LOCK;
}

static int open_file_of(uint64_t token) {
    char path[AT_OS_PATH_BYTES];
    at_os_path_of(path, OWN_FILE, token);
    return at_os_open_trusted(path);
}

/* In doubt a process counts as alive: a false death would let two holders in. */
static bool look_for(uint64_t token) {
    if (token & (WITHOUT_FILE | OF_RELEASE_1))
        return lock_on_folder(token) != AT_NO_LOCK || is_on_roster(token);
    int fd = open_file_of(token);
    if (fd >= 0) {
        bool locked = at_os_byte_is_exclusive(fd, AT_HOLD_BYTE);
        /* A process that retires removes its file first, and unlocks it then. */
        bool has_retired = !locked && at_os_link_count(fd) == 0;
        at_os_close(fd);
        if (!has_retired)
            return locked || is_on_roster(token);
    }
    int found = lock_on_folder(token);
    return found == AT_LOCK_ON_BYTE || (found != AT_NO_LOCK && is_shortage(fd)) ||
           is_on_roster(token);
}

bool at_token_alive(uint64_t token) {
    if (token <= AT_TOKEN_DEAD || token >> AT_TOKEN_BITS)
        return false;
    uint64_t own = at_token_peek();
    if (token == own) /* A lock cannot be seen through the descriptor that holds it. */
        return true;
    /* This needs no open, and no other user can lock our roster. The program may have reused the
     * descriptor, so only an exact match counts. */
    return (own && at_os_byte_is_locked(roster.file.fd, (int64_t)token) == AT_LOCK_ON_BYTE) ||
           look_for(token);
}

int at_token_pid(uint64_t token) {
    if (token == at_token_peek()) /* Closing the file would take our signature from it. */
        return token ? at_os_pid() : 0;
    int fd = open_file_of(token);
    if (fd < 0)
        return 0;
    int pid = at_os_signer_of_byte(fd, PID_BYTE);
    at_os_close(fd);
    return pid;
}

/* While someone imitates a dead process's lock on the folder, only its file tells the truth. */
static void remove_if_dead(uint64_t token) {
    int fd = token == at_token_peek() ? -1 : open_file_of(token);
    if (fd < 0)
        return;
    char path[AT_OS_PATH_BYTES];
    at_os_path_of(path, OWN_FILE, token);
    if (at_os_lock_byte(fd, AT_HOLD_BYTE, AT_SHARED, false) >= 0 &&
        lock_on_folder(token) != AT_LOCK_ON_BYTE)
        at_os_remove(path);
    at_os_close(fd);
}

void at_tokens_sweep(void) { at_os_for_each_file(OWN_FILE, remove_if_dead); }

bool at_token_is_foreign(uint64_t token) {
    return (token & (TAG | OF_RELEASE_1)) == TAG && (token ^ at_token_if_taken()) >> FOLDER_SHIFT;
}
