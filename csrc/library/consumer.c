#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dtypes.h"
#include "end.h"

struct atomics_consumer {
    at_library_end end;
    at_array array; /* These two are of the last array that it has shown. */
    char *dtype;
};

static atomics_status claim(void *end) { return at_library_claim(end, AT_CONSUMER); }

atomics_status atomics_consumer_open(const char *name, double seconds, atomics_consumer **rx) {
    AT_REQUIRE_POINTER(rx);
    atomics_status status;
    *rx = at_object_open(&(at_kind){"Ring", sizeof **rx, claim}, name, seconds, &status);
    return status;
}

static void close_consumer(atomics_consumer *rx, bool on_purpose) {
    if (rx)
        free(rx->dtype);
    at_library_close((at_library_end *)rx, on_purpose);
}

void atomics_consumer_close(atomics_consumer *rx) { close_consumer(rx, true); }

void atomics_consumer_abandon(atomics_consumer *rx) { close_consumer(rx, false); }

atomics_status atomics_consumer_abort_on(atomics_consumer *rx, atomics_flag *flag) {
    AT_REQUIRE_POINTER(rx);
    AT_REQUIRE_POINTER(flag);
    at_library_abort_on(&rx->end, flag);
    return ATOMICS_OK;
}

atomics_status atomics_consumer_wait_for_peer(atomics_consumer *rx, double seconds) {
    AT_REQUIRE_POINTER(rx);
    return at_library_wait_for_peer(&rx->end, seconds);
}

static atomics_status show_array(atomics_consumer *rx, const at_record *record,
                                 atomics_message *message) {
    at_array *array = &rx->array;
    size_t prefix_bytes = at_array_read_prefix(array, record->payload, record->length);
    uint64_t overhead = at_array_payload_bytes(prefix_bytes, 0);
    if (!prefix_bytes || overhead > record->length)
        return at_library_damaged(&rx->end);
    at_json spelling = {array->dtype, array->dtype + array->dtype_bytes};
    if (!at_dtype_agrees(spelling, array, record->length - overhead))
        return at_library_damaged(&rx->end);
    if (!at_dtype_tell(spelling, &rx->dtype))
        return at_fail_system(ENOMEM, "read from ring", rx->end.object.name);
    *message = (atomics_message){at_array_data(record->payload, prefix_bytes),
                                 record->length - overhead,
                                 rx->dtype,
                                 array->ndim,
                                 array->shape,
                                 array->fortran};
    return ATOMICS_OK;
}

atomics_status atomics_borrow(atomics_consumer *rx, double seconds, atomics_message *message) {
    AT_REQUIRE_POINTER(rx);
    AT_REQUIRE_POINTER(message);
    at_library_end *end = &rx->end;
    atomics_status status = at_library_try(end, AT_CONSUMER, &end->record, seconds)
                                ? ATOMICS_OK
                                : at_library_find_slowly(end, &end->record, seconds);
    if (status != ATOMICS_OK)
        return status;
    if (end->record.kind == AT_RECORD_BYTES)
        *message = (atomics_message){.data = end->record.payload, .size = end->record.length};
    else
        status = show_array(rx, &end->record, message);
    end->in_record = status == ATOMICS_OK;
    return status;
}

atomics_status atomics_release(atomics_consumer *rx) {
    AT_REQUIRE_POINTER(rx);
    return at_library_leave(&rx->end, true);
}

__attribute__((noinline)) static atomics_status get_slowly(atomics_consumer *rx, void *buffer,
                                                           size_t capacity, double seconds,
                                                           atomics_message *message) {
    atomics_status status = atomics_borrow(rx, seconds, message);
    if (status != ATOMICS_OK)
        return status;
    bool fits = message->size <= capacity;
    if (fits && message->size)
        memcpy(buffer, message->data, message->size);
    message->data = fits ? buffer : NULL;
    at_library_leave(&rx->end, fits);
    return fits ? ATOMICS_OK
                : at_fail(ATOMICS_TOO_LARGE,
                          "the next message of ring '%s' has %zu bytes, and the buffer holds %zu",
                          rx->end.object.name, message->size, capacity);
}

atomics_status atomics_get(atomics_consumer *rx, void *buffer, size_t capacity, double seconds,
                           atomics_message *message) {
    AT_REQUIRE_POINTER(rx);
    if (capacity) { /* An empty std::vector has no data. */
        AT_REQUIRE_POINTER(buffer);
    }
    AT_REQUIRE_POINTER(message);
    at_record record;
    if (!capacity || !at_library_try(&rx->end, AT_CONSUMER, &record, seconds) ||
        record.kind != AT_RECORD_BYTES || record.length > capacity)
        return get_slowly(rx, buffer, capacity, seconds, message);
    *message = (atomics_message){.data = buffer, .size = record.length};
    memcpy(buffer, record.payload, record.length);
    at_library_publish(&rx->end, &record);
    return ATOMICS_OK;
}
