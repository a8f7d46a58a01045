#define _GNU_SOURCE
#include "queue_files.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "result.h"

#define LEAST_PREFAULT_BYTES (256 << 10)
#define LEAST_HUGE_BYTES (4 << 20)
#define POPULATE_WRITE 23 /* MADV_POPULATE_WRITE, which kernels before 5.14 refuse */

static bool name_chunk(char *path, const char *folder, uint64_t chunk) {
    return snprintf(path, AT_OS_PATH_BYTES, "%s/%" PRIx64 ".message", folder, chunk) <
           AT_OS_PATH_BYTES;
}

static int open_chunk(const char *folder, uint64_t chunk, bool create) {
    char path[AT_OS_PATH_BYTES];
    return name_chunk(path, folder, chunk) ? at_os_open_own(path, create) : -ENAMETOOLONG;
}

int at_os_chunk_create(const char *folder, uint64_t chunk, uint64_t bytes) {
    int fd = open_chunk(folder, chunk, true);
    if (fd < 0)
        return fd;
    int result = at_os_allocate(fd, (int64_t)bytes);
    close(fd);
    return result;
}

int at_os_chunk_map(const char *folder, uint64_t chunk, uint64_t bytes, bool populate,
                    void **address) {
    int fd = open_chunk(folder, chunk, false), result = -ENODATA;
    if (fd < 0)
        return fd;
    if (lseek(fd, 0, SEEK_END) >= (off_t)bytes) {
        int flags = MAP_SHARED | (populate ? MAP_POPULATE : 0);
        *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
        result = *address == MAP_FAILED ? -errno : 0;
    }
    close(fd);
    return result;
}

void at_os_chunk_remove(const char *folder, uint64_t chunk) {
    char path[AT_OS_PATH_BYTES];
    if (!name_chunk(path, folder, chunk))
        return;
    int fd = at_os_open_own(path, false);
    if (fd >= 0) {
        (void)!ftruncate(fd, 0); /* If this fails, the pages go with the last mapping. */
        close(fd);
    }
    unlink(path);
    rmdir(folder);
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
