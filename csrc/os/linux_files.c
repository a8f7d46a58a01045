/* Files, their locks and their mappings on Linux. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"
#include "result.h"

#define PRIVATE_MODE 0600
#define MEMFD_CLOSE_ON_EXEC 1u /* Old C libraries lack MFD_CLOEXEC. */
/* On kernels from before mid-2024, a signal makes tmpfs undo a whole fallocate, so under a timer a
 * large one never ends. A piece of this size takes about 50 microseconds. */
#define ALLOCATION_PIECE (256 * 1024)
/* select() cannot use a descriptor from this number on, so the lower ones are left to the program.
 */
#define FIRST_SPARE_DESCRIPTOR 1024

static bool was_root;

bool at_os_was_root(void) { return was_root; }
uint64_t at_os_user(void) { return geteuid(); }
int at_os_pid(void) { return getpid(); }

at_os_kept at_os_keep(int fd) {
    struct stat status = {0};
    fstat(fd, &status);
    return (at_os_kept){fd, status.st_dev, status.st_ino};
}

bool at_os_is_still_ours(at_os_kept kept) {
    struct stat status;
    return fstat(kept.fd, &status) == 0 && status.st_dev == kept.device &&
           status.st_ino == kept.inode &&
           (!S_ISDIR(status.st_mode) || fcntl(kept.fd, F_GETFL) & AT_OS_FOLDER_FLAG);
}

void at_os_close_if_ours(at_os_kept kept) {
    if (kept.fd >= 0 && at_os_is_still_ours(kept))
        close(kept.fd);
}

bool at_os_is_at(int fd, const char *path) {
    struct stat ours, theirs;
    return fstat(fd, &ours) == 0 && lstat(path, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
           ours.st_ino == theirs.st_ino;
}

static pthread_mutex_t forks = PTHREAD_MUTEX_INITIALIZER;

void at_os_block_forks(void) { pthread_mutex_lock(&forks); }
void at_os_allow_forks(void) { pthread_mutex_unlock(&forks); }

__attribute__((constructor)) static void set_up(void) {
    was_root = !getuid() || !geteuid();
    pthread_atfork(at_os_block_forks, at_os_allow_forks, at_os_allow_forks);
}

int at_os_open(int folder, const char *path, int flags) {
    /* Anyone can plant a symbolic link or a FIFO in a shared folder. */
    flags |= O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    return or_errno(openat(folder, path, flags, PRIVATE_MODE));
}

int at_os_create(const char *path) { return at_os_open(AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL); }

static int refuse(int fd) {
    close(fd);
    return -EACCES;
}

static int open_regular(const char *path, int flags, struct stat *status) {
    int fd = at_os_open(AT_FDCWD, path, flags);
    return fd >= 0 && (fstat(fd, status) < 0 || !S_ISREG(status->st_mode)) ? refuse(fd) : fd;
}

int at_os_open_regular(const char *path) { return open_regular(path, O_RDWR, &(struct stat){0}); }

int at_os_open_own(const char *path, bool create) {
    struct stat status;
    int fd = open_regular(path, create ? O_RDWR | O_CREAT : O_RDWR, &status);
    if (fd >= 0 && status.st_uid != geteuid())
        return refuse(fd);
    if (fd >= 0 && create && (status.st_mode & 0777) != PRIVATE_MODE)
        fchmod(fd, PRIVATE_MODE);
    return fd;
}

int at_os_open_trusted(const char *path) {
    struct stat status;
    int fd = open_regular(path, O_RDONLY, &status);
    return fd >= 0 && !was_root && status.st_uid && status.st_uid != geteuid() ? refuse(fd) : fd;
}

void at_os_let_all_read(int fd) { fchmod(fd, 0644); }

size_t at_os_size(int fd) {
    struct stat status;
    return fstat(fd, &status) < 0 ? 0 : (size_t)status.st_size;
}

bool at_os_exists(const char *path) { return lstat(path, &(struct stat){0}) == 0; }

int at_os_link(const char *path, const char *second) { return or_errno(link(path, second)); }

int at_os_link_count(int fd) {
    struct stat status;
    return fstat(fd, &status) < 0 ? -errno : (int)status.st_nlink;
}

int at_os_remove(const char *path) { return or_errno(unlink(path)); }

void at_os_close(int fd) { close(fd); }

int at_os_open_spare(void) {
    return or_errno(syscall(SYS_memfd_create, "atomics-spare", MEMFD_CLOSE_ON_EXEC));
}

int at_os_allocate(int fd, int64_t start, int64_t end) {
    for (int64_t done = start; done < end;) {
        int64_t piece = end - done < ALLOCATION_PIECE ? end - done : ALLOCATION_PIECE;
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

/* A descriptor may stay above the soft limit, so the program's own allowance is not used up.
 * Forks must be blocked. */
static int duplicate_out_of_the_way(int fd) {
    struct rlimit usual;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_SPARE_DESCRIPTOR);
    if (copy < 0 && getrlimit(RLIMIT_NOFILE, &usual) == 0 &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){usual.rlim_max, usual.rlim_max}) == 0) {
        copy = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_SPARE_DESCRIPTOR);
        setrlimit(RLIMIT_NOFILE, &usual);
    }
    return or_errno(copy >= 0 ? copy : fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

int at_os_keep_locks(int fd, at_os_keeper *keeper) {
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return -errno;
    int copy = at_os_mappings_keep_locks() ? -1 : duplicate_out_of_the_way(fd);
    if (copy >= 0)
        close(fd);
    *keeper = (at_os_keeper){page, at_os_keep(copy >= 0 ? copy : fd)};
    return 0;
}

void at_os_drop_locks(at_os_keeper *keeper) {
    if (keeper->page) {
        at_os_close_if_ours(keeper->file);
        munmap(keeper->page, 1);
    }
    keeper->page = NULL;
}

int at_os_keep_hold(int fd, at_os_kept *kept) {
    if (at_os_mappings_keep_locks())
        return 0;
    at_os_block_forks();
    int copy = duplicate_out_of_the_way(fd);
    at_os_allow_forks();
    if (copy >= 0)
        *kept = at_os_keep(copy);
    return copy < 0 ? copy : 0;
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

bool at_os_byte_is_exclusive(int fd, int64_t offset) {
    struct flock lock = {.l_type = F_RDLCK, .l_start = offset, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

void at_os_sign_byte(int fd, int64_t offset) {
    fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = offset, .l_len = 1});
}

int at_os_signer_of_byte(int fd, int64_t offset) {
    struct flock lock = {.l_type = F_RDLCK, .l_start = offset, .l_len = 1};
    bool found = fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    return found && lock.l_pid > 0 ? lock.l_pid : 0;
}
