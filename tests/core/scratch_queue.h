/* A queue for the C tests and the fuzzer, with a folder of its own for the extents. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../csrc/core/queue/queue.h"

/* The core removes a folder that it has emptied, and leaves making it again to Python. */
#define PLACEHOLDER ".keep"

/* A queue whose words name no folder yet has its extents in <stem>.0/0. */
static inline char *make_extent_folder(void) {
    const char *parent = getenv("SCRATCH");
    char name[256];
    snprintf(name, sizeof name, "%s/queue-test-XXXXXX.0", parent ? parent : "/dev/shm");
    close(mkstemps(name, 2));
    if (unlink(name) < 0 || mkdir(name, 0700) < 0 || mkdir(strcat(name, "/0"), 0700) < 0)
        abort();
    int folder = open(name, O_RDONLY);
    close(openat(folder, PLACEHOLDER, O_CREAT | O_RDWR, 0600));
    close(folder);
    return strndup(name, strlen(name) - strlen(".0/0"));
}

/* Returns how many extents there were. With `destroy` it removes them, and the folder. */
static inline int list_extents(const char *stem, bool destroy) {
    char path[256];
    snprintf(path, sizeof path, "%s.0/0", stem);
    DIR *folder = opendir(path);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        count += entry->d_name[0] != '.';
        if (destroy)
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    closedir(folder);
    if (destroy && rmdir(path) == 0) {
        *strrchr(path, '/') = '\0';
        rmdir(path);
    }
    return count;
}

static inline size_t queue_bytes(uint64_t home_bytes) {
    return at_ledger_offset(home_bytes) + sizeof(at_ledger);
}

/* Another process's view of the same queue, or with `is_letters` of its dead letters. */
static inline at_queue_user user_of(void *memory, at_queue_shape shape, bool is_letters) {
    at_ledger *ledger = (at_ledger *)((char *)memory + at_ledger_offset(shape.home_bytes));
    if (is_letters)
        shape =
            (at_queue_shape){sizeof ledger->letters_home, .stem = {shape.stem[0], shape.stem[1]}};
    return (at_queue_user){is_letters ? &ledger->letters : memory, memory, ledger, .shape = shape};
}

/* `memory` is queue_bytes of zeroes. */
static inline at_queue_user open_scratch(void *memory, at_queue_shape shape) {
    shape.stem[0] = shape.stem[1] = make_extent_folder();
    return user_of(memory, shape, false);
}

/* Returns how many extents were left. */
static inline int close_scratch(at_queue_user *user) {
    at_queue_leave(user);
    int count = list_extents(user->shape.stem[0], true);
    free((char *)user->shape.stem[0]);
    return count;
}
