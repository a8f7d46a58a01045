/* The system calls of a queue. An extent's file is called <extent in hex>.message. Failure is a
 * negated errno. */
#pragma once

#include "os.h"

/* Every page is allocated, so that a full file system is an error here and never SIGBUS later. */
int at_os_extent_create(const char *folder, uint64_t extent, uint64_t bytes);

int at_os_extent_open(const char *folder, uint64_t extent);

/* -ENODATA if the file is too short. One on disk is mapped only for reading: a disk that copies on
 * write can run out of room for pages that it has allocated, which a mapping reports as SIGBUS. */
int at_os_extent_map(const char *folder, uint64_t extent, uint64_t bytes, bool on_disk,
                     void **address);

int at_os_write(int fd, const char *bytes, size_t length, int64_t offset);

/* Readies private memory that is about to be overwritten. Fresh pages would otherwise fault one at
 * a time, which takes several times as long as the copy. */
void at_os_prefault(char *bytes, size_t length);

/* Removes a file, and then the folder and the one around it if they are empty. */
void at_os_remove_inside(const char *folder, const char *name);

/* The same for an extent. Truncating it frees its pages even if idle processes still map them. */
void at_os_extent_remove(const char *folder, uint64_t extent, bool truncates);
