#include <stdlib.h>

#include "../../csrc/core/values/cell.h"
#include "support.h"

enum { THREADS = 4, ADDS = 5000, TYPES = AT_FLOAT64 + 1 };

static uint64_t load(void *cell, at_type type) { return at_cell_apply(cell, type, AT_LOAD, 0, 0); }

static uint64_t bits_of(at_type type, int64_t value) {
    return at_is_float(type) ? at_float_bits(type, (double)value) : (uint64_t)value & at_mask(type);
}

TEST(cells_of_every_type_apply_every_operation) {
    static const struct {
        at_op op;
        int64_t operand, expected, result;
    } steps[] = {
        {AT_STORE, 5, 0, 5},
        {AT_ADD, 7, 0, 12},
        {AT_SUB, 2, 0, 10},
        {AT_MIN, 11, 0, 10},
        {AT_MIN, 9, 0, 9},
        {AT_MAX, 8, 0, 9},
        {AT_MAX, 20, 0, 20},
        {AT_EXCHANGE, 3, 0, 3},
        {AT_COMPARE_EXCHANGE, 6, 4, 3},
        {AT_COMPARE_EXCHANGE, 6, 3, 6},
        {AT_AND, 3, 0, 2},
        {AT_OR, 6, 0, 6},
        {AT_XOR, 5, 0, 3},
        {AT_SUB, 4, 0, -1},
    };
    for (at_type type = 0; type < TYPES; type++) {
        void *cell = private_memory(at_width(type));
        for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
            if (at_is_float(type) && steps[i].op == AT_AND)
                break;
            uint64_t before = load(cell, type);
            uint64_t previous =
                at_cell_apply(cell, type, steps[i].op, bits_of(type, steps[i].operand),
                              bits_of(type, steps[i].expected));
            CHECK(previous == before && load(cell, type) == bits_of(type, steps[i].result));
        }
        if (!at_is_float(type)) { /* all ones is the least or the greatest, by the type's sign */
            at_cell_apply(cell, type, AT_MAX, 1, 0);
            CHECK(load(cell, type) == (at_is_signed(type) ? 1 : at_mask(type)));
        }
        free(cell);
    }
}

static void add_to_each(void *context, unsigned index) {
    uint64_t *cells = context;
    for (int i = 0; i < ADDS; i++)
        for (at_type type = 0; type < TYPES; type++)
            at_cell_apply(&cells[type], type, AT_ADD, bits_of(type, 1), 0);
}

TEST(cells_lose_no_update) {
    for (uint64_t round = 0; round < scale; round++) {
        uint64_t cells[TYPES] = {0};
        in_threads(THREADS, add_to_each, cells);
        for (at_type type = 0; type < TYPES; type++)
            CHECK(cells[type] == bits_of(type, THREADS * ADDS));
    }
}

typedef struct {
    uint64_t ready, data;
} Note;

static void write_or_read_note(void *context, unsigned index) {
    Note *note = context;
    if (index == 0) {
        note->data = 42;
        at_cell_apply(&note->ready, AT_UINT64, AT_STORE, 1, 0);
        return;
    }
    while (!load(&note->ready, AT_UINT64))
        at_os_relax();
    CHECK(note->data == 42);
}

ORDERING_TEST(cells_order_plain_memory) {
    for (uint64_t round = 0; round < 20 * scale; round++)
        in_threads(2, write_or_read_note, &(Note){0});
}

TEST(cells_check_a_batch_before_they_write) {
    int32_t *grid = private_memory(2 * 3 * sizeof *grid), seven = 7, transposed[6];
    int8_t rows[] = {0, -1, 1, 0};
    uint16_t columns[] = {1, 2, 2, 3};
    at_axis axes[] = {{rows, AT_INT8, 2, 12}, {columns, AT_UINT16, 3, 4}};
    CHECK(at_cells_add_at(grid, AT_INT32, axes, 2, 4, &seven, true) == 3);
    CHECK(memcmp(grid, (int32_t[6]){0}, sizeof transposed) == 0);
    CHECK(at_cells_add_at(grid, AT_INT32, axes, 2, 3, &seven, true) == 3);
    at_cells_snapshot(grid, AT_INT32, (at_axis[]){axes[1], axes[0]}, 2, transposed);
    CHECK(memcmp(transposed, (int32_t[]){0, 0, 7, 0, 0, 14}, sizeof transposed) == 0);
    free(grid);
}
