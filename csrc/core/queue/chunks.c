/* The files of a queue's chunks. */
#include "slots.h"

#include <errno.h>

#include "../../os/queue_files.h"

/* Tags are serial numbers times this, so that damage is unlikely to turn one into another. */
#define TAG_SCATTER UINT64_C(0x9e3779b97f4a7c15)

at_folder at_folder_of(const at_queue_user *user, uint64_t chunk) {
    at_folder folder;
    int on_disk = chunk & AT_CHUNK_ON_DISK;
    at_folder_path(folder.path, user->shape.stem[on_disk], &user->main->folders, on_disk);
    return folder;
}

at_queue_status at_chunk_outcome(at_turn *turn, uint64_t chunk, int result) {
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
    int result = at_os_chunk_map(at_folder_of(turn->user, chunk).path, chunk,
                                 at_file_chunk_bytes(chunk), chunk & AT_CHUNK_ON_DISK, &mapping);
    view->file.fd = -1;
    if (result == 0) {
        view->mapping = mapping;
        atomic_signal_fence(memory_order_seq_cst);
        view->chunk = chunk;
    }
    return at_chunk_outcome(turn, chunk, result);
}

void at_chunk_write_to_disk(at_turn *turn, char *place, const void *bytes, size_t length) {
    at_queue_view *view = &turn->user->view[turn->side];
    if (turn->write_failed)
        return;
    int result = 0;
    if (!at_os_is_still_ours(view->file) &&
        (result = at_os_chunk_open(at_folder_of(turn->user, view->chunk).path, view->chunk)) >= 0)
        view->file = at_os_keep(result);
    if (result >= 0)
        result = at_os_write(view->file.fd, bytes, length, place - view->mapping);
    turn->write_failed = at_chunk_outcome(turn, view->chunk, result) != AT_QUEUE_OK;
}

at_queue_status at_chunk_make(at_turn *turn, uint64_t least_bytes, uint64_t *chunk) {
    uint64_t bytes = turn->growth.bytes > least_bytes ? turn->growth.bytes : least_bytes;
    uint64_t pages = (bytes + AT_CHUNK_PAGE - 1) / AT_CHUNK_PAGE;
    if (pages > AT_CHUNK_MOST_PAGES)
        return at_chunk_outcome(turn, turn->growth.on_disk, -EFBIG);
    uint64_t serial =
        atomic_fetch_add_explicit(&turn->user->main->chunks_made, 1, memory_order_relaxed) + 1;
    *chunk = (serial * TAG_SCATTER) << AT_CHUNK_TAG_SHIFT | pages << 1 | turn->growth.on_disk;
    RELAXED_STORE(&at_own_side(turn)->loose_chunk, *chunk);
    return at_chunk_outcome(
        turn, *chunk,
        at_os_chunk_create(at_folder_of(turn->user, *chunk).path, *chunk, pages * AT_CHUNK_PAGE));
}

/* Only damage names a chunk that another end stands in, whose users would then get SIGBUS. */
static bool has_an_end(const at_queue_user *user, uint64_t chunk) {
    at_place place;
    for (int i = 0; i < 4; i++) {
        at_place_read(&(i < 2 ? user->main : &user->ledger->letters)->end[i % 2], &place);
        if (place.at.chunk == chunk)
            return true;
    }
    return false;
}

bool at_chunk_remove_unless_needed(at_turn *turn, uint64_t chunk) {
    at_queue_view *view = &turn->user->view[turn->side];
    at_place committed;
    at_place_read_own(at_own_end(turn), &committed);
    if (chunk == AT_CHUNK_HOME || chunk == committed.at.chunk ||
        (turn->side == AT_CONSUMER && at_slots_keep(turn, chunk)) || has_an_end(turn->user, chunk))
        return false;
    if (view->chunk == chunk)
        at_chunk_unmap(view);
    at_os_chunk_remove(at_folder_of(turn->user, chunk).path, chunk, true);
    return true;
}

void at_chunk_settle(at_turn *turn) {
    _Atomic uint64_t *loose = &at_own_side(turn)->loose_chunk;
    at_chunk_remove_unless_needed(turn, RELAXED_LOAD(loose));
    RELAXED_STORE(loose, AT_CHUNK_HOME);
}

void at_queue_leave(at_queue_user *user) {
    for (int side = AT_PRODUCER; side <= AT_CONSUMER; side++) {
        at_chunk_unmap(&user->view[side]);
        at_tables_unmap(user, &user->view[side].tables, 0);
    }
}
