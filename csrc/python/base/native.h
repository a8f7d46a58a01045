/* What the native types share. They exist because a cffi call costs several times an increment:
 * each converts its arguments, calls the core once, and leaves anything slow to a Python method.
 *
 * A handle can be closed whenever Python code runs or the GIL is released. So a method converts its
 * arguments first, reads `shared` last, and takes a reference to `memory` before it lets go of the
 * GIL. CRITICAL_SECTION gives free-threaded builds the same exclusion per handle. */
#pragma once

#include <Python.h>

#include <errno.h>
#include <string.h>

#include "../../core/base/api.h"
#include "../../core/base/pace.h"
#include "../../core/base/unfenced.h"
#include "../../os/files.h"

#ifdef Py_GIL_DISABLED
#define CRITICAL_SECTION(object)                                                                   \
    __attribute__((cleanup(PyCriticalSection_End))) PyCriticalSection critical_section;            \
    PyCriticalSection_Begin(&critical_section, (PyObject *)(object))
#else
#define CRITICAL_SECTION(object) (void)0
#endif

/* Below this a copy is quicker than giving the GIL away and winning it back. */
#define LARGE_COPY_BYTES (128 * 1024)

/* In newer headers, Py_RETURN_NONE omits the reference that 3.11 needs. */
#define NONE() Py_NewRef(Py_None)
#define BOOL(value) Py_NewRef((value) ? Py_True : Py_False)

#define ARGS PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames
#define METHOD(name, function, flags, doc) {name, (PyCFunction)(void (*)(void))function, flags, doc}
#define WITH_KEYWORDS (METH_FASTCALL | METH_KEYWORDS)
#define NATIVE_SPEC(name, Struct, slots)                                                           \
    {"atomics._core." name, sizeof(Struct), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots}

/* Bytes that stay where they are for as long as this object lives. */
typedef struct {
    PyObject ob_base;
    char *start;
    Py_ssize_t size;
    bool writable;
    Py_buffer source; /* what a window pins; .obj is NULL for a mapping */
    PyObject *path, *after_release;
    at_os_kept hold; /* Its descriptor is -1 unless the mapping cannot keep the file's lock. */
} Memory;

typedef struct {
    PyObject ob_base;
    void *shared; /* NULL when closed */
    Memory *memory;
    PyObject *origin;
    PyObject *rules; /* A handle that sends objects packs them by these. See pickling.h. */
    at_pacer pacer;
    at_arming arming;
} Handle;

extern PyTypeObject *memory_type, *handle_type, *flag_type;
extern PyType_Spec memory_spec, descriptor_spec, handle_spec, flag_spec;
extern PyMethodDef sleep_functions[], spin_functions[], option_functions[];
extern PyObject *small_zero, *small_one;

/* Each of these adds its types and functions to the module, or returns false with an exception. */
bool install_values(PyObject *module), install_sync(PyObject *module),
    install_ends(PyObject *module), install_codec(PyObject *module),
    install_queue(PyObject *module), install_dict(PyObject *module), install_list(PyObject *module),
    install_pool(PyObject *module);

/* The reference is kept for good. */
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base);

/* Calls a Python function that is safe to repeat. An interrupt is raised once the finalizer is
 * over. */
void call_from_finalizer(PyObject *callback);

/* A bytearray that is about to be filled, without the cost of zeroing it. */
PyObject *blank_bytearray(Py_ssize_t size);

/* Turns a method's None into an awaitable that gives it at once. NULL stays NULL. */
PyObject *awaitable(PyObject *none);
bool install_awaitable(PyObject *module);

/* Frees an instance of a heap type. */
void free_instance(PyObject *self);
void handle_dealloc(PyObject *self);
void handle_drop_memory(Handle *self);

/* These set an exception and return NULL. */
void *raise_closed(void *handle);
void *raise_status(void *handle, at_status status);
void *raise_too_long(uint64_t length, uint64_t limit);

/* The address of the 32-bit word at `offset`, or NULL with an exception. */
void *memory_word(PyObject *memory, PyObject *offset);

static inline void *shared_or_raise(void *handle) {
    void *shared = ((Handle *)handle)->shared;
    return __builtin_expect(shared != NULL, 1) ? shared : raise_closed(handle);
}

/* Drops the result of a call that was made for its effect. */
static inline bool has_succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result;
}

static inline bool expect_arguments(Py_ssize_t nargs, Py_ssize_t count) {
    return nargs == count || PyErr_Format(PyExc_TypeError, "expected %zd arguments", count);
}

#define MAX_PARAMETERS 4
typedef struct {
    const char *function;
    int required, positional;
    const char *names[MAX_PARAMETERS];
} Signature;

bool bind_keywords(const Signature *signature, ARGS, PyObject **out);

/* Spreads a call's arguments over out[MAX_PARAMETERS], whose other entries keep their defaults. */
static inline bool bind(const Signature *signature, ARGS, PyObject **out) {
    if (kwnames || nargs < signature->required || nargs > signature->positional)
        return bind_keywords(signature, args, nargs, kwnames, out);
    for (int i = 0; i < signature->positional; i++)
        if (i < nargs)
            out[i] = args[i];
    return true;
}

/* What a blocking call may do natively. Python deals with a set flag and with bad options. */
typedef enum { LEAVE_TO_PYTHON, TRY_ONCE, TRY_PATIENTLY } FastPath;
FastPath examine_options(PyObject *timeout, PyObject *abort);

static inline FastPath fast_path_for(PyObject *timeout, PyObject *abort) {
    return timeout == Py_None && abort == Py_None ? TRY_PATIENTLY : examine_options(timeout, abort);
}
