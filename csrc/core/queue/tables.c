/* The files that hold a queue's slots, beyond the first few. Each is four times the last. */
#include "slots.h"

#include <errno.h>

#include "../../os/queue_files.h"

static uint64_t bytes_of(int level) { return at_table_slots(level) * sizeof(at_slot); }

/* Only damage replaces a table in which this process holds a slot. That mapping has to stay. */
void at_tables_unmap(at_queue_user *user, at_tables *tables, int from_level) {
    while (tables->levels > from_level) {
        int level = --tables->levels;
        atomic_signal_fence(memory_order_seq_cst); /* Another thread may fork at any moment. */
        bool is_receivers = tables == &user->view[AT_CONSUMER].tables;
        if (level && !(is_receivers && ORDERED_LOAD(&user->slots_held[level])))
            at_os_unmap(tables->slots[level], bytes_of(level));
    }
}

at_queue_status at_tables_map(at_queue_op *op, at_tables *tables) {
    at_ledger *ledger = op->user->ledger;
    tables->slots[0] = ledger->slots;
    tables->levels += !tables->levels;
    for (int level = 1; level < AT_SLOT_LEVELS;) {
        uint64_t file = ORDERED_LOAD(&ledger->tables[level - 1]);
        if (level < tables->levels && tables->files[level] == file) {
            level++;
            continue;
        }
        at_tables_unmap(op->user, tables, level);
        if (!file)
            break;
        void *mapping;
        int result = at_os_extent_map(at_folder_of(op->user, file).path, file, bytes_of(level),
                                      false, &mapping);
        if (result < 0 && file == ORDERED_LOAD(&ledger->tables[level - 1]))
            return at_extent_outcome(op, file, result);
        if (result == 0) {
            tables->slots[level] = mapping;
            tables->files[level] = file;
            atomic_signal_fence(memory_order_seq_cst);
            tables->levels++;
        }
    }
    return AT_QUEUE_OK;
}

static bool is_unused(const at_tables *tables, int level) {
    for (at_slot *slot = tables->slots[level]; slot < tables->slots[level] + at_table_slots(level);
         slot++)
        if (ORDERED_LOAD(&slot->state) || ORDERED_LOAD(&slot->extent))
            return false;
    return true;
}

/* Others may be reading the file without a lock, so its pages go only with its last mapping. */
void at_tables_trim(at_queue_op *op) {
    at_tables *tables = at_own_tables(op);
    for (int level; (level = tables->levels - 1) && is_unused(tables, level);) {
        uint64_t file = tables->files[level];
        ORDERED_STORE(&op->user->ledger->tables[level - 1], 0);
        at_tables_unmap(op->user, tables, level);
        at_os_extent_remove(at_folder_of(op->user, file).path, file, false);
    }
}

static at_queue_status add_table(at_queue_op *op) {
    op->source.slot = NULL;
    at_queue_status status = at_slots_find_free(op);
    int level = at_own_tables(op)->levels;
    if (status != AT_QUEUE_NO_ROOM || op->growth.bytes != bytes_of(level))
        return status == AT_QUEUE_NO_ROOM ? AT_QUEUE_OK : status;
    if (level == AT_SLOT_LEVELS)
        return at_extent_outcome(op, AT_EXTENT_HOME, -EFBIG);
    uint64_t file;
    if ((status = at_extent_make(op, 0, &file)) == AT_QUEUE_OK) {
        /* After a death between these, the file is a stray, which a sweep finds. */
        ORDERED_STORE(&at_own_side(op)->loose_extent, AT_EXTENT_HOME);
        ORDERED_STORE(&op->user->ledger->tables[level - 1], file);
        RELAXED_STORE(&op->user->ledger->table_made_at, at_os_now_ns());
    }
    return status;
}

at_queue_status at_queue_add_table(at_queue_op *op) {
    at_queue_status status = at_queue_op_lock(op);
    if (status == AT_QUEUE_OK) {
        status = add_table(op);
        at_queue_cancel(op);
    }
    return status;
}

uint64_t at_queue_next_table_bytes(const at_queue_user *user) {
    int level = 1;
    while (level < AT_SLOT_LEVELS && ORDERED_LOAD(&user->ledger->tables[level - 1]))
        level++;
    return bytes_of(level);
}
