/* The operations of Atomic (Cell) and of AtomicArray (Cells), which takes an index first. */
#include "array.h"
#include "number.h"

typedef struct {
    Array array; /* An Atomic uses only its handle. */
    at_type type;
    int ndim;
    Py_ssize_t first; /* byte offset of the element whose indices are all 0 */
    at_axis *axes;
} Cell;

AT_INLINE bool step_along(const at_axis *axis, PyObject *index, Py_ssize_t *offset) {
    int overflow;
    long long given = PyLong_AsLongLongAndOverflow(index, &overflow);
    if (given == -1 && PyErr_Occurred())
        return false;
    long long place = given < 0 ? given + axis->length : given;
    if (overflow || place < 0 || place >= axis->length) {
        PyErr_Format(PyExc_IndexError, "index %S is out of range for an axis of length %lld", index,
                     (long long)axis->length);
        return false;
    }
    *offset += place * axis->stride;
    return true;
}

AT_INLINE bool locate(Cell *self, PyObject *index, Py_ssize_t *offset) {
    bool is_tuple = !PyLong_CheckExact(index) && PyTuple_Check(index);
    Py_ssize_t given = is_tuple ? PyTuple_Size(index) : 1;
    if (given != self->ndim) {
        PyErr_Format(PyExc_IndexError, "an element of this array takes %d indices, not %zd",
                     self->ndim, given);
        return false;
    }
    *offset = self->first;
    for (int i = 0; i < given; i++)
        if (!step_along(&self->axes[i], is_tuple ? PyTuple_GetItem(index, i) : index, offset))
            return false;
    return true;
}

typedef enum { PREVIOUS, NOTHING, WHETHER_SWAPPED } Answer;

AT_INLINE PyObject *operate_on(Cell *self, at_type type, Py_ssize_t offset, at_op op, Answer answer,
                               PyObject **operands) {
    uint64_t value = 0, expected = 0;
    if ((op == AT_AND || op == AT_OR || op == AT_XOR) && at_is_float(type))
        return PyErr_Format(PyExc_TypeError, "bitwise operations need an integer dtype");
    if (op == AT_COMPARE_EXCHANGE && !number_to_bits(*operands++, type, false, &expected))
        return NULL;
    if (op != AT_LOAD && !number_to_bits(*operands, type, op == AT_ADD || op == AT_SUB, &value))
        return NULL;
    CRITICAL_SECTION(self);
    char *shared = shared_or_raise(self);
    if (!shared)
        return NULL;
    uint64_t previous = at_cell_apply(shared + offset, type, op, value, expected);
    if (answer == PREVIOUS)
        return number_from_bits(type, previous);
    return answer == NOTHING ? NONE() : BOOL(previous == expected);
}

AT_INLINE PyObject *operate(Cell *self, const Signature *signature, bool indexed, at_op op,
                            Answer answer, ARGS) {
    PyObject *given[MAX_PARAMETERS] = {NULL};
    Py_ssize_t offset = 0;
    if (!bind(signature, args, nargs, kwnames, given) ||
        (indexed && !locate(self, given[0], &offset)))
        return NULL;
    if (indexed && op != AT_LOAD && __builtin_expect(self->array.is_readonly, 0))
        return PyErr_Format(PyExc_ValueError, "this AtomicArray is read-only");
    if (self->type == AT_INT64) /* the default dtype, compiled with its choices made */
        return operate_on(self, AT_INT64, offset, op, answer, given + indexed);
    return operate_on(self, self->type, offset, op, answer, given + indexed);
}

#define NO_OPERAND 0, "", NULL
#define ONE_OPERAND 1, ", value", "value"
#define TWO_OPERANDS 2, ", expected, new", "expected", "new"

#define OPERATIONS(X)                                                                              \
    X(load, AT_LOAD, PREVIOUS, "Return the value.", NO_OPERAND)                                    \
    X(store, AT_STORE, NOTHING, "Replace the value.", ONE_OPERAND)                                 \
    X(exchange, AT_EXCHANGE, PREVIOUS, "Replace the value; return the previous one.", ONE_OPERAND) \
    X(fetch_add, AT_ADD, PREVIOUS, "Add; return the previous value.", ONE_OPERAND)                 \
    X(fetch_sub, AT_SUB, PREVIOUS, "Subtract; return the previous value.", ONE_OPERAND)            \
    X(fetch_and, AT_AND, PREVIOUS, "Bitwise and; return the previous value.", ONE_OPERAND)         \
    X(fetch_or, AT_OR, PREVIOUS, "Bitwise or; return the previous value.", ONE_OPERAND)            \
    X(fetch_xor, AT_XOR, PREVIOUS, "Bitwise xor; return the previous value.", ONE_OPERAND)         \
    X(fetch_min, AT_MIN, PREVIOUS, "Keep the smaller; return the previous value.", ONE_OPERAND)    \
    X(fetch_max, AT_MAX, PREVIOUS, "Keep the larger; return the previous value.", ONE_OPERAND)     \
    X(compare_exchange, AT_COMPARE_EXCHANGE, PREVIOUS,                                             \
      "Store new if the bits equal expected; return the previous value.", TWO_OPERANDS)            \
    X(compare_and_set, AT_COMPARE_EXCHANGE, WHETHER_SWAPPED,                                       \
      "Store new if the bits equal expected; return whether they did.", TWO_OPERANDS)

#define DEFINE_(name, op, answer, doc, count, text, ...)                                           \
    static PyObject *cell_##name(Cell *self, ARGS) {                                               \
        static const Signature signature = {#name, count, count, {__VA_ARGS__}};                   \
        return operate(self, &signature, false, op, answer, args, nargs, kwnames);                 \
    }                                                                                              \
    static PyObject *cells_##name(Cell *self, ARGS) {                                              \
        static const Signature signature = {#name, count + 1, count + 1, {"index", __VA_ARGS__}};  \
        return operate(self, &signature, true, op, answer, args, nargs, kwnames);                  \
    }
#define CELL_ENTRY_(name, op, answer, doc, count, text, ...)                                       \
    METHOD(#name, cell_##name, WITH_KEYWORDS, #name "($self" text ")\n--\n\n" doc),
#define CELLS_ENTRY_(name, op, answer, doc, count, text, ...)                                      \
    METHOD(#name, cells_##name, WITH_KEYWORDS, #name "($self, index" text ")\n--\n\n" doc),

/* One more step of expansion spreads the operand lists. */
#define DEFINE(...) DEFINE_(__VA_ARGS__)
#define CELL_ENTRY(...) CELL_ENTRY_(__VA_ARGS__)
#define CELLS_ENTRY(...) CELLS_ENTRY_(__VA_ARGS__)

OPERATIONS(DEFINE)

/* _describe(type, first, ((length, stride), ...)), once, before the handle is shared. */
static PyObject *cell_describe(Cell *self, PyObject *args) {
    PyObject *axes;
    int type;
    if (!PyArg_ParseTuple(args, "inO!", &type, &self->first, &PyTuple_Type, &axes))
        return NULL;
    int ndim = (int)PyTuple_Size(axes);
    if (!(self->axes = PyMem_Calloc((size_t)ndim, sizeof(at_axis))))
        return PyErr_NoMemory();
    for (int i = 0; i < ndim; i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(axes, i), "ll", &self->axes[i].length,
                              &self->axes[i].stride))
            return NULL;
    self->type = (at_type)type;
    self->ndim = ndim;
    return NONE();
}

static PyObject *cells_offset(Cell *self, PyObject *index) {
    Py_ssize_t offset;
    return locate(self, index, &offset) ? PyLong_FromSsize_t(offset) : NULL;
}

static void cell_dealloc(Cell *self) {
    PyMem_Free(self->axes);
    array_dealloc(&self->array);
}

static PyMethodDef cell_methods[] = {
    METHOD("_describe", cell_describe, METH_VARARGS, NULL),
    OPERATIONS(CELL_ENTRY){0},
};

static PyMethodDef cells_methods[] = {
    METHOD("_describe", cell_describe, METH_VARARGS, NULL),
    METHOD("_offset", cells_offset, METH_O, NULL),
    OPERATIONS(CELLS_ENTRY){0},
};

static PyType_Slot cell_slots[] = {
    {Py_tp_methods, cell_methods}, {Py_tp_dealloc, cell_dealloc}, {0}};
static PyType_Slot cells_slots[] = {
    {Py_tp_methods, cells_methods}, {Py_tp_dealloc, cell_dealloc}, {0}};

static PyType_Spec cell_spec = NATIVE_SPEC("Cell", Cell, cell_slots);
static PyType_Spec cells_spec = NATIVE_SPEC("Cells", Cell, cells_slots);

bool install_values(PyObject *module) {
    return PyModule_AddFunctions(module, number_functions) == 0 &&
           add_type(module, &cell_spec, handle_type) &&
           (array_type = add_type(module, &array_spec, handle_type)) &&
           add_type(module, &cells_spec, array_type) &&
           add_type(module, &counter_spec, handle_type);
}
