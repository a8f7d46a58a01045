/* The methods of AtomicDict that concern all its entries. */
#include "calls.h"

/* After this many buckets, or expired units, a pass looks for signals and lets other threads run.
 */
#define BUCKETS_IN_A_BATCH 1024
#define UNITS_IN_A_BATCH 4096
/* An expired entry may be in the hands of another writer, for a moment. */
#define MOST_VAIN_SWEEPS 8

/* _empty() also gives up the extents, where it can. */
PyObject *empty_dict(Dict *self, PyObject *unused) {
    at_dict_spot pass = {0};
    Call call;
    for (bool is_over = false, is_long = false; !is_over; is_long = true) {
        if (!begin_call(self, &call, is_long))
            return NULL;
        at_dict_status status = at_dict_clear(&call.writer, &pass, BUCKETS_IN_A_BATCH);
        is_over = at_dict_is_over(call.writer.dict, pass);
        if (end_call(self, &call, status) == FAILED || PyErr_CheckSignals() < 0)
            return NULL;
    }
    Outcome outcome = AGAIN;
    while (outcome == AGAIN) {
        if (!begin_call(self, &call, false))
            return NULL;
        bool has_grown = (uint32_t)call.writer.dict->shape;
        at_dict_status status = has_grown ? at_dict_shrink(&call.writer) : AT_DICT_UNMET;
        outcome = end_call(self, &call, status == AT_DICT_BUSY ? AT_DICT_UNMET : status);
    }
    return outcome == FAILED ? NULL : NONE();
}

/* Removes what has expired, so that the tallies are right. UNMET if that would mean waiting. */
static Outcome tally(Dict *self, at_dict_fill *fill) {
    uint64_t now = at_os_wall_ns();
    Call call;
    for (int vain = 0, batches = 0; vain < MOST_VAIN_SWEEPS;) {
        if (!begin_call(self, &call, batches))
            return FAILED;
        at_dict_status status = at_dict_tally(call.writer.dict, now, fill);
        if (status == AT_DICT_UNMET && !call.view->home->writable)
            vain = MOST_VAIN_SWEEPS;
        else if (status == AT_DICT_UNMET) {
            status = at_dict_expire(&call.writer, now, UNITS_IN_A_BATCH);
            *(status == AT_DICT_UNMET ? &batches : &vain) += status != AT_DICT_STALE;
            if (status == AT_DICT_OK || status == AT_DICT_BUSY || status == AT_DICT_NO_TOKEN)
                status = AT_DICT_UNMET;
        }
        Outcome outcome = end_call(self, &call, status);
        if (outcome == DONE || outcome == FAILED)
            return outcome;
        if (PyErr_CheckSignals() < 0)
            return FAILED;
    }
    return UNMET;
}

static bool measure(Dict *self, at_dict_fill *fill) {
    Outcome outcome = tally(self, fill);
    if (outcome != UNMET)
        return outcome == DONE;
    at_dict_spot pass = {0};
    *fill = (at_dict_fill){0};
    for (Call call; outcome != DONE && outcome != FAILED;)
        outcome = begin_call(self, &call, true)
                      ? end_call(self, &call, at_dict_count(call.writer.dict, &pass, fill))
                      : FAILED;
    return outcome == DONE;
}

Py_ssize_t dict_length(Dict *self) {
    at_dict_fill fill;
    return measure(self, &fill) ? (Py_ssize_t)fill.entries : -1;
}

/* _measure() -> (entries, bytes, evictions) */
PyObject *measure_dict(Dict *self, PyObject *unused) {
    at_dict_fill fill;
    View *view = measure(self, &fill) ? view_of(self) : NULL;
    if (!view)
        return NULL;
    uint64_t evictions = atomic_load_explicit(&view->dict.head->evictions, memory_order_relaxed);
    Py_DECREF((PyObject *)view);
    return Py_BuildValue("KKK", (unsigned long long)fill.entries, (unsigned long long)fill.bytes,
                         (unsigned long long)evictions);
}

/* A key that has gone meanwhile is left out. */
static Outcome append_item(Dict *self, PyObject *items, PyObject *key_object) {
    at_dict_key key;
    PyObject *value;
    Outcome outcome =
        encode_key(self, key_object, &key) ? fetch(self, &key, TO_LIST, &value) : FAILED;
    if (outcome != DONE)
        return outcome;
    PyObject *item = Py_BuildValue("ON", key_object, value);
    outcome = item && PyList_Append(items, item) == 0 ? DONE : FAILED;
    Py_XDECREF(item);
    return outcome;
}

typedef struct {
    PyObject *list;
    bool with_values;
} Listing;

static Outcome append_keys(Dict *self, Listing listing, const uint64_t *words, uint64_t count) {
    for (uint64_t at = 0; at < count; at += 1 + (words[at] + 7) / 8) {
        PyObject *key = decode_key((const char *)&words[at + 1], words[at]);
        bool ok = key && (listing.with_values ? append_item(self, listing.list, key) != FAILED
                                              : PyList_Append(listing.list, key) == 0);
        Py_XDECREF(key);
        if (!ok)
            return PyErr_Occurred() ? FAILED : raise_corrupt(self);
    }
    return DONE;
}

/* UNMET once the pass is over. */
static Outcome append_bucket(Dict *self, Listing listing, at_dict_spot *pass) {
    uint64_t local[LOCAL_BYTES / 8], *buffer = local, size = LOCAL_BYTES / 8;
    Outcome outcome = AGAIN;
    for (Call call; outcome == AGAIN;) {
        uint64_t words = size;
        outcome = begin_call(self, &call, false)
                      ? end_call(self, &call, at_dict_list(call.writer.dict, pass, buffer, &words))
                      : FAILED;
        if (outcome == DONE && words <= size)
            outcome = append_keys(self, listing, buffer, words);
        else if (outcome == DONE) {
            uint64_t *larger = PyMem_Realloc(buffer == local ? NULL : buffer, 8 * (size = words));
            buffer = larger ? larger : buffer;
            outcome = larger || PyErr_NoMemory() ? AGAIN : FAILED;
        }
    }
    if (buffer != local)
        PyMem_Free(buffer);
    return outcome;
}

/* _snapshot(with_values) -> a list of keys, or of pairs */
PyObject *snapshot_dict(Dict *self, PyObject *with_values) {
    Listing listing = {PyList_New(0), with_values == Py_True};
    at_dict_spot pass = {0};
    for (Outcome outcome; listing.list && (outcome = append_bucket(self, listing, &pass)) != UNMET;)
        if (outcome == FAILED || PyErr_CheckSignals() < 0)
            Py_CLEAR(listing.list);
    return listing.list;
}
