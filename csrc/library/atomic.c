#include <inttypes.h>
#include <limits.h>

#include "../core/values/cell.h"
#include "dtypes.h"
#include "object.h"
#include "waiting.h"

struct atomics_atomic {
    at_object object;
    at_type type;
};

static atomics_status configure(void *handle) {
    atomics_atomic *atomic = handle;
    const at_dtype *dtype =
        at_dtype_named(at_json_text(at_json_member(atomic->object.traits, "dtype")));
    if (!dtype || dtype > &at_dtypes[AT_FLOAT64])
        return at_object_damaged(&atomic->object);
    atomic->type = (at_type)(dtype - at_dtypes);
    return at_object_require(&atomic->object, at_width(atomic->type));
}

atomics_status atomics_atomic_open(const char *name, double seconds, atomics_atomic **atomic) {
    AT_REQUIRE_POINTER(atomic);
    static const at_kind kind = {"Atomic", sizeof **atomic, configure};
    atomics_status status;
    *atomic = at_object_open(&kind, name, seconds, &status);
    return status;
}

void atomics_atomic_close(atomics_atomic *atomic) { at_object_close(atomic); }

static atomics_status wrong_dtype(const atomics_atomic *atomic, const char *needed) {
    return at_fail(ATOMICS_MISMATCH, "'%s' has dtype %s, and this call needs %s",
                   atomic->object.name, at_dtypes[atomic->type].spelling, needed);
}

static int64_t as_integer(at_type type, uint64_t bits) {
    return at_is_signed(type) ? at_as_signed(type, bits) : (int64_t)(bits & at_mask(type));
}

static atomics_status check_integer(const atomics_atomic *atomic, int64_t value) {
    if (at_is_float(atomic->type))
        return wrong_dtype(atomic, "an integer");
    if (as_integer(atomic->type, (uint64_t)value) != value)
        return at_fail(ATOMICS_INVALID, "%" PRId64 " is out of range for dtype %s of '%s'", value,
                       at_dtypes[atomic->type].spelling, atomic->object.name);
    return ATOMICS_OK;
}

AT_INLINE atomics_status on_integer(atomics_atomic *atomic, at_op op, int64_t value,
                                    int64_t expected, int64_t *old) {
    atomics_status status = check_integer(atomic, op == AT_ADD ? 0 : value);
    if (status != ATOMICS_OK || (status = check_integer(atomic, expected)) != ATOMICS_OK)
        return status;
    uint64_t bits = at_cell_apply(atomic->object.payload, atomic->type, op, (uint64_t)value,
                                  (uint64_t)expected);
    if (old)
        *old = as_integer(atomic->type, bits);
    return ATOMICS_OK;
}

AT_INLINE atomics_status on_float(atomics_atomic *atomic, at_op op, double value, double *old) {
    at_type type = atomic->type;
    if (!at_is_float(type))
        return wrong_dtype(atomic, "a float");
    uint64_t bits = at_cell_apply(atomic->object.payload, type, op, at_float_bits(type, value), 0);
    if (old)
        *old = at_as_float(type, bits);
    return ATOMICS_OK;
}

atomics_status atomics_atomic_load(atomics_atomic *atomic, int64_t *value) {
    AT_REQUIRE_POINTER(atomic);
    AT_REQUIRE_POINTER(value);
    return on_integer(atomic, AT_LOAD, 0, 0, value);
}

atomics_status atomics_atomic_store(atomics_atomic *atomic, int64_t value) {
    AT_REQUIRE_POINTER(atomic);
    return on_integer(atomic, AT_STORE, value, 0, NULL);
}

atomics_status atomics_atomic_exchange(atomics_atomic *atomic, int64_t value, int64_t *old) {
    AT_REQUIRE_POINTER(atomic);
    return on_integer(atomic, AT_EXCHANGE, value, 0, old);
}

atomics_status atomics_atomic_compare_exchange(atomics_atomic *atomic, int64_t expected,
                                               int64_t value, int64_t *old) {
    AT_REQUIRE_POINTER(atomic);
    return on_integer(atomic, AT_COMPARE_EXCHANGE, value, expected, old);
}

atomics_status atomics_atomic_fetch_add(atomics_atomic *atomic, int64_t amount, int64_t *old) {
    AT_REQUIRE_POINTER(atomic);
    return on_integer(atomic, AT_ADD, amount, 0, old);
}

atomics_status atomics_atomic_load_float(atomics_atomic *atomic, double *value) {
    AT_REQUIRE_POINTER(atomic);
    AT_REQUIRE_POINTER(value);
    return on_float(atomic, AT_LOAD, 0, value);
}

atomics_status atomics_atomic_store_float(atomics_atomic *atomic, double value) {
    AT_REQUIRE_POINTER(atomic);
    return on_float(atomic, AT_STORE, value, NULL);
}

atomics_status atomics_atomic_fetch_add_float(atomics_atomic *atomic, double amount, double *old) {
    AT_REQUIRE_POINTER(atomic);
    return on_float(atomic, AT_ADD, amount, old);
}

static atomics_status check_waitable(const atomics_atomic *atomic) {
    bool is_waitable = !at_is_float(atomic->type) && at_width(atomic->type) >= 4;
    return is_waitable ? ATOMICS_OK : wrong_dtype(atomic, "an integer of 32 or 64 bits");
}

atomics_status atomics_atomic_wait(atomics_atomic *atomic, int64_t expected, double seconds) {
    AT_REQUIRE_POINTER(atomic);
    at_waiting waiting;
    at_watch watch = {atomic->object.payload, (uint32_t)expected, at_width(atomic->type) == 8,
                      (uint32_t)((uint64_t)expected >> 32)};
    atomics_status status = check_waitable(atomic);
    if (status != ATOMICS_OK || (status = check_integer(atomic, expected)) != ATOMICS_OK ||
        (status = at_waiting_begin(&waiting, seconds, NULL)) != ATOMICS_OK)
        return status;
    while (!at_watch_is_stale(&watch) &&
           (status = at_waiting_check(&waiting, "a change of", atomic->object.name)) == ATOMICS_OK)
        if (at_waiting_sleep(&waiting, watch, 0))
            break;
    return status;
}

atomics_status atomics_atomic_notify(atomics_atomic *atomic, int count) {
    AT_REQUIRE_POINTER(atomic);
    atomics_status status = check_waitable(atomic);
    if (status == ATOMICS_OK && count)
        at_os_wake(atomic->object.payload, count < 0 ? INT_MAX : count);
    return status;
}
