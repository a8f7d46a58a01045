#include "parcel.h"

at_section *read_sections(const char *parcel, uint64_t size, uint32_t *count) {
    if (!(*count = at_parcel_count(parcel, size)))
        return NULL;
    at_section *sections = PyMem_Malloc(*count * sizeof *sections);
    if (!sections)
        return (void *)PyErr_NoMemory();
    if (at_parcel_read(parcel, size, *count, sections))
        return sections;
    PyMem_Free(sections);
    return NULL;
}

/* parcel_sections(buffer) -> [(offset, length, is_bytes), ...], or None if it is damaged. */
static PyObject *parcel_sections(PyObject *module, PyObject *buffer) {
    Py_buffer view;
    uint32_t count;
    if (PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    at_section *sections = read_sections(view.buf, (uint64_t)view.len, &count);
    PyBuffer_Release(&view);
    if (!sections)
        return PyErr_Occurred() ? NULL : NONE();
    PyObject *list = PyList_New(count);
    for (uint32_t i = 0; list && i < count; i++) {
        PyObject *entry = Py_BuildValue("nni", (Py_ssize_t)sections[i].offset,
                                        (Py_ssize_t)sections[i].length, sections[i].is_bytes);
        if (!entry || PyList_SetItem(list, i, entry) < 0)
            Py_CLEAR(list);
    }
    PyMem_Free(sections);
    return list;
}

static bool append_padding(PyObject *parts, uint64_t *size) {
    static const char zeroes[AT_PARCEL_ALIGNMENT];
    uint64_t length = at_parcel_align(*size) - *size;
    if (!length)
        return true;
    *size += length;
    PyObject *padding = PyBytes_FromStringAndSize(zeroes, (Py_ssize_t)length);
    bool ok = padding && PyList_Append(parts, padding) == 0;
    Py_XDECREF(padding);
    return ok;
}

/* frame_parcel(flat buffers of bytes) -> (the parts of the parcel, in order; their total size) */
static PyObject *frame_parcel(PyObject *module, PyObject *sections) {
    Py_ssize_t count = PyTuple_Size(sections);
    uint64_t size = at_parcel_table_bytes((uint64_t)count);
    PyObject *table = count < 0 ? NULL : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    PyObject *parts = table ? Py_BuildValue("[N]", table) : NULL;
    if (!parts)
        return NULL;
    char *entries = PyBytes_AsString(table);
    memcpy(entries, (uint32_t[]){AT_PARCEL_MAGIC, (uint32_t)count}, AT_PARCEL_ENTRY);
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *section = PyTuple_GetItem(sections, i);
        Py_ssize_t length = PyObject_Length(section);
        ok = length >= 0 && append_padding(parts, &size) &&
             (!length || PyList_Append(parts, section) == 0);
        size += (uint64_t)length;
        uint64_t entry = (uint64_t)length << 1 | (uint64_t)PyBytes_CheckExact(section);
        memcpy(entries + at_parcel_table_bytes((uint64_t)i), &entry, sizeof entry);
    }
    PyObject *result = ok ? Py_BuildValue("Nn", PyList_AsTuple(parts), (Py_ssize_t)size) : NULL;
    Py_DECREF(parts);
    return result;
}

static PyMethodDef functions[] = {
    METHOD("parcel_sections", parcel_sections, METH_O, NULL),
    METHOD("frame_parcel", frame_parcel, METH_O, NULL),
    {0},
};

bool install_parcel(PyObject *module) { return PyModule_AddFunctions(module, functions) == 0; }
