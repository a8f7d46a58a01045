/* The folder of all segments, and what its file system can be trusted with. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "files.h"
#include "result.h"

/* These are from the kernel's headers, which musl does not bring. */
#define TMPFS 0x01021994
#define RAMFS 0x858458f6
#define BTRFS 0x9123683e
#define ZFS 0x2fc12fc1
#define BCACHEFS 0xca451a4e
#define GET_FLAGS _IOR('f', 1, long)
#define SET_FLAGS _IOW('f', 2, long)
#define NO_COPY_ON_WRITE 0x00800000

static char folder[PATH_MAX] = "/dev/shm";
static _Atomic bool mappings_keep_locks;

static uint32_t file_system_of(const char *path) {
    struct statfs found;
    return statfs(path, &found) == 0 ? (uint32_t)found.f_type : 0;
}

bool at_os_is_in_memory(const char *path) {
    uint32_t type = file_system_of(path);
    return type == TMPFS || type == RAMFS;
}

int at_os_use_folder(const char *path) {
    if (strlen(path) >= sizeof folder)
        return -ENAMETOOLONG;
    if (strcmp(folder, path) != 0)
        strcpy(folder, path);
    return 0;
}

const char *at_os_folder(void) { return folder; }

void at_os_path_of(char *out, const char *format, uint64_t number) {
    int used = snprintf(out, AT_OS_PATH_BYTES, "%s/", folder);
    snprintf(out + used, AT_OS_PATH_BYTES - (size_t)used, format, number);
}

int at_os_open_folder(void) {
    return or_errno(open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC | AT_OS_FOLDER_FLAG));
}

uint64_t at_os_folder_identity(void) {
    struct stat status;
    return stat(folder, &status) == 0 ? status.st_dev + (status.st_ino << 8) : 0;
}

void at_os_for_each_file(const char *format, void (*visit)(uint64_t number)) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    uint64_t number;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (sscanf(entry->d_name, format, &number) == 1)
            visit(number);
    closedir(listing);
}

bool at_os_mappings_keep_locks(void) { return mappings_keep_locks; }

/* Overlayfs hides what lies under it, but passes on a flag that only such file systems accept. */
static bool copies_on_write(int fd) {
    uint32_t type = file_system_of(folder);
    long flags = NO_COPY_ON_WRITE;
    return type == BTRFS || type == ZFS || type == BCACHEFS ||
           (ioctl(fd, SET_FLAGS, &flags) == 0 && ioctl(fd, GET_FLAGS, &flags) == 0 &&
            flags & NO_COPY_ON_WRITE);
}

/* Whether a lock that is taken through one descriptor shows through the other. */
static bool shows_lock(int holder, int witness, int64_t offset) {
    errno = ENOLCK;
    return at_os_lock_byte(holder, offset, AT_SHARED, false) >= 0 &&
           at_os_byte_is_locked(witness, offset) > AT_NO_LOCK;
}

enum { FILE_HOLDER, FILE_WITNESS, FOLDER_HOLDER, FOLDER_WITNESS, DESCRIPTORS };

static at_folder_fault probe(int *fds, const char *path, const char *second, int64_t offset) {
    if ((fds[FILE_HOLDER] = at_os_create(path)) < 0 ||
        (fds[FOLDER_HOLDER] = at_os_open_folder()) < 0 ||
        (fds[FOLDER_WITNESS] = at_os_open_folder()) < 0)
        return AT_FOLDER_NO_FILES;
    if (link(path, second) < 0)
        return AT_FOLDER_NO_LINKS;
    if ((fds[FILE_WITNESS] = at_os_open(AT_FDCWD, second, O_RDONLY)) < 0)
        return AT_FOLDER_NO_FILES;
    if (!shows_lock(fds[FILE_HOLDER], fds[FILE_WITNESS], 0) ||
        !shows_lock(fds[FOLDER_HOLDER], fds[FOLDER_WITNESS], offset))
        return AT_FOLDER_NO_LOCKS;
    bool copies = copies_on_write(fds[FILE_HOLDER]);
    void *page;
    if (at_os_map(fds[FILE_HOLDER], 1, true, &page) < 0)
        return AT_FOLDER_NO_MAPPINGS;
    close(fds[FILE_HOLDER]);
    fds[FILE_HOLDER] = -1;
    mappings_keep_locks = at_os_byte_is_locked(fds[FILE_WITNESS], 0) > AT_NO_LOCK;
    at_os_unmap(page, 1);
    errno = ENOTSUP;
    return copies ? AT_FOLDER_COPIES_ON_WRITE : AT_FOLDER_FINE;
}

static at_folder_fault probe_once(void) {
    uint64_t nonce = 0;
    char path[AT_OS_PATH_BYTES], second[AT_OS_PATH_BYTES];
    at_os_random(&nonce);
    at_os_path_of(path, ".atomics.probe.%" PRIx64, nonce);
    at_os_path_of(second, ".atomics.probe.%" PRIx64, ~nonce);
    int fds[DESCRIPTORS] = {-1, -1, -1, -1};
    at_os_block_forks();
    at_folder_fault fault = probe(fds, path, second, INT64_MAX - 1);
    int error = errno;
    if (fault == AT_FOLDER_NO_FILES && fds[FILE_HOLDER] < 0 && error == ENOENT)
        error = ENOTSUP; /* No sweep did this: the folder takes no new files. */
    for (int i = 0; i < DESCRIPTORS; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    at_os_allow_forks();
    unlink(path);
    unlink(second);
    errno = error;
    return fault;
}

at_folder_fault at_os_examine_folder(void) {
    if (at_os_is_in_memory(folder)) {
        mappings_keep_locks = true;
        return AT_FOLDER_FINE;
    }
    at_folder_fault fault;
    int tries = 100;
    while ((fault = probe_once()) != AT_FOLDER_FINE && errno == ENOENT && --tries)
        continue; /* A sweep has removed the probe's file. */
    return fault;
}
