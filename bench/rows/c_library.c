/* The loops of programs that use the public header. */
#include <atomics.h>

int send_bytes(atomics_producer *tx, const char *message, size_t size, uint64_t count) {
    atomics_status status = ATOMICS_OK;
    while (count-- && !status)
        status = atomics_put(tx, message, size, -1);
    return status;
}

int receive_bytes(atomics_consumer *rx, char *buffer, size_t size, uint64_t count) {
    atomics_status status = ATOMICS_OK;
    atomics_message message;
    while (count-- && !status)
        status = atomics_get(rx, buffer, size, -1, &message);
    return status;
}

/* Each frame has its number in its first word. */
int send_frames(atomics_producer *tx, int64_t size, uint64_t count) {
    for (uint64_t number = 0; number < count; number++) {
        void *frame;
        if (atomics_reserve_array(tx, "uint8", 1, &size, -1, &frame))
            return 1;
        *(uint64_t *)frame = number;
        atomics_commit(tx);
    }
    return 0;
}

int receive_frames(atomics_consumer *rx, uint64_t count) {
    atomics_message frame;
    for (uint64_t number = 0; number < count; number++)
        if (atomics_borrow(rx, -1, &frame) || *(const uint64_t *)frame.data != number ||
            atomics_release(rx))
            return 1;
    return 0;
}
