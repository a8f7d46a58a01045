#define _XOPEN_SOURCE 700
#include "object.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "waiting.h"

/* Every kind that the library opens is at this version of its layout. */
#define KNOWN_VERSION 1
/* A name has no bell, so an open that waits for one looks this often. */
#define NAME_POLL_NS 10000000
/* Another process has a name's lock for microseconds, unless it is stopped. */
#define BUSY_POLL_NS 1000000
#define BUSY_PATIENCE_NS 250000000
#define PATH_BYTES (AT_OS_PATH_BYTES + AT_MAX_NAME_BYTES)

static const char *stated_folder(void) {
    const char *stated = getenv("ATOMICS_DIR");
    return stated && *stated ? stated : at_os_folder();
}

static _Atomic bool has_folder;

static void use_folder(void) {
    char folder[PATH_MAX];
    if (realpath(stated_folder(), folder))
        at_os_use_folder(folder);
    at_os_examine_folder(); /* What is stored opens even where nothing new may be made. */
    has_folder = true;
}

/* The folder is fixed by the first open that finds it. */
static atomics_status prepare_process(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char folder[PATH_MAX];
    if (!has_folder && !realpath(stated_folder(), folder))
        return at_fail_system(errno, "use the folder of shared objects (ATOMICS_DIR)",
                              stated_folder());
    pthread_once(&once, use_folder);
    return ATOMICS_OK;
}

typedef struct {
    char name[PATH_BYTES], segment[PATH_BYTES];
} Paths;

static Paths paths_of(const at_object *object) {
    Paths paths;
    char id[AT_SEGMENT_ID_BYTES];
    at_segment_id(id, object->nonce, object->inode);
    snprintf(paths.name, PATH_BYTES, "%s/%s%s", at_os_folder(), at_name_prefix, object->name);
    snprintf(paths.segment, PATH_BYTES, "%s/%s%s", at_os_folder(), at_segment_prefix, id);
    return paths;
}

/* Frees a name that does not persist, unless somebody else needs it. As at_remove_name. */
static int expire(const at_object *object, const Paths *paths) {
    if (!object->is_transient)
        return AT_NAME_HELD;
    uint64_t deadline = at_os_now_ns() + BUSY_PATIENCE_NS;
    int outcome;
    while ((outcome = at_remove_name(paths->name, paths->segment, true)) == AT_NAME_BUSY &&
           at_os_now_ns() < deadline)
        at_sleep_for(BUSY_POLL_NS);
    return outcome;
}

static void unmap(at_object *object) {
    if (object->start)
        at_os_unmap(object->start, object->bytes);
    object->start = NULL;
}

static void let_go(at_object *object) {
    unmap(object);
    at_os_close_if_ours(object->hold);
    Paths paths = paths_of(object);
    expire(object, &paths);
    at_reclaim(paths.segment);
}

atomics_status at_object_damaged(const at_object *object) {
    return at_fail(ATOMICS_CORRUPT, "'%s' has a damaged header, or was not made by atomics",
                   object->name);
}

atomics_status at_object_read(at_object *object, const char *kind) {
    at_header_view view;
    at_status intact = at_header_read(object->start, object->bytes, &view);
    if (intact == AT_CORRUPT)
        return at_object_damaged(object);
    const char *text = object->start + view.description_offset;
    at_json description = {text, text + view.description_bytes};
    at_json found = at_json_text(at_json_item(description, 1));
    if (!found.start || !at_json_number(at_json_item(description, 0), &object->nonce))
        return at_object_damaged(object);
    object->traits = at_json_item(description, 2);
    object->is_transient =
        intact == AT_OK && at_json_member(object->traits, "transient_name").start;
    if (!at_json_equals(found, kind))
        return intact != AT_OK ? at_object_damaged(object)
                               : at_fail(ATOMICS_MISMATCH, "'%s' is of kind %.*s, not %s",
                                         object->name, at_json_bytes(found), found.start, kind);
    if (view.version > KNOWN_VERSION) /* A later version may have another checksum. */
        return at_fail(ATOMICS_MISMATCH,
                       "'%s' has layout version %u, and this library has version %d of %s: "
                       "link this program with the release of atomics that made it",
                       object->name, (unsigned)view.version, KNOWN_VERSION, kind);
    if (intact != AT_OK || !view.version || !object->traits.start)
        return at_object_damaged(object);
    object->payload = object->start + view.payload_offset;
    object->payload_bytes = view.payload_bytes;
    return ATOMICS_OK;
}

static atomics_status map_and_hold(at_object *object, const char *kind, int fd) {
    void *start;
    object->inode = at_os_keep(fd).inode;
    object->is_transient = false;
    if (!(object->bytes = at_os_size(fd)))
        return at_object_damaged(object);
    int result = at_os_map(fd, object->bytes, true, &start);
    if (result < 0)
        return at_fail_system(-result, "map", object->name);
    object->start = start;
    atomics_status status = at_object_read(object, kind);
    Paths paths = paths_of(object);
    int outcome = expire(object, &paths); /* Its last holder may have been killed. */
    if (outcome == AT_NAME_BUSY)
        return at_fail(ATOMICS_TIMED_OUT,
                       "a process that may be stopped is opening or closing '%s'", object->name);
    if (outcome != AT_NAME_REMOVED && status != ATOMICS_OK)
        return status;
    result = outcome == AT_NAME_REMOVED ? -ENOENT : -EINTR;
    while (result == -EINTR)
        result = at_hold(fd, paths.name, paths.segment);
    if (result >= 0 && (result = at_os_keep_hold(fd, &object->hold)) >= 0)
        return ATOMICS_OK;
    at_os_unlock_all(fd);
    let_go(object);
    return result == -ENOENT ? ATOMICS_NOT_FOUND : at_fail_system(-result, "hold", object->name);
}

static atomics_status attach(at_object *object, const char *kind) {
    int fd = at_os_open_own(paths_of(object).name, false);
    if (fd == -ENOENT)
        return ATOMICS_NOT_FOUND;
    if (fd < 0)
        return at_fail_system(-fd, fd == -EACCES ? "use another user's file" : "open",
                              object->name);
    atomics_status status = map_and_hold(object, kind, fd);
    int number = errno;
    if (status != ATOMICS_OK)
        unmap(object);
    at_os_close(fd);
    errno = number;
    return status;
}

static atomics_status await_name(at_object *object, const char *kind, double seconds) {
    at_waiting waiting;
    atomics_status status = at_waiting_begin(&waiting, seconds, NULL);
    if (status != ATOMICS_OK || (status = prepare_process()) != ATOMICS_OK)
        return status;
    while ((status = attach(object, kind)) == ATOMICS_NOT_FOUND || status == ATOMICS_TIMED_OUT) {
        /* A name that is there again has just passed to another object. */
        if (status == ATOMICS_NOT_FOUND && at_os_exists(paths_of(object).name))
            continue;
        if (at_os_now_ns() >= waiting.deadline_ns)
            return status == ATOMICS_TIMED_OUT
                       ? status
                       : at_fail(status, "no shared object is named '%s' in %s", object->name,
                                 at_os_folder());
        at_waiting_sleep(&waiting, at_watch_nothing(), NAME_POLL_NS);
    }
    return status;
}

static atomics_status check_name(const char *name) {
    if (!name)
        return at_fail(ATOMICS_INVALID, "the name is a null pointer");
    if (!at_is_name(name, strlen(name)))
        return at_fail(ATOMICS_INVALID, "a name is 1 to %d bytes without '/', not '%s'",
                       AT_MAX_NAME_BYTES, name);
    return ATOMICS_OK;
}

void *at_object_open(const at_kind *kind, const char *name, double seconds,
                     atomics_status *status) {
    if ((*status = check_name(name)) != ATOMICS_OK)
        return NULL;
    /* Two ends in one process must not share a cache line. */
    size_t bytes = (kind->handle_bytes + AT_LINE - 1) / AT_LINE * AT_LINE;
    at_object *object = aligned_alloc(AT_LINE, bytes);
    if (!object) {
        *status = at_fail_system(ENOMEM, "open", name);
        return NULL;
    }
    memset(object, 0, bytes);
    strcpy(object->name, name);
    object->hold.fd = -1;
    if ((*status = await_name(object, kind->name, seconds)) == ATOMICS_OK &&
        (*status = kind->configure(object)) == ATOMICS_OK)
        return object;
    int number = errno;
    at_object_close(object);
    errno = number;
    return NULL;
}

void at_object_close(void *handle) {
    at_object *object = handle;
    if (object && object->start)
        let_go(object);
    free(object);
}
