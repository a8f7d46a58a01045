/* A one-way flag with a reason. The first setter moves `state` off AT_FLAG_CLEAR, which is what
 * "set" means, then writes the reason and publishes its length. Nobody else ever writes the reason,
 * so there is no lock to die with. Waiters sleep on `state` itself. */
#pragma once

#include "layout.h"

static inline bool at_flag_is_set(at_flag *flag) {
    return atomic_load_explicit(&flag->state, memory_order_seq_cst) != AT_FLAG_CLEAR;
}
