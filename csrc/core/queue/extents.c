/* The files of a queue's extents. */
#include "slots.h"

#include <errno.h>

#include "../../os/queue_files.h"

/* Tags are serial numbers times this, so that damage is unlikely to turn one into another. */
#define TAG_SCATTER UINT64_C(0x9e3779b97f4a7c15)

at_folder at_folder_of(const at_queue_user *user, uint64_t extent) {
    at_folder folder;
    int on_disk = extent & AT_EXTENT_ON_DISK;
    at_folder_path(folder.path, user->shape.stem[on_disk], &user->main->folders, on_disk);
    return folder;
}

at_queue_status at_extent_outcome(at_queue_op *op, uint64_t extent, int result) {
    op->error = -result;
    op->failed_extent = extent;
    return result < 0 ? AT_QUEUE_FAILED : AT_QUEUE_OK;
}

/* The view is cleared first and set last, because another thread may fork at any moment. */
void at_extent_unmap(at_queue_view *view) {
    uint64_t extent = view->extent;
    view->extent = AT_EXTENT_HOME;
    atomic_signal_fence(memory_order_seq_cst);
    if (extent != AT_EXTENT_HOME)
        at_os_unmap(view->mapping, at_file_extent_bytes(extent));
    if (extent & AT_EXTENT_ON_DISK)
        at_os_close_if_ours(view->file);
}

at_queue_status at_extent_map(at_queue_op *op) {
    at_queue_view *view = &op->user->view[op->side];
    uint64_t extent = op->cursor.at.extent;
    at_extent_unmap(view);
    void *mapping;
    int result =
        at_os_extent_map(at_folder_of(op->user, extent).path, extent, at_file_extent_bytes(extent),
                         extent & AT_EXTENT_ON_DISK, &mapping);
    view->file.fd = -1;
    if (result == 0) {
        view->mapping = mapping;
        atomic_signal_fence(memory_order_seq_cst);
        view->extent = extent;
    }
    return at_extent_outcome(op, extent, result);
}

void at_extent_write_to_disk(at_queue_op *op, char *cursor, const void *bytes, size_t length) {
    at_queue_view *view = &op->user->view[op->side];
    if (op->write_failed)
        return;
    int result = 0;
    if (!at_os_is_still_ours(view->file) &&
        (result = at_os_extent_open(at_folder_of(op->user, view->extent).path, view->extent)) >= 0)
        view->file = at_os_keep(result);
    if (result >= 0)
        result = at_os_write(view->file.fd, bytes, length, cursor - view->mapping);
    op->write_failed = at_extent_outcome(op, view->extent, result) != AT_QUEUE_OK;
}

at_queue_status at_extent_make(at_queue_op *op, uint64_t least_bytes, uint64_t *extent) {
    uint64_t bytes = op->growth.bytes > least_bytes ? op->growth.bytes : least_bytes;
    uint64_t pages = (bytes + AT_EXTENT_PAGE - 1) / AT_EXTENT_PAGE;
    if (pages > AT_EXTENT_MOST_PAGES)
        return at_extent_outcome(op, op->growth.on_disk, -EFBIG);
    uint64_t serial =
        atomic_fetch_add_explicit(&op->user->main->extents_made, 1, memory_order_relaxed) + 1;
    *extent = (serial * TAG_SCATTER) << AT_EXTENT_TAG_SHIFT | pages << 1 | op->growth.on_disk;
    RELAXED_STORE(&at_own_side(op)->loose_extent, *extent);
    return at_extent_outcome(
        op, *extent,
        at_os_extent_create(at_folder_of(op->user, *extent).path, *extent, pages * AT_EXTENT_PAGE));
}

/* Only damage names an extent that another end stands in, whose users would then get SIGBUS. */
static bool has_an_end(const at_queue_user *user, uint64_t extent) {
    at_queue_cursor cursor;
    for (int i = 0; i < 4; i++) {
        at_queue_cursor_read(&(i < 2 ? user->main : &user->ledger->letters)->end[i % 2], &cursor);
        if (cursor.at.extent == extent)
            return true;
    }
    return false;
}

bool at_extent_remove_unless_needed(at_queue_op *op, uint64_t extent) {
    at_queue_view *view = &op->user->view[op->side];
    at_queue_cursor committed;
    at_queue_cursor_read_own(at_own_end(op), &committed);
    if (extent == AT_EXTENT_HOME || extent == committed.at.extent ||
        (op->side == AT_CONSUMER && at_slots_keep(op, extent)) || has_an_end(op->user, extent))
        return false;
    if (view->extent == extent)
        at_extent_unmap(view);
    at_os_extent_remove(at_folder_of(op->user, extent).path, extent, true);
    return true;
}

void at_extent_settle(at_queue_op *op) {
    _Atomic uint64_t *loose = &at_own_side(op)->loose_extent;
    at_extent_remove_unless_needed(op, RELAXED_LOAD(loose));
    RELAXED_STORE(loose, AT_EXTENT_HOME);
}

void at_queue_leave(at_queue_user *user) {
    for (int side = AT_PRODUCER; side <= AT_CONSUMER; side++) {
        at_extent_unmap(&user->view[side]);
        at_tables_unmap(user, &user->view[side].tables, 0);
    }
}
