/* Files, their locks and their mappings on Linux. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"
#include "result.h"

#define PRIVATE_MODE 0600
/* On kernels from before mid-2024, a signal makes tmpfs undo a whole fallocate, so under a timer a
 * large one never ends. A piece of this size takes about 50 microseconds. */
#define ALLOCATION_PIECE (256 * 1024)
/* Nobody else opens a directory to append to it, so this flag marks the descriptor as ours. */
#define FOLDER_MARK O_APPEND

static char folder[PATH_MAX] = "/dev/shm";

int at_os_use_folder(const char *path) {
    if (strlen(path) >= sizeof folder)
        return -ENAMETOOLONG;
    if (strcmp(folder, path) != 0)
        strcpy(folder, path);
    return 0;
}

const char *at_os_folder(void) { return folder; }

void at_os_roster_path(char *out) {
    snprintf(out, AT_OS_PATH_BYTES, "%s/.atomics.roster.%u", folder, (unsigned)geteuid());
}

int at_os_open_folder(void) {
    return or_errno(open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC | FOLDER_MARK));
}

at_os_kept at_os_keep(int fd) {
    struct stat status = {0};
    fstat(fd, &status);
    return (at_os_kept){fd, status.st_dev, status.st_ino};
}

bool at_os_is_still_ours(at_os_kept kept) {
    struct stat status;
    return fstat(kept.fd, &status) == 0 && status.st_dev == kept.device &&
           status.st_ino == kept.inode &&
           (!S_ISDIR(status.st_mode) || fcntl(kept.fd, F_GETFL) & FOLDER_MARK);
}

bool at_os_is_at(int fd, const char *path) {
    struct stat ours, theirs;
    return fstat(fd, &ours) == 0 && lstat(path, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
           ours.st_ino == theirs.st_ino;
}

static pthread_mutex_t forks = PTHREAD_MUTEX_INITIALIZER;

void at_os_hold_forks(void) { pthread_mutex_lock(&forks); }
void at_os_release_forks(void) { pthread_mutex_unlock(&forks); }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(at_os_hold_forks, at_os_release_forks, at_os_release_forks);
}

uint64_t at_os_folder_identity(void) {
    struct stat status;
    return stat(folder, &status) == 0 ? status.st_dev + (status.st_ino << 8) : 0;
}

int at_os_open(const char *path, int flags) {
    /* Anyone can plant a symbolic link or a FIFO in a shared folder. */
    return or_errno(open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, PRIVATE_MODE));
}

int at_os_open_own(const char *path, bool create) {
    struct stat status;
    int fd = at_os_open(path, create ? O_RDWR | O_CREAT : O_RDWR);
    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
        close(fd);
        return -EACCES;
    }
    if (create && (status.st_mode & 0777) != PRIVATE_MODE)
        fchmod(fd, PRIVATE_MODE);
    return fd;
}

int at_os_link_count(int fd) {
    struct stat status;
    return fstat(fd, &status) < 0 ? -errno : (int)status.st_nlink;
}

int at_os_remove(const char *path) { return or_errno(unlink(path)); }

void at_os_close(int fd) { close(fd); }

int at_os_allocate(int fd, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
        int64_t piece = bytes - done < ALLOCATION_PIECE ? bytes - done : ALLOCATION_PIECE;
        int error = posix_fallocate(fd, done, piece);
        if (error && error != EINTR)
            return -error;
        done += error ? 0 : piece;
    }
    return 0;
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

int at_os_keep_locks(int fd, void **page) {
    void *mapped = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        return -errno;
    *page = mapped;
    return 0;
}

/* Open-file-description locks last until the last descriptor or mapping of that description goes,
 * and unlike flock they can be examined without being taken. */
int at_os_lock_byte(int fd, int64_t offset, at_byte_lock mode, bool wait) {
    static const short types[] = {
        [AT_UNLOCKED] = F_UNLCK, [AT_SHARED] = F_RDLCK, [AT_EXCLUSIVE] = F_WRLCK};
    struct flock lock = {.l_type = types[mode], .l_start = offset, .l_len = 1};
    return or_errno(fcntl(fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &lock));
}

void at_os_unlock_all(int fd) { fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK}); }

int at_os_byte_is_locked(int fd, int64_t offset) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};
    if (fcntl(fd, F_OFD_GETLK, &lock) < 0)
        return -errno;
    if (lock.l_type == F_UNLCK)
        return AT_NO_LOCK;
    return lock.l_start == offset && lock.l_len == 1 ? AT_LOCK_ON_BYTE : AT_LOCK_ON_RANGE;
}
