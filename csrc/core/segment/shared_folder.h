/* The words that name an object's folders, one in shared memory and one on disk:
 *
 *   <stem>.<tag>/<secret>
 *
 * Nobody else can list the outer folder, so only holders of the object can reach the inner one,
 * whichever users they are. A folder goes whenever it is empty, and its name is then free for
 * anyone to take. So no name is used twice: a holder makes the next folder under a fresh tag, and
 * then swaps that tag in. A tag is replaced only once its folder has gone, so no file is left
 * behind. */
#pragma once

#include "../base/layout.h"
#include "shared_folder_api.h"

/* All zeroes names no folder. The secret is set once, before the first tag. */
typedef struct {
    _Atomic uint64_t secret, tag[2];
} at_folder_names;

/* `out` has AT_OS_PATH_BYTES. */
void at_folder_path(char *out, const char *stem, at_folder_names *names, int on_disk);
