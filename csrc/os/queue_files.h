/* The system calls of a queue. A chunk's file is called <chunk in hex>.message. Failure is a
 * negated errno. No descriptor stays open. */
#pragma once

#include "os.h"

/* Every page is allocated, so that a full file system is an error here and never SIGBUS later. */
int at_os_chunk_create(const char *folder, uint64_t chunk, uint64_t bytes);

/* -ENODATA if the file is too short. `populate` maps all pages now, which is quicker than faults.
 */
int at_os_chunk_map(const char *folder, uint64_t chunk, uint64_t bytes, bool populate,
                    void **address);

/* Readies private memory that is about to be overwritten. Fresh pages would otherwise fault one at
 * a time, which takes several times as long as the copy. */
void at_os_prefault(char *bytes, size_t length);

/* Frees its pages even if idle processes still map them, and removes the folder if it is empty. */
void at_os_chunk_remove(const char *folder, uint64_t chunk);
