/* What Python calls through cffi. The build hands this file and every *_api.h, less their
 * preprocessor lines, to cffi's parser, so they hold plain declarations only. Calls that are too
 * hot for cffi are inline functions in the other headers, reached through csrc/python. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    AT_OK,
    AT_WAIT,    /* full or empty: wait for the other side */
    AT_BUSY,    /* a live process holds the lock or role */
    AT_CLOSED,  /* the other side finished on purpose */
    AT_LOST,    /* the other side died or gave up */
    AT_CUT,     /* a lost producer's stream ends here */
    AT_CORRUPT, /* shared memory holds nonsense */
    AT_MISMATCH,
    AT_NO_TOKEN, /* this process cannot show that it lives; see errno */
} at_status;

typedef enum {
    AT_INT8,
    AT_INT16,
    AT_INT32,
    AT_INT64,
    AT_UINT8,
    AT_UINT16,
    AT_UINT32,
    AT_UINT64,
    AT_FLOAT32,
    AT_FLOAT64,
} at_type;

typedef enum {
    AT_RECORD_BYTES = 1,
    AT_RECORD_ARRAY,
    AT_RECORD_SKIP = 5, /* The next record starts at offset 0. */
} at_record_kind;

/* Sizes and offsets of layout.h. */
typedef struct {
    size_t counter_bytes, state_bytes, state_bell, lock_bytes, lock_bell;
    size_t flag_bytes, flag_reason_bytes;
    size_t ring_bytes, ring_readable, ring_writable;
    size_t ring_marks[2]; /* by at_side */
    uint64_t ring_max_capacity, ring_max_count;
    size_t counter_bell, wide_counter_bytes;
} at_layout_facts;
extern const at_layout_facts at_layout;

/* cells.c */
typedef struct {
    const void *indices; /* contiguous, of an integer type */
    at_type index_type;
    int64_t length, stride;
} at_axis;
int64_t at_cells_add_at(void *first, at_type type, const at_axis *axes, int ndim, int64_t count,
                        const void *values, bool one_value);
void at_cells_snapshot(void *first, at_type type, const at_axis *axes, int ndim, void *out);

/* counter.c */
uint32_t at_counter_arm(void *counter, size_t bytes, int64_t target);

/* flag.c */
bool at_flag_set(void *flag, const char *reason, size_t reason_bytes);
size_t at_flag_reason(void *flag, char *out);
void at_flag_note_signal(void *flag, uint32_t number);
uint32_t at_flag_signal(void *flag);

/* lock.c */
at_status at_lock_probe(void *lock);
at_status at_lock_seize(void *lock);
void at_lock_abandon(void *lock);

/* ring.c */
typedef struct {
    uint64_t messages, bytes;
} at_ring_fill;
at_status at_ring_agree(void *ring, uint64_t capacity);
uint64_t at_ring_max_message(uint64_t capacity);
at_status at_ring_measure(void *ring, uint64_t capacity, at_ring_fill *fill);

/* role.c */
typedef enum { AT_PRODUCER, AT_CONSUMER } at_side;
at_status at_role_probe(void *ring, at_side side, uint32_t *generation);
