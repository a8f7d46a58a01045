#include "../core/values/counter.h"

#include "object.h"
#include "waiting.h"

struct atomics_counter {
    at_object object;
};

static at_counter *shared(atomics_counter *counter) {
    return (at_counter *)counter->object.payload;
}

static atomics_status configure(void *handle) {
    return at_object_require(handle, sizeof(at_counter));
}

atomics_status atomics_counter_open(const char *name, double seconds, atomics_counter **counter) {
    AT_REQUIRE_POINTER(counter);
    static const at_kind kind = {"Counter", sizeof **counter, configure};
    atomics_status status;
    *counter = at_object_open(&kind, name, seconds, &status);
    return status;
}

void atomics_counter_close(atomics_counter *counter) { at_object_close(counter); }

atomics_status atomics_counter_add(atomics_counter *counter, int64_t amount) {
    AT_REQUIRE_POINTER(counter);
    at_counter_add(shared(counter), counter->object.payload_bytes, (uint64_t)amount);
    return ATOMICS_OK;
}

atomics_status atomics_counter_fetch_add(atomics_counter *counter, int64_t amount, int64_t *old) {
    AT_REQUIRE_POINTER(counter);
    AT_REQUIRE_POINTER(old);
    int64_t sum = at_counter_add(shared(counter), counter->object.payload_bytes, (uint64_t)amount);
    *old = (int64_t)((uint64_t)sum - (uint64_t)amount);
    return ATOMICS_OK;
}

atomics_status atomics_counter_load(atomics_counter *counter, int64_t *value) {
    AT_REQUIRE_POINTER(counter);
    AT_REQUIRE_POINTER(value);
    *value = at_counter_load(shared(counter));
    return ATOMICS_OK;
}

atomics_status atomics_counter_store(atomics_counter *counter, int64_t value) {
    AT_REQUIRE_POINTER(counter);
    at_counter_exchange(shared(counter), counter->object.payload_bytes, value);
    return ATOMICS_OK;
}

atomics_status atomics_counter_wait_at_least(atomics_counter *counter, int64_t target,
                                             double seconds) {
    AT_REQUIRE_POINTER(counter);
    at_waiting waiting;
    atomics_status status = at_waiting_begin(&waiting, seconds, NULL);
    while (status == ATOMICS_OK && at_counter_load(shared(counter)) < target &&
           (status = at_waiting_check(&waiting, "counter", counter->object.name)) == ATOMICS_OK) {
        uint32_t armed = at_counter_arm(shared(counter), counter->object.payload_bytes, target);
        if (at_counter_load(shared(counter)) >= target)
            break;
        at_waiting_sleep(&waiting, (at_watch){.word = &shared(counter)->bell, .expected = armed},
                         0);
    }
    return status;
}
