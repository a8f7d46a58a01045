#define _GNU_SOURCE
#include "queue_files.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"
#include "result.h"

#define LEAST_PREFAULT_BYTES (256 << 10)
#define LEAST_HUGE_BYTES (4 << 20)
#define POPULATE_WRITE 23 /* MADV_POPULATE_WRITE, which kernels before 5.14 refuse */

static bool name_extent(char *path, const char *folder, uint64_t extent) {
    return snprintf(path, AT_OS_PATH_BYTES, "%s/%" PRIx64 ".message", folder, extent) <
           AT_OS_PATH_BYTES;
}

int at_os_extent_open(const char *folder, uint64_t extent) {
    char path[AT_OS_PATH_BYTES];
    return name_extent(path, folder, extent) ? at_os_open_regular(path) : -ENAMETOOLONG;
}

int at_os_extent_create(const char *folder, uint64_t extent, uint64_t bytes) {
    char path[AT_OS_PATH_BYTES];
    int fd = name_extent(path, folder, extent) ? at_os_create(path) : -ENAMETOOLONG;
    if (fd < 0)
        return fd;
    /* The folder's secret name keeps out strangers, and lets in holders that have dropped root. */
    int result = or_errno(fchmod(fd, at_os_was_root() ? 0666 : 0600));
    if (result >= 0)
        result = at_os_allocate(fd, 0, (int64_t)bytes);
    close(fd);
    return result;
}

int at_os_extent_map(const char *folder, uint64_t extent, uint64_t bytes, bool on_disk,
                     void **address) {
    int fd = at_os_extent_open(folder, extent), result = -ENODATA;
    if (fd < 0)
        return fd;
    if (lseek(fd, 0, SEEK_END) >= (off_t)bytes) {
        /* Mapping all pages now is quicker than faults. */
        *address =
            on_disk ? mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0)
                    : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
        result = *address == MAP_FAILED ? -errno : 0;
    }
    close(fd);
    return result;
}

int at_os_write(int fd, const char *bytes, size_t length, int64_t offset) {
    for (size_t done = 0; done < length;) {
        ssize_t written = pwrite(fd, bytes + done, length - done, offset + (off_t)done);
        if (written < 0 && errno != EINTR)
            return -errno;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}

static void remove_with_folders(char *path) {
    unlink(path);
    for (int level = 0; level < 2; level++) {
        *strrchr(path, '/') = '\0';
        if (rmdir(path) < 0)
            return;
    }
}

void at_os_remove_inside(const char *folder, const char *name) {
    char path[AT_OS_PATH_BYTES];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) < AT_OS_PATH_BYTES)
        remove_with_folders(path);
}

void at_os_extent_remove(const char *folder, uint64_t extent, bool truncates) {
    char path[AT_OS_PATH_BYTES];
    if (!name_extent(path, folder, extent))
        return;
    int fd = truncates ? at_os_open_regular(path) : -1;
    if (fd >= 0) {
        (void)!ftruncate(fd, 0); /* If this fails, the pages go with the last mapping. */
        close(fd);
    }
    remove_with_folders(path);
}

void at_os_prefault(char *bytes, size_t length) {
    if (length < LEAST_PREFAULT_BYTES)
        return;
    uintptr_t page = (uintptr_t)getpagesize();
    char *start = bytes + -(uintptr_t)bytes % page;
    length = (length - (size_t)(start - bytes)) / page * page;
    unsigned char resident = 0;
    if (mincore(start + length - page, page, &resident) < 0 || resident & 1)
        return; /* The allocator has used it before. */
    if (length >= LEAST_HUGE_BYTES)
        madvise(start, length, MADV_HUGEPAGE);
    madvise(start, length, POPULATE_WRITE);
}
