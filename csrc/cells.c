/* Operations on many cells of an array. Each cell is atomic; the batch is not. */
#include "cell.h"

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

/* Finds the byte offset that the i-th index of every axis names; false if one is out of range. */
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

AT_INLINE int64_t add_at(char *first, at_type type, const at_axis *axes, int ndim, int64_t count,
                         const void *values, bool one_value) {
    int64_t offset;
    for (int64_t i = 0; i < count; i++)
        if (!locate(axes, ndim, i, &offset))
            return i;
    for (int64_t i = 0; i < count; i++) {
        if (!locate(axes, ndim, i, &offset)) /* someone is changing the indices under us */
            return i;
        at_cell_apply(first + offset, type, AT_ADD, read_bits(values, type, one_value ? 0 : i), 0);
    }
    return count;
}

/* Returns count, or the place of the first index out of range. */
int64_t at_cells_add_at(void *first, at_type type, const at_axis *axes, int ndim, int64_t count,
                        const void *values, bool one_value) {
    if (ndim == 1 && axes->index_type == AT_INT64) { /* the usual case, with its choices made */
        at_axis axis = {axes->indices, AT_INT64, axes->length, axes->stride};
        return add_at(first, type, &axis, 1, count, values, one_value);
    }
    return add_at(first, type, axes, ndim, count, values, one_value);
}

static char *copy_out(const char *first, at_type type, const at_axis *axes, int ndim, char *out) {
    if (ndim == 0) {
        uint64_t bits = at_cell_apply((void *)first, type, AT_LOAD, 0, 0);
        return (char *)memcpy(out, &bits, at_width(type)) + at_width(type);
    }
    for (int64_t i = 0; i < axes->length; i++)
        out = copy_out(first + i * axes->stride, type, axes + 1, ndim - 1, out);
    return out;
}

void at_cells_snapshot(const void *first, at_type type, const at_axis *axes, int ndim, void *out) {
    copy_out(first, type, axes, ndim, out);
}
