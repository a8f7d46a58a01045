/* The files of a queue's chunks. */
#include "queue_chunks.h"

#include <errno.h>

#include "../os/queue_files.h"

/* Tags are serial numbers times this, so that damage is unlikely to turn one into another. */
#define TAG_SCATTER UINT64_C(0x9e3779b97f4a7c15)

typedef struct {
    char path[AT_OS_PATH_BYTES];
} Folder;

static Folder folder_of(const at_turn *turn, uint64_t chunk) {
    Folder folder;
    int on_disk = chunk & AT_CHUNK_ON_DISK;
    at_folder_path(folder.path, turn->user->shape.stem[on_disk], &turn->user->queue->folders,
                   on_disk);
    return folder;
}

static at_queue_status outcome(at_turn *turn, uint64_t chunk, int result) {
    turn->error = -result;
    turn->failed_chunk = chunk;
    return result < 0 ? AT_QUEUE_FAILED : AT_QUEUE_OK;
}

/* The view is cleared first and set last, because another thread may fork at any moment. */
void at_chunk_unmap(at_queue_view *view) {
    uint64_t chunk = view->chunk;
    view->chunk = AT_CHUNK_HOME;
    atomic_signal_fence(memory_order_seq_cst);
    if (chunk != AT_CHUNK_HOME)
        at_os_unmap(view->mapping, at_file_chunk_bytes(chunk));
    if (chunk & AT_CHUNK_ON_DISK)
        at_os_close_if_ours(view->file);
}

at_queue_status at_chunk_map(at_turn *turn) {
    at_queue_view *view = &turn->user->view[turn->side];
    uint64_t chunk = turn->place.at.chunk;
    at_chunk_unmap(view);
    void *mapping;
    int result = at_os_chunk_map(folder_of(turn, chunk).path, chunk, at_file_chunk_bytes(chunk),
                                 chunk & AT_CHUNK_ON_DISK, &mapping);
    view->file.fd = -1;
    if (result == 0) {
        view->mapping = mapping;
        atomic_signal_fence(memory_order_seq_cst);
        view->chunk = chunk;
    }
    return outcome(turn, chunk, result);
}

void at_chunk_write_to_disk(at_turn *turn, char *place, const void *bytes, size_t length) {
    at_queue_view *view = &turn->user->view[turn->side];
    if (turn->write_failed)
        return;
    int result = 0;
    if (!at_os_is_still_ours(view->file) &&
        (result = at_os_chunk_open(folder_of(turn, view->chunk).path, view->chunk)) >= 0)
        view->file = at_os_keep(result);
    if (result >= 0)
        result = at_os_write(view->file.fd, bytes, length, place - view->mapping);
    turn->write_failed = outcome(turn, view->chunk, result) != AT_QUEUE_OK;
}

at_queue_status at_chunk_make(at_turn *turn, uint64_t least_bytes, uint64_t *chunk) {
    uint64_t bytes = turn->growth.bytes > least_bytes ? turn->growth.bytes : least_bytes;
    uint64_t pages = (bytes + AT_CHUNK_PAGE - 1) / AT_CHUNK_PAGE;
    if (pages > AT_CHUNK_MOST_PAGES)
        return outcome(turn, turn->growth.on_disk, -EFBIG);
    uint64_t serial =
        atomic_fetch_add_explicit(&turn->user->queue->chunks_made, 1, memory_order_relaxed) + 1;
    *chunk = (serial * TAG_SCATTER) << AT_CHUNK_TAG_SHIFT | pages << 1 | turn->growth.on_disk;
    RELAXED_STORE(&at_own_side(turn)->loose_chunk, *chunk);
    return outcome(turn, *chunk,
                   at_os_chunk_create(folder_of(turn, *chunk).path, *chunk, pages * AT_CHUNK_PAGE));
}

void at_chunk_settle(at_turn *turn) {
    at_queue_view *view = &turn->user->view[turn->side];
    _Atomic uint64_t *loose = &at_own_side(turn)->loose_chunk;
    uint64_t chunk = RELAXED_LOAD(loose);
    at_place committed;
    at_place_read_own(at_own_end(turn), &committed);
    if (chunk != AT_CHUNK_HOME && chunk != committed.at.chunk) {
        if (view->chunk == chunk)
            at_chunk_unmap(view);
        at_os_chunk_remove(folder_of(turn, chunk).path, chunk);
    }
    RELAXED_STORE(loose, AT_CHUNK_HOME);
}

void at_queue_leave(at_queue_user *user) {
    at_chunk_unmap(&user->view[AT_PRODUCER]);
    at_chunk_unmap(&user->view[AT_CONSUMER]);
}
