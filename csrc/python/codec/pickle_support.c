#include "pickle_support.h"

#include "parcel.h"

struct PickleNames names;
static PyObject *getattr, *missing, *dot, *modules, *builtins, *import_locks;

/* The builtin finds out that an attribute is missing without the cost of an exception. */
PyObject *optional_attribute(PyObject *object, PyObject *name) {
    PyObject *found = PyObject_CallFunctionObjArgs(getattr, object, name, missing, NULL);
    if (found == missing)
        Py_CLEAR(found);
    return found;
}

/* Whether some thread is importing the module, or a package that it is in. */
static bool is_being_imported(PyObject *module_name) {
    CRITICAL_SECTION(import_locks);
    PyObject *name;
    for (Py_ssize_t i = 0; PyDict_Next(import_locks, &i, &name, NULL);)
        if (!PyUnicode_Check(name) || PyUnicode_Tailmatch(module_name, name, 0, PY_SSIZE_T_MAX, -1))
            return true;
    return false;
}

static bool import_is_hooked(void) {
    PyObject *function = look_up(builtins, names.__import__);
    bool is_hooked = !function || !PyCFunction_CheckExact(function);
    Py_XDECREF(function);
    return is_hooked;
}

static PyObject *follow_path(PyObject *module, PyObject *name) {
    PyObject *path = PyUnicode_Split(name, dot, -1);
    PyObject *found = path ? look_up(PyModule_GetDict(module), PyList_GetItem(path, 0)) : NULL;
    for (Py_ssize_t i = 1; found && i < PyList_Size(path); i++) {
        PyObject *parent = found;
        found = optional_attribute(parent, PyList_GetItem(path, i));
        Py_DECREF(parent);
    }
    Py_XDECREF(path);
    return found;
}

PyObject *find_global(PyObject *module_name, PyObject *name) {
    if (!PyUnicode_CheckExact(module_name) || !PyUnicode_CheckExact(name))
        return NULL;
    PyObject *module = look_up(modules, module_name), *found = NULL;
    /* Importing a module that is loaded does nothing, unless it has to wait or to call a hook. */
    if (module && PyModule_CheckExact(module) && !is_being_imported(module_name) &&
        !import_is_hooked())
        found = PyUnicode_FindChar(name, '.', 0, PY_SSIZE_T_MAX, 1) < 0
                    ? look_up(PyModule_GetDict(module), name)
                    : follow_path(module, name);
    Py_XDECREF(module);
    return found;
}

bool grow_objects(Objects *objects) {
    bool is_first = objects->items == objects->first;
    size_t room = 4 * objects->room;
    PyObject **items = PyMem_Realloc(is_first ? NULL : objects->items, room * sizeof *items);
    if (!items)
        return PyErr_NoMemory();
    objects->items = is_first ? memcpy(items, objects->first, sizeof objects->first) : items;
    objects->room = room;
    return true;
}

PyObject *import_from(const char *module_text, const char *name) {
    PyObject *module = PyImport_ImportModule(module_text);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

#define INTERN_NAME(name) (names.name = PyUnicode_InternFromString(#name)) &&

bool install_codec(PyObject *module) {
    return PICKLE_NAMES(INTERN_NAME)(dot = PyUnicode_FromString(".")) &&
           (missing = PyList_New(0)) && (modules = import_from("sys", "modules")) &&
           (getattr = import_from("builtins", "getattr")) &&
           (builtins = import_from("builtins", "__dict__")) &&
           (import_locks = import_from("_frozen_importlib", "_module_locks")) &&
           install_pickler(module) && install_unpickler(module) && install_parcel(module);
}
