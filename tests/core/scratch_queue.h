/* A queue for the C tests and the fuzzer, with a folder of its own for the chunks. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../csrc/core/queue.h"

/* The core removes a folder that it has emptied, and leaves making it again to Python. */
#define PLACEHOLDER ".keep"

/* A queue whose words name no folder yet has its chunks in <stem>.0/0. */
static inline char *make_chunk_folder(void) {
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

/* Returns how many chunks there were. With `destroy` it removes them, and the folder. */
static inline int list_chunks(const char *stem, bool destroy) {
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

/* `memory` is zeroes, with room for the home chunk. */
static inline at_queue_user open_scratch(void *memory, at_queue_shape shape) {
    shape.stem[0] = shape.stem[1] = make_chunk_folder();
    return (at_queue_user){.queue = memory, .shape = shape};
}

/* Returns how many chunks were left. */
static inline int close_scratch(at_queue_user *user) {
    at_queue_leave(user);
    int count = list_chunks(user->shape.stem[0], true);
    free((char *)user->shape.stem[0]);
    return count;
}
