#include "array_record.h"

#include <string.h>

#define LENGTH_BYTES sizeof(uint32_t)
#define BEFORE_SHAPE ", ["
#define BETWEEN_LENGTHS ", "
#define C_ENDING "], \"C\"]"
#define F_ENDING "], \"F\"]"
#define BYTES_OF(literal) (sizeof(literal) - 1)

static size_t digits_of(int64_t number) {
    size_t digits = 1;
    while (number /= 10)
        digits++;
    return digits;
}

size_t at_array_prefix_bytes(const at_array *array) {
    size_t bytes = LENGTH_BYTES + 1 + array->dtype_bytes + BYTES_OF(BEFORE_SHAPE C_ENDING);
    for (int i = 0; i < array->ndim; i++)
        bytes += (i ? BYTES_OF(BETWEEN_LENGTHS) : 0) + digits_of(array->shape[i]);
    return bytes;
}

static char *append(char *out, const char *text, size_t bytes) {
    return (char *)memcpy(out, text, bytes) + bytes;
}

static char *append_number(char *out, int64_t number) {
    char *end = out + digits_of(number);
    for (char *digit = end; digit > out; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}

void at_array_write_prefix(const at_array *array, char *out) {
    char *text = out + LENGTH_BYTES, *next = append(text, "[", 1);
    next = append(next, array->dtype, array->dtype_bytes);
    next = append(next, BEFORE_SHAPE, BYTES_OF(BEFORE_SHAPE));
    for (int i = 0; i < array->ndim; i++) {
        if (i)
            next = append(next, BETWEEN_LENGTHS, BYTES_OF(BETWEEN_LENGTHS));
        next = append_number(next, array->shape[i]);
    }
    next = append(next, array->fortran ? F_ENDING : C_ENDING, BYTES_OF(C_ENDING));
    memcpy(out, &(uint32_t){(uint32_t)(next - text)}, LENGTH_BYTES);
}

/* Steps `end` back over the literal, if the text ends with it. */
static bool strip(const char *start, const char **end, const char *literal) {
    size_t bytes = strlen(literal);
    if ((size_t)(*end - start) < bytes || memcmp(*end - bytes, literal, bytes))
        return false;
    *end -= bytes;
    return true;
}

static bool read_shape(at_array *array, const char *next, const char *end) {
    for (array->ndim = 0; next < end; array->ndim++) {
        if (array->ndim == AT_MAX_AXES ||
            (array->ndim && (end - next < 2 || *next++ != ',' || *next++ != ' ')))
            return false;
        const char *first = next;
        int64_t length = 0;
        for (int digit; next < end && (digit = *next - '0') >= 0 && digit <= 9; next++)
            if (__builtin_mul_overflow(length, 10, &length) ||
                __builtin_add_overflow(length, digit, &length))
                return false;
        if (next == first)
            return false;
        array->shape[array->ndim] = length;
    }
    return true;
}

size_t at_array_read_prefix(at_array *array, const char *payload, uint64_t length) {
    uint32_t text_bytes;
    if (length < LENGTH_BYTES)
        return 0;
    memcpy(&text_bytes, payload, LENGTH_BYTES);
    const char *text = payload + LENGTH_BYTES;
    if (!text_bytes || text_bytes > length - LENGTH_BYTES || *text != '[')
        return 0;
    /* Only the end is parsed, so that the dtype may be any text. */
    const char *start = text + 1, *end = text + text_bytes;
    array->fortran = strip(start, &end, F_ENDING);
    if (!array->fortran && !strip(start, &end, C_ENDING))
        return 0;
    const char *shape = end;
    while (shape > start && shape[-1] != '[')
        shape--;
    if (!read_shape(array, shape, end) || !strip(start, &shape, BEFORE_SHAPE))
        return 0;
    array->dtype = start;
    array->dtype_bytes = (size_t)(shape - start);
    return LENGTH_BYTES + text_bytes;
}

int64_t at_array_data_bytes(const at_array *array, int64_t itemsize) {
    bool empty = itemsize == 0;
    int64_t bytes = empty ? 1 : itemsize;
    for (int i = 0; i < array->ndim; i++) {
        empty |= array->shape[i] == 0;
        if (array->shape[i] && __builtin_mul_overflow(bytes, array->shape[i], &bytes))
            return -1;
    }
    return empty ? 0 : bytes;
}
