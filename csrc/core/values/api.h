/* Numbers and flags, as Python calls them through cffi. */
#pragma once

#include "../base/api.h"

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

typedef struct {
    size_t counter_bytes, wide_counter_bytes, counter_bell, flag_bytes, flag_reason_bytes;
} at_values_layout_facts;
extern const at_values_layout_facts at_values_layout;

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
