/* Pickling classes, functions, and objects by their reductions. */
#include "pickler.h"

static PyObject *function_type, *copyreg_reducers, *extension_codes, *protocol;

/* The outcome of a step that may find that it does not apply, and then has written nothing. */
typedef enum { FAILED, WRITTEN, DECLINED } Attempt;

typedef struct {
    PyObject *maker, *arguments, *state, *items, *pairs, *state_setter;
} Reduction;

PyObject *packer_of(Pickler *self) {
    return self->packer ? self->packer
                        : (self->packer = PyObject_CallNoArgs(rule(self, RULE_PACKER)));
}

bool leave_to_pickle(Pickler *self, PyObject *object, PyObject *reduction) {
    PyObject *opcodes =
        PyObject_CallFunctionObjArgs(rule(self, RULE_SPELL), object, reduction, NULL);
    const char *data = opcodes ? PyBytes_AsString(opcodes) : NULL;
    bool ok = data && write_raw(self, data, (size_t)Py_SIZE(opcodes));
    Py_XDECREF(opcodes);
    return ok;
}

/* For an attribute that is nearly always there. NULL without an exception if it is not. */
static PyObject *usual_attribute(PyObject *object, PyObject *name) {
    PyObject *found = PyObject_GetAttr(object, name);
    if (!found && PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Clear();
    return found;
}

/* Without a name, the object goes by its own. */
static Attempt try_global(Pickler *self, PyObject *object, PyObject *given_name) {
    if (PyDict_Size(extension_codes))
        return DECLINED;
    PyObject *name =
        given_name ? Py_NewRef(given_name) : usual_attribute(object, names.__qualname__);
    PyObject *module = name ? usual_attribute(object, names.__module__) : NULL;
    PyObject *found = module ? find_global(module, name) : NULL;
    Attempt outcome = PyErr_Occurred() ? FAILED : DECLINED;
    if (found == object)
        outcome = write_object(self, module) && write_object(self, name) &&
                  write_code(self, OP_STACK_GLOBAL) && memoize(self, object);
    Py_XDECREF(found);
    Py_XDECREF(module);
    Py_XDECREF(name);
    return outcome;
}

static bool write_global(Pickler *self, PyObject *object, PyObject *name) {
    Attempt outcome = try_global(self, object, name);
    return outcome == DECLINED ? leave_to_pickle(self, object, name) && memoize(self, object)
                               : outcome;
}

/* False, without an exception, if it is malformed. What it leaves out becomes NULL. */
static bool read_reduction(PyObject *tuple, Reduction *out) {
    Py_ssize_t size = PyTuple_Check(tuple) ? Py_SIZE(tuple) : 0;
    PyObject *parts[6] = {0};
    if (size < 2 || size > 6)
        return false;
    for (Py_ssize_t i = 0; i < size; i++)
        if ((parts[i] = PyTuple_GetItem(tuple, i)) == Py_None && i >= 2)
            parts[i] = NULL;
    *out = (Reduction){parts[0], parts[1], parts[2], parts[3], parts[4], parts[5]};
    return PyCallable_Check(out->maker) && PyTuple_Check(out->arguments) &&
           (!out->items || PyIter_Check(out->items)) && (!out->pairs || PyIter_Check(out->pairs)) &&
           (!out->state_setter || PyCallable_Check(out->state_setter));
}

static Attempt try_new(Pickler *self, PyObject *object, PyObject *arguments) {
    PyObject *cls = Py_SIZE(arguments) ? PyTuple_GetItem(arguments, 0) : NULL;
    if (!cls || !PyType_Check(cls))
        return DECLINED;
    PyObject *claimed = usual_attribute(object, names.__class__);
    Py_XDECREF(claimed);
    if (claimed != cls)
        return PyErr_Occurred() ? FAILED : DECLINED;
    PyObject *rest = PyTuple_GetSlice(arguments, 1, PY_SSIZE_T_MAX);
    bool ok =
        rest && write_object(self, cls) && write_object(self, rest) && write_code(self, OP_NEWOBJ);
    Py_XDECREF(rest);
    return ok;
}

static Attempt try_new_with_keywords(Pickler *self, PyObject *arguments) {
    if (Py_SIZE(arguments) != 3)
        return DECLINED;
    PyObject *cls = PyTuple_GetItem(arguments, 0), *args = PyTuple_GetItem(arguments, 1),
             *kwargs = PyTuple_GetItem(arguments, 2);
    if (!PyType_Check(cls) || !PyTuple_Check(args) || !PyDict_Check(kwargs))
        return DECLINED;
    return write_object(self, cls) && write_object(self, args) && write_object(self, kwargs) &&
           write_code(self, OP_NEWOBJ_EX);
}

/* A maker with one of two special names stands for a class's __new__. */
static Attempt try_making(Pickler *self, PyObject *object, const Reduction *reduction) {
    PyObject *name = usual_attribute(reduction->maker, names.__name__);
    if (!name && PyErr_Occurred())
        return FAILED;
    bool is_text = name && PyUnicode_Check(name);
    bool is_new = is_text && !PyUnicode_CompareWithASCIIString(name, "__newobj__");
    bool has_keywords = is_text && !PyUnicode_CompareWithASCIIString(name, "__newobj_ex__");
    Py_XDECREF(name);
    if (is_new)
        return try_new(self, object, reduction->arguments);
    if (has_keywords)
        return try_new_with_keywords(self, reduction->arguments);
    return write_object(self, reduction->maker) && write_object(self, reduction->arguments) &&
           write_code(self, OP_REDUCE);
}

static bool write_state(Pickler *self, PyObject *object, const Reduction *reduction) {
    if (!reduction->state_setter)
        return write_object(self, reduction->state) && write_code(self, OP_BUILD);
    return write_object(self, reduction->state_setter) && write_object(self, object) &&
           write_object(self, reduction->state) &&
           write_raw(self, (uint8_t[]){OP_TUPLE2, OP_REDUCE, OP_POP}, 3);
}

static bool write_reduced(Pickler *self, PyObject *object, PyObject *value) {
    if (PyUnicode_Check(value))
        return write_global(self, object, value);
    Reduction reduction;
    Attempt outcome =
        read_reduction(value, &reduction) ? try_making(self, object, &reduction) : DECLINED;
    if (outcome != WRITTEN)
        return outcome == DECLINED && leave_to_pickle(self, object, value);
    int64_t number = memo_find(&self->memo, object);
    if (number >= 0) /* It is inside its own arguments, and has been written there. */
        return write_code(self, OP_POP) && write_reference(self, number);
    return memoize(self, object) &&
           (!reduction.items || write_iterated(self, reduction.items, false)) &&
           (!reduction.pairs || write_iterated(self, reduction.pairs, true)) &&
           (!reduction.state || write_state(self, object, &reduction));
}

/* A new reference to True if the packer has to see this type, to a reducer of its, or to False. */
static PyObject *handling_of(Pickler *self, PyObject *type) {
    int is_registered = PyDict_Contains(rule(self, RULE_BY_REFERENCE), type);
    if (is_registered)
        return is_registered < 0 ? NULL : BOOL(true);
    PyObject *known = look_up(rule(self, RULE_HANDLING), type);
    return known || PyErr_Occurred()
               ? known
               : PyObject_CallMethod(rule(self, RULE_PACKER), "learn", "(O)", type);
}

/* This takes over the reduction, which may be NULL with an exception. */
static bool write_owned_reduction(Pickler *self, PyObject *object, PyObject *reduction) {
    bool ok = reduction && write_reduced(self, object, reduction);
    Py_XDECREF(reduction);
    return ok;
}

/* As write_owned_reduction, for one of ours, which may be NotImplemented. */
static Attempt try_reduction(Pickler *self, PyObject *object, PyObject *reduction) {
    if (reduction != Py_NotImplemented)
        return write_owned_reduction(self, object, reduction);
    Py_DECREF(reduction);
    return DECLINED;
}

/* Returns -1 with an exception. */
static int goes_by_name(Pickler *self, PyObject *definition) {
    PyObject *id = PyLong_FromVoidPtr(definition);
    int found = id ? PyDict_Contains(rule(self, RULE_BY_NAME), id) : -1;
    Py_XDECREF(id);
    return found;
}

static Attempt try_packer(Pickler *self, PyObject *object, bool is_definition) {
    int has_name = is_definition ? goes_by_name(self, object) : false;
    Attempt outcome = has_name < 0 ? FAILED : has_name ? try_global(self, object, NULL) : DECLINED;
    if (outcome != DECLINED || !packer_of(self))
        return outcome == DECLINED ? FAILED : outcome;
    return try_reduction(self, object,
                         PyObject_CallMethodObjArgs(self->packer, names.reduce, object, NULL));
}

static bool write_by_own_method(Pickler *self, PyObject *object) {
    PyObject *method = usual_attribute(object, names.__reduce_ex__), *argument = protocol;
    if (!method && !PyErr_Occurred()) {
        method = usual_attribute(object, names.__reduce__);
        argument = NULL;
    }
    if (!method)
        return !PyErr_Occurred() && leave_to_pickle(self, object, NULL);
    PyObject *reduction = PyObject_CallFunctionObjArgs(method, argument, NULL);
    Py_DECREF(method);
    return write_owned_reduction(self, object, reduction);
}

/* An object with fewer references than this is unlikely to be in any other message. */
#define LEAST_RECURRING_REFERENCES 5
#define MOST_OFFERS 512

static Attempt try_recurring(Pickler *self, PyObject *object, PyObject *table) {
    if (Py_REFCNT(object) < LEAST_RECURRING_REFERENCES && !PyCFunction_Check(object) &&
        (PyObject *)Py_TYPE(object) != function_type)
        return DECLINED;
    PyObject *id = PyLong_FromVoidPtr(object);
    PyObject *opcodes = id ? look_up(table, id) : NULL;
    Py_XDECREF(id);
    if (!opcodes && !PyErr_Occurred())
        opcodes = PyDict_Size(table) < MOST_OFFERS
                      ? PyObject_CallMethod(table, "offer", "(O)", object)
                      : NONE();
    Attempt outcome = !opcodes ? FAILED
                      : PyBytes_Check(opcodes)
                          ? write_raw(self, PyBytes_AsString(opcodes), (size_t)Py_SIZE(opcodes))
                          : DECLINED;
    Py_XDECREF(opcodes);
    return outcome;
}

bool write_reducible(Pickler *self, PyObject *object) {
    PyObject *table = rule(self, RULE_RECURRING);
    Attempt recurring = table == Py_None ? DECLINED : try_recurring(self, object, table);
    if (recurring != DECLINED)
        return recurring;
    PyObject *type = (PyObject *)Py_TYPE(object);
    bool is_definition = type == (PyObject *)&PyType_Type || type == function_type;
    PyObject *reducer = is_definition ? NULL : look_up(copyreg_reducers, type);
    if (!is_definition && !reducer && PyErr_Occurred())
        return false;
    is_definition = is_definition || (!reducer && PyType_Check(object));
    PyObject *handling = handling_of(self, type);
    Attempt outcome = handling ? DECLINED : FAILED;
    if (handling == Py_True)
        outcome = try_packer(self, object, is_definition);
    else if (handling && handling != Py_False && !reducer)
        outcome = try_reduction(self, object, PyObject_CallFunctionObjArgs(handling, object, NULL));
    Py_XDECREF(handling);
    if (outcome == DECLINED && reducer)
        outcome = write_owned_reduction(self, object,
                                        PyObject_CallFunctionObjArgs(reducer, object, NULL));
    Py_XDECREF(reducer);
    if (outcome != DECLINED)
        return outcome;
    return is_definition ? write_global(self, object, NULL) : write_by_own_method(self, object);
}

bool install_reducing(void) {
    return (function_type = import_from("types", "FunctionType")) &&
           (copyreg_reducers = import_from("copyreg", "dispatch_table")) &&
           (extension_codes = import_from("copyreg", "_extension_registry")) &&
           (protocol = PyLong_FromLong(5));
}
