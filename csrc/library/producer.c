#include <inttypes.h>
#include <string.h>

#include "dtypes.h"
#include "end.h"

struct atomics_producer {
    at_library_end end;
};

static atomics_status claim(void *end) { return at_library_claim(end, AT_PRODUCER); }

atomics_status atomics_producer_open(const char *name, double seconds, atomics_producer **tx) {
    AT_REQUIRE_POINTER(tx);
    atomics_status status;
    *tx = at_object_open(&(at_kind){"Ring", sizeof **tx, claim}, name, seconds, &status);
    return status;
}

void atomics_producer_close(atomics_producer *tx) { at_library_close((at_library_end *)tx, true); }

void atomics_producer_abandon(atomics_producer *tx) {
    at_library_close((at_library_end *)tx, false);
}

atomics_status atomics_producer_abort_on(atomics_producer *tx, atomics_flag *flag) {
    AT_REQUIRE_POINTER(tx);
    AT_REQUIRE_POINTER(flag);
    at_library_abort_on(&tx->end, flag);
    return ATOMICS_OK;
}

atomics_status atomics_producer_wait_for_peer(atomics_producer *tx, double seconds) {
    AT_REQUIRE_POINTER(tx);
    return at_library_wait_for_peer(&tx->end, seconds);
}

/* After a success, the room is end->record. */
static atomics_status reserve(at_library_end *end, at_record_kind kind, uint64_t length,
                              double seconds) {
    if (length > end->max_message)
        return at_fail(ATOMICS_TOO_LARGE,
                       "a message of %" PRIu64 " bytes exceeds the limit of %" PRIu64
                       " of ring '%s': capacity_bytes must be over twice the largest message",
                       length, end->max_message, end->object.name);
    at_record record = {.kind = kind, .length = length};
    atomics_status status = at_library_try(end, AT_PRODUCER, &record, seconds)
                                ? ATOMICS_OK
                                : at_library_find_slowly(end, &record, seconds);
    if (status == ATOMICS_OK) {
        end->record = record;
        end->in_record = true;
    }
    return status;
}

atomics_status atomics_reserve(atomics_producer *tx, size_t size, double seconds, void **data) {
    AT_REQUIRE_POINTER(tx);
    AT_REQUIRE_POINTER(data);
    atomics_status status = reserve(&tx->end, AT_RECORD_BYTES, size, seconds);
    *data = status == ATOMICS_OK ? tx->end.record.payload : NULL;
    return status;
}

atomics_status atomics_commit(atomics_producer *tx) {
    AT_REQUIRE_POINTER(tx);
    return at_library_leave(&tx->end, true);
}

atomics_status atomics_cancel(atomics_producer *tx) {
    AT_REQUIRE_POINTER(tx);
    return at_library_leave(&tx->end, false);
}

__attribute__((noinline)) static atomics_status put_slowly(at_library_end *end, const void *data,
                                                           size_t size, double seconds) {
    atomics_status status = reserve(end, AT_RECORD_BYTES, size, seconds);
    if (status != ATOMICS_OK)
        return status;
    if (size)
        memcpy(end->record.payload, data, size);
    return at_library_leave(end, true);
}

atomics_status atomics_put(atomics_producer *tx, const void *data, size_t size, double seconds) {
    AT_REQUIRE_POINTER(tx);
    if (size) { /* An empty std::vector has no data. */
        AT_REQUIRE_POINTER(data);
    }
    at_library_end *end = &tx->end;
    at_record record = {.kind = AT_RECORD_BYTES, .length = size};
    if (!size || size > end->max_message || !at_library_try(end, AT_PRODUCER, &record, seconds))
        return put_slowly(end, data, size, seconds);
    memcpy(record.payload, data, size);
    at_library_publish(end, &record);
    return ATOMICS_OK;
}

/* Fills in the array, and the bytes of its data. */
static atomics_status plan(at_array *array, const char *name, int ndim, const int64_t *shape,
                           int64_t *data_bytes) {
    if (!name || (ndim > 0 && !shape))
        return at_fail(ATOMICS_INVALID, "the %s is a null pointer", name ? "shape" : "dtype");
    const at_dtype *dtype = at_dtype_named((at_json){name, name + strlen(name)});
    if (!dtype)
        return at_fail(ATOMICS_INVALID,
                       "'%s' is not a dtype that C can send: use bool, int8 to int64, uint8 to "
                       "uint64, float16 to float64, complex64 or complex128",
                       name);
    if (ndim < 0 || ndim > AT_MAX_AXES)
        return at_fail(ATOMICS_INVALID, "an array has 0 to %d dimensions, not %d", AT_MAX_AXES,
                       ndim);
    *array =
        (at_array){.dtype = dtype->spelling, .dtype_bytes = strlen(dtype->spelling), .ndim = ndim};
    for (int i = 0; i < ndim; i++)
        if ((array->shape[i] = shape[i]) < 0)
            return at_fail(ATOMICS_INVALID, "dimension %d of the shape is negative: %" PRId64, i,
                           shape[i]);
    if ((*data_bytes = at_array_data_bytes(array, dtype->itemsize)) < 0)
        return at_fail(ATOMICS_INVALID, "the shape is too big: its size overflows");
    return ATOMICS_OK;
}

static atomics_status reserve_array(at_library_end *end, const at_array *array, int64_t data_bytes,
                                    double seconds, void **data) {
    size_t prefix_bytes = at_array_prefix_bytes(array);
    atomics_status status =
        reserve(end, AT_RECORD_ARRAY, at_array_payload_bytes(prefix_bytes, data_bytes), seconds);
    if (status == ATOMICS_OK) {
        at_array_write_prefix(array, end->record.payload);
        *data = at_array_data(end->record.payload, prefix_bytes);
    }
    return status;
}

atomics_status atomics_reserve_array(atomics_producer *tx, const char *dtype, int ndim,
                                     const int64_t *shape, double seconds, void **data) {
    AT_REQUIRE_POINTER(tx);
    AT_REQUIRE_POINTER(data);
    at_array array;
    int64_t bytes = 0;
    *data = NULL;
    atomics_status status = plan(&array, dtype, ndim, shape, &bytes);
    return status == ATOMICS_OK ? reserve_array(&tx->end, &array, bytes, seconds, data) : status;
}

atomics_status atomics_put_array(atomics_producer *tx, const char *dtype, int ndim,
                                 const int64_t *shape, const void *data, double seconds) {
    AT_REQUIRE_POINTER(tx);
    at_array array;
    int64_t bytes = 0;
    void *room;
    atomics_status status = plan(&array, dtype, ndim, shape, &bytes);
    if (status != ATOMICS_OK)
        return status;
    if (bytes) {
        AT_REQUIRE_POINTER(data);
    }
    if ((status = reserve_array(&tx->end, &array, bytes, seconds, &room)) != ATOMICS_OK)
        return status;
    if (bytes)
        memcpy(room, data, (size_t)bytes);
    return at_library_leave(&tx->end, true);
}
