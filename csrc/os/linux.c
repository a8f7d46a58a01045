#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os.h"

#define NS_PER_SECOND UINT64_C(1000000000)

/* futex_waitv's interface (Linux 5.16), spelled out so that older headers can build it. */
#define WAITV_SYSCALL 449
#define WAITV_32_BITS 2
typedef struct {
    uint64_t expected, address;
    uint32_t flags, reserved;
} waitv_entry;

static int or_errno(long result) { return result < 0 ? -errno : (int)result; }

uint64_t at_os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

int at_os_wait(const at_watch *watches, size_t count, uint64_t deadline_ns) {
    struct timespec deadline = {.tv_sec = (time_t)(deadline_ns / NS_PER_SECOND),
                                .tv_nsec = (long)(deadline_ns % NS_PER_SECOND)};
    if (count == 1)
        return or_errno(syscall(SYS_futex, watches->word, FUTEX_WAIT_BITSET, watches->expected,
                                &deadline, NULL, FUTEX_BITSET_MATCH_ANY));
    waitv_entry entries[AT_OS_MAX_WATCHES];
    for (size_t i = 0; i < count; i++)
        entries[i] =
            (waitv_entry){watches[i].expected, (uintptr_t)watches[i].word, WAITV_32_BITS, 0};
    return or_errno(syscall(WAITV_SYSCALL, entries, count, 0, &deadline, CLOCK_MONOTONIC));
}

int at_os_wake(const void *word, int count) {
    /* The kernel would wake one sleeper for a count of 0. */
    return count ? or_errno(syscall(SYS_futex, word, FUTEX_WAKE, count, NULL, NULL, 0)) : 0;
}

int at_os_map(int fd, size_t bytes, bool writable, void **address) {
    *address = mmap(NULL, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    return *address == MAP_FAILED ? -errno : 0;
}

int at_os_remap(void *address, size_t bytes, int fd) {
    void *mapped = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
    return mapped == MAP_FAILED ? -errno : 0;
}

void at_os_unmap(void *address, size_t bytes) { munmap(address, bytes); }

/* Open-file-description locks last until the last descriptor or mapping of that description goes,
 * and unlike flock they can be examined without being taken. */
int at_os_lock_byte(int fd, int64_t offset, at_byte_lock mode, bool wait) {
    static const short types[] = {
        [AT_UNLOCKED] = F_UNLCK, [AT_SHARED] = F_RDLCK, [AT_EXCLUSIVE] = F_WRLCK};
    struct flock lock = {.l_type = types[mode], .l_start = offset, .l_len = 1};
    return or_errno(fcntl(fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &lock));
}

int at_os_byte_is_locked(int fd, int64_t offset) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) < 0 ? -errno : lock.l_type != F_UNLCK;
}

int at_os_open_roster(void) { return or_errno(open("/dev/shm", O_RDONLY | O_CLOEXEC)); }

void at_os_yield(void) { sched_yield(); }

void at_os_close(int fd) { close(fd); }

int at_os_random(uint64_t *out) { return or_errno(syscall(SYS_getrandom, out, sizeof *out, 0)); }
