/* `with Descriptor(path, flags[, folder's descriptor]) as fd:` opens a file, never through a
 * symbolic link. It is native so that no Ctrl-C can fall between opening the file and arranging to
 * close it. */
#include "native.h"

#include <fcntl.h>

typedef struct {
    PyObject ob_base;
    int fd;
} Descriptor;

static PyObject *descriptor_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *path, *encoded;
    int flags, folder = AT_FDCWD;
    if (!PyArg_ParseTuple(args, "Oi|i", &path, &flags, &folder) ||
        !PyUnicode_FSConverter(path, &encoded))
        return NULL;
    Descriptor *self = (Descriptor *)PyType_GenericAlloc(type, 0);
    int fd = self ? self->fd = at_os_open(folder, PyBytes_AsString(encoded), flags) : 0;
    Py_DECREF(encoded);
    if (fd >= 0)
        return (PyObject *)self;
    Py_DECREF(self);
    errno = -fd;
    return PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, path);
}

static void close_once(Descriptor *self) {
    if (self->fd >= 0)
        at_os_close(self->fd);
    self->fd = -1;
}

static PyObject *enter(Descriptor *self, PyObject *unused) { return PyLong_FromLong(self->fd); }

static PyObject *leave(Descriptor *self, PyObject *const *args, Py_ssize_t nargs) {
    close_once(self);
    return NONE();
}

static void descriptor_dealloc(Descriptor *self) {
    close_once(self);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("fileno", enter, METH_NOARGS, NULL),
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_new, descriptor_new},
                              {Py_tp_dealloc, descriptor_dealloc},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec descriptor_spec = NATIVE_SPEC("Descriptor", Descriptor, slots);
