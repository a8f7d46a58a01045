/* Operations on many cells of an array. Each cell is atomic; the batch is not. */
#include <stdlib.h>

#include "cell.h"

/* Values are first summed in private memory when there are at least this many for each cell. */
#define TALLY_FROM 2
/* An atomic addition waits for its cache line, so lines are asked for this many additions ahead. */
#define PREFETCH_AHEAD 16

AT_INLINE uint64_t read_bits(const void *items, at_type type, int64_t i) {
    switch (at_width(type)) {
    case 8:
        return ((const uint64_t *)items)[i];
    case 4:
        return ((const uint32_t *)items)[i];
    case 2:
        return ((const uint16_t *)items)[i];
    default:
        return ((const uint8_t *)items)[i];
    }
}

/* Finds the offset that the i-th index of every axis names; false if one is out of range. */
AT_INLINE bool locate(const at_axis *axes, int ndim, int64_t i, int64_t *offset) {
    *offset = 0;
    for (const at_axis *axis = axes; axis < axes + ndim; axis++) {
        uint64_t index = read_bits(axis->indices, axis->index_type, i);
        if (at_is_signed(axis->index_type)) {
            int64_t given = at_as_signed(axis->index_type, index);
            index = (uint64_t)(given < 0 ? given + axis->length : given);
        }
        if (index >= (uint64_t)axis->length)
            return false;
        *offset += (int64_t)index * axis->stride;
    }
    return true;
}

typedef void *(*visitor)(void *cell, at_type type, void *cursor);

/* Visits every cell in C order, threading a cursor through. */
static void *walk(char *first, at_type type, const at_axis *axes, int ndim, visitor visit,
                  void *cursor) {
    if (ndim == 0)
        return visit(first, type, cursor);
    for (int64_t i = 0; i < axes->length; i++)
        cursor = walk(first + i * axes->stride, type, axes + 1, ndim - 1, visit, cursor);
    return cursor;
}

typedef struct {
    int64_t count;
    const void *values;
    bool one_value;
} batch;

AT_INLINE uint64_t value_of(batch work, at_type type, int64_t i) {
    return read_bits(work.values, type, work.one_value ? 0 : i);
}

AT_INLINE int64_t add_each(char *first, at_type type, const at_axis *axes, int ndim, batch work) {
    int64_t offset;
    for (int64_t i = 0; i < work.count; i++)
        if (!locate(axes, ndim, i, &offset))
            return i;
    for (int64_t i = 0; i < work.count; i++) {
        if (i + PREFETCH_AHEAD < work.count && locate(axes, ndim, i + PREFETCH_AHEAD, &offset))
            __builtin_prefetch(first + offset, 1);
        if (!locate(axes, ndim, i, &offset)) /* someone is changing the indices under us */
            return i;
        at_cell_apply(first + offset, type, AT_ADD, value_of(work, type, i), 0);
    }
    return work.count;
}

/* A float's rounding depends on the order of addition. So its values are added, in order, both to
 * what the cell held at the start and to nothing. If the cell still holds that at the end, it gets
 * the first sum, which is exactly np.add.at's. Otherwise the second is added to it. */
typedef double wide_sums __attribute__((vector_size(16), aligned(8)));
typedef float narrow_sums __attribute__((vector_size(8)));
enum { FROM_START, FROM_NOTHING };

/* Each cell has sum_bytes in `sums`. A float cell also has its bits in `starts`. */
typedef struct {
    char *sums;
    uint64_t *starts;
} tallies;

AT_INLINE size_t sum_bytes(at_type type) { return type == AT_FLOAT64 ? sizeof(wide_sums) : 8; }

AT_INLINE int64_t tally(void *sums, at_type type, const at_axis *axes, int ndim, batch work) {
    int64_t place;
    for (int64_t i = 0; i < work.count; i++) {
        if (!locate(axes, ndim, i, &place))
            return i;
        int64_t which = work.one_value ? 0 : i;
        if (type == AT_FLOAT64)
            ((wide_sums *)sums)[place] += ((const double *)work.values)[which];
        else if (type == AT_FLOAT32)
            ((narrow_sums *)sums)[place] += ((const float *)work.values)[which];
        else
            ((uint64_t *)sums)[place] += value_of(work, type, i);
    }
    return work.count;
}

static void *start_float(void *cell, at_type type, void *cursor) {
    tallies *next = cursor;
    uint64_t start = *next->starts++ = at_cell_apply(cell, type, AT_LOAD, 0, 0);
    /* Negative zero is the one number whose addition changes nothing. */
    uint64_t sums[] = {[FROM_START] = start, [FROM_NOTHING] = at_float_bits(type, -0.0)};
    for (int i = 0; i < 2; i++, next->sums += at_width(type))
        memcpy(next->sums, &sums[i], at_width(type));
    return next;
}

static void *finish_float(void *cell, at_type type, void *cursor) {
    tallies *next = cursor;
    uint64_t start = *next->starts++, sums[2] = {0};
    for (int i = 0; i < 2; i++, next->sums += at_width(type))
        memcpy(&sums[i], next->sums, at_width(type));
    if (sums[FROM_START] != start &&
        at_cell_apply(cell, type, AT_COMPARE_EXCHANGE, sums[FROM_START], start) != start)
        at_cell_apply(cell, type, AT_ADD, sums[FROM_NOTHING], 0);
    return next;
}

static void *finish_integer(void *cell, at_type type, void *cursor) {
    uint64_t *sum = cursor;
    if (*sum)
        at_cell_apply(cell, type, AT_ADD, *sum, 0);
    return sum + 1;
}

AT_INLINE int64_t add_at(char *first, at_type type, const at_axis *axes, int ndim, batch work) {
    at_axis packed[AT_MAX_AXES];
    int64_t cells = 1;
    for (int i = ndim - 1; i >= 0; cells *= axes[i--].length)
        packed[i] = (at_axis){axes[i].indices, axes[i].index_type, axes[i].length, cells};
    size_t cell_bytes = sum_bytes(type) + (at_is_float(type) ? sizeof(uint64_t) : 0);
    char *sums = cells <= work.count / TALLY_FROM ? calloc((size_t)cells, cell_bytes) : NULL;
    if (!sums)
        return add_each(first, type, axes, ndim, work);
    uint64_t *starts = (uint64_t *)(sums + (size_t)cells * sum_bytes(type));
    if (at_is_float(type))
        walk(first, type, axes, ndim, start_float, &(tallies){sums, starts});
    int64_t done = tally(sums, type, packed, ndim, work);
    if (done == work.count && at_is_float(type))
        walk(first, type, axes, ndim, finish_float, &(tallies){sums, starts});
    else if (done == work.count)
        walk(first, type, axes, ndim, finish_integer, sums);
    free(sums);
    return done;
}

/* The loops are compiled once for each of the usual types. */
AT_INLINE int64_t add_by_type(char *first, at_type type, const at_axis *axes, int ndim,
                              batch work) {
    switch (type) {
    case AT_INT64:
        return add_at(first, AT_INT64, axes, ndim, work);
    case AT_FLOAT32:
        return add_at(first, AT_FLOAT32, axes, ndim, work);
    case AT_FLOAT64:
        return add_at(first, AT_FLOAT64, axes, ndim, work);
    default:
        return add_at(first, type, axes, ndim, work);
    }
}

/* Returns count, or the place of the first index out of range. */
int64_t at_cells_add_at(void *first, at_type type, const at_axis *axes, int ndim, int64_t count,
                        const void *values, bool one_value) {
    batch work = {count, values, one_value};
    if (ndim == 1 && axes->index_type == AT_INT64) { /* the usual case, with its choices made */
        at_axis axis = {axes->indices, AT_INT64, axes->length, axes->stride};
        return add_by_type(first, type, &axis, 1, work);
    }
    return add_by_type(first, type, axes, ndim, work);
}

static void *copy_out(void *cell, at_type type, void *out) {
    uint64_t bits = at_cell_apply(cell, type, AT_LOAD, 0, 0);
    return (char *)memcpy(out, &bits, at_width(type)) + at_width(type);
}

void at_cells_snapshot(void *first, at_type type, const at_axis *axes, int ndim, void *out) {
    walk(first, type, axes, ndim, copy_out, out);
}
