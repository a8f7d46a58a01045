#include "rlock.h"

uint64_t at_this_thread(void) {
    static _Atomic uint64_t threads;
    static _Thread_local uint64_t number;
    if (!number)
        number = atomic_fetch_add_explicit(&threads, 1, memory_order_relaxed) + 1;
    return number;
}
