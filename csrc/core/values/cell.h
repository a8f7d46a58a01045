/* Sequentially consistent operations on one number. Values travel as the cell's bits in the low
 * end of a uint64_t, and integers wrap. Callers pass a constant operation, so that each use
 * compiles to a choice of width and one instruction. */
#pragma once

#include <math.h>
#include <string.h>

#include "layout.h"

#define AT_INLINE static inline __attribute__((always_inline))

typedef enum {
    AT_LOAD,
    AT_STORE,
    AT_EXCHANGE,
    AT_COMPARE_EXCHANGE,
    AT_ADD,
    AT_SUB,
    AT_AND,
    AT_OR,
    AT_XOR,
    AT_MIN,
    AT_MAX,
} at_op;

AT_INLINE bool at_is_float(at_type type) { return type >= AT_FLOAT32; }
AT_INLINE bool at_is_signed(at_type type) { return type <= AT_INT64; }

AT_INLINE unsigned at_width(at_type type) {
    return at_is_float(type) ? 4u << (type - AT_FLOAT32) : 1u << (type & 3);
}

AT_INLINE uint64_t at_mask(at_type type) { return UINT64_MAX >> (64 - 8 * at_width(type)); }

AT_INLINE int64_t at_as_signed(at_type type, uint64_t bits) {
    unsigned unused = 64 - 8 * at_width(type);
    return (int64_t)(bits << unused) >> unused;
}

AT_INLINE double at_as_float(at_type type, uint64_t bits) {
    float narrow;
    double wide;
    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    return type == AT_FLOAT32 ? narrow : wide;
}

AT_INLINE uint64_t at_float_bits(at_type type, double value) {
    uint64_t bits = 0;
    if (type == AT_FLOAT32)
        memcpy(&bits, &(float){(float)value}, sizeof(float));
    else
        memcpy(&bits, &value, sizeof value);
    return bits;
}

#define AT_DEFINE_INSTRUCTION(name, T)                                                             \
    AT_INLINE uint64_t name(_Atomic T *cell, at_op op, T value, T expected) {                      \
        switch (op) {                                                                              \
        case AT_STORE:                                                                             \
            atomic_store_explicit(cell, value, memory_order_seq_cst);                              \
            return 0;                                                                              \
        case AT_EXCHANGE:                                                                          \
            return atomic_exchange_explicit(cell, value, memory_order_seq_cst);                    \
        case AT_COMPARE_EXCHANGE:                                                                  \
            atomic_compare_exchange_strong_explicit(cell, &expected, value, memory_order_seq_cst,  \
                                                    memory_order_seq_cst);                         \
            return expected;                                                                       \
        case AT_ADD:                                                                               \
            return atomic_fetch_add_explicit(cell, value, memory_order_seq_cst);                   \
        case AT_SUB:                                                                               \
            return atomic_fetch_sub_explicit(cell, value, memory_order_seq_cst);                   \
        case AT_AND:                                                                               \
            return atomic_fetch_and_explicit(cell, value, memory_order_seq_cst);                   \
        case AT_OR:                                                                                \
            return atomic_fetch_or_explicit(cell, value, memory_order_seq_cst);                    \
        case AT_XOR:                                                                               \
            return atomic_fetch_xor_explicit(cell, value, memory_order_seq_cst);                   \
        default:                                                                                   \
            return atomic_load_explicit(cell, memory_order_seq_cst);                               \
        }                                                                                          \
    }
AT_DEFINE_INSTRUCTION(at_instruction8, uint8_t)
AT_DEFINE_INSTRUCTION(at_instruction16, uint16_t)
AT_DEFINE_INSTRUCTION(at_instruction32, uint32_t)
AT_DEFINE_INSTRUCTION(at_instruction64, uint64_t)

AT_INLINE uint64_t at_instruction(void *cell, at_type type, at_op op, uint64_t value,
                                  uint64_t expected) {
    unsigned width = at_width(type);
    if (width == 8)
        return at_instruction64(cell, op, value, expected);
    if (width == 4)
        return at_instruction32(cell, op, (uint32_t)value, (uint32_t)expected);
    if (width == 2)
        return at_instruction16(cell, op, (uint16_t)value, (uint16_t)expected);
    return at_instruction8(cell, op, (uint8_t)value, (uint8_t)expected);
}

/* The operations that have no instruction. As in np.minimum and np.maximum, a NaN wins. */
AT_INLINE uint64_t at_combine(at_type type, at_op op, uint64_t old, uint64_t value) {
    if (at_is_float(type)) {
        double a = at_as_float(type, old), b = at_as_float(type, value);
        if (op == AT_ADD || op == AT_SUB)
            return at_float_bits(type, op == AT_ADD ? a + b : a - b);
        return isnan(b) || (op == AT_MIN ? b < a : b > a) ? value : old;
    }
    bool less =
        at_is_signed(type) ? at_as_signed(type, value) < at_as_signed(type, old) : value < old;
    return less == (op == AT_MIN) ? value : old;
}

/* Returns the previous bits. Only AT_COMPARE_EXCHANGE uses `expected`. */
AT_INLINE uint64_t at_cell_apply(void *cell, at_type type, at_op op, uint64_t value,
                                 uint64_t expected) {
    bool arithmetic = op == AT_ADD || op == AT_SUB;
    if (op != AT_MIN && op != AT_MAX && !(arithmetic && at_is_float(type)))
        return at_instruction(cell, type, op, value, expected);
    uint64_t old, seen = at_instruction(cell, type, AT_LOAD, 0, 0);
    do {
        old = seen;
        seen =
            at_instruction(cell, type, AT_COMPARE_EXCHANGE, at_combine(type, op, old, value), old);
    } while (seen != old);
    return old;
}
