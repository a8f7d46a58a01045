/* Memory(fd, size, writable, path, after_release) maps a file; Memory(buffer, offset, size) is a
 * window on another object's bytes. Neither can be closed, so no view of one can dangle.
 *
 * A mapping with a `path` holds that file. When it goes it calls `after_release`, and then
 * reclaims the file, which an interrupt may have kept that call from doing. */
#include "native.h"

#include "../../core/segment/api.h"

/* Giving back this much memory takes long enough to let other threads run. */
#define LARGE_MAPPING_BYTES (1 << 20)

static PyObject *raise_errno(int negated) {
    errno = -negated;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static bool map_file(Memory *self, PyObject *args) {
    int fd, writable;
    PyObject *path, *after_release;
    if (!PyArg_ParseTuple(args, "inpOO", &fd, &self->size, &writable, &path, &after_release) ||
        (path != Py_None && !PyUnicode_FSConverter(path, &self->path)))
        return false;
    void *start;
    int result = at_os_map(fd, (size_t)self->size, writable, &start);
    if (result >= 0 && self->path && (result = at_os_keep_hold(fd, &self->hold)) < 0)
        at_os_unmap(start, (size_t)self->size);
    if (result < 0)
        return raise_errno(result);
    self->start = start;
    self->writable = writable;
    self->after_release = after_release == Py_None ? NULL : Py_NewRef(after_release);
    return true;
}

static bool open_window(Memory *self, PyObject *args) {
    PyObject *source;
    Py_ssize_t offset;
    if (!PyArg_ParseTuple(args, "Onn", &source, &offset, &self->size) ||
        PyObject_GetBuffer(source, &self->source, PyBUF_SIMPLE) < 0)
        return false;
    if (offset < 0 || self->size < 0 || self->size > self->source.len - offset) {
        PyErr_Format(PyExc_ValueError,
                     "the buffer is too short: %zd bytes at offset %zd are needed, and it has %zd",
                     self->size, offset, self->source.len);
        return false;
    }
    self->start = (char *)self->source.buf + offset;
    self->writable = !self->source.readonly;
    return true;
}

static PyObject *memory_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Memory *self = (Memory *)PyType_GenericAlloc(type, 0);
    if (self)
        self->hold.fd = -1;
    if (self && !(PyTuple_Size(args) == 3 ? open_window(self, args) : map_file(self, args)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyThreadState *release_gil_if_large(Memory *self) {
    return self->size >= LARGE_MAPPING_BYTES ? PyEval_SaveThread() : NULL;
}

static void release_mapping(Memory *self) {
    const char *path = self->path ? PyBytes_AsString(self->path) : NULL;
    PyThreadState *thread = release_gil_if_large(self);
    at_os_unmap(self->start, (size_t)self->size);
    at_os_close_if_ours(self->hold);
    if (self->after_release) {
        if (thread)
            PyEval_RestoreThread(thread);
        call_from_finalizer(self->after_release);
        thread = release_gil_if_large(self);
    }
    if (path)
        at_reclaim(path);
    if (thread)
        PyEval_RestoreThread(thread);
}

static void memory_dealloc(Memory *self) {
    if (self->source.obj)
        PyBuffer_Release(&self->source);
    else if (self->start)
        release_mapping(self);
    Py_XDECREF(self->path);
    Py_XDECREF(self->after_release);
    free_instance((PyObject *)self);
}

/* give_up_hold(fd) maps the file afresh, through a descriptor that has no lock. */
static PyObject *give_up_hold(Memory *self, PyObject *args) {
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    int result = self->path ? at_os_remap(self->start, (size_t)self->size, fd) : -EINVAL;
    if (result < 0)
        return raise_errno(result);
    at_os_close_if_ours(self->hold);
    self->hold.fd = -1;
    return NONE();
}

static int memory_getbuffer(Memory *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->start, self->size, !self->writable,
                             flags);
}

static PyObject *get_address(Memory *self, void *unused) { return PyLong_FromVoidPtr(self->start); }
static PyObject *get_size(Memory *self, void *unused) { return PyLong_FromSsize_t(self->size); }

static PyObject *get_source(Memory *self, void *unused) {
    return self->source.obj ? Py_NewRef(self->source.obj) : NONE();
}

void *memory_word(PyObject *object, PyObject *offset_object) {
    Py_ssize_t offset = PyLong_AsSsize_t(offset_object);
    Memory *memory = (Memory *)object;
    if (!PyObject_TypeCheck(object, memory_type) || offset < 0 || offset > memory->size - 4 ||
        (uintptr_t)(memory->start + offset) % 4)
        return PyErr_Format(PyExc_ValueError, "no aligned word at offset %zd", offset);
    return memory->start + offset;
}

static PyGetSetDef getters[] = {
    {"address", (getter)get_address, NULL, NULL, NULL},
    {"size", (getter)get_size, NULL, NULL, NULL},
    {"source", (getter)get_source, NULL, NULL, NULL},
    {0},
};

static PyMethodDef methods[] = {METHOD("give_up_hold", give_up_hold, METH_VARARGS, NULL), {0}};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},        {Py_tp_new, memory_new},
    {Py_tp_dealloc, memory_dealloc}, {Py_bf_getbuffer, memory_getbuffer},
    {Py_tp_getset, getters},         {0},
};

PyType_Spec memory_spec = NATIVE_SPEC("Memory", Memory, slots);
