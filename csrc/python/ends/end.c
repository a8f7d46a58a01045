#include "block.h"

PyTypeObject *end_type, *block_type;

bool end_check_open(End *self) {
    if (!shared_or_raise(self))
        return false;
    if (!end_is_ours(self))
        PyErr_SetString(PyExc_RuntimeError, "this end was inherited by fork and belongs to the "
                                            "parent: get one of your own in this process");
    return end_is_ours(self);
}

PyObject *end_claimed(End *self, at_status status, void (*give_up)(End *)) {
    if (status != AT_OK) {
        handle_drop_memory(&self->handle);
        return raise_status(self, status);
    }
    self->token = at_token_if_taken();
    self->give_up = give_up;
    return NONE();
}

static void give_up_role(End *self) {
    if (self->give_up && end_is_ours(self))
        self->give_up(self);
    self->give_up = NULL;
    handle_drop_memory(&self->handle);
}

void end_leave_record(End *self) {
    self->in_record = false;
    if (!self->handle.shared)
        give_up_role(self);
}

static void begin_closing(End *self, bool on_purpose) {
    CRITICAL_SECTION(self);
    if (self->handle.shared) {
        self->handle.shared = NULL;
        self->closed_on_purpose = on_purpose;
        if (!self->in_record)
            give_up_role(self);
    }
}

static PyObject *enter(End *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    return end_check_open(self) ? Py_NewRef((PyObject *)self) : NULL;
}

static PyObject *leave(End *self, PyObject *const *args, Py_ssize_t nargs) {
    begin_closing(self, nargs == 0 || args[0] == Py_None);
    return PyObject_CallMethod((PyObject *)self, "_after_close", NULL);
}

static PyObject *close_on_purpose(End *self, PyObject *unused) { return leave(self, NULL, 0); }

void end_dealloc(End *self) {
    give_up_role(self);
    handle_dealloc((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    METHOD("close", close_on_purpose, METH_NOARGS,
           "close($self)\n--\n\n"
           "Give up the role on purpose. Whoever reads gets what was sent, and then Closed."),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, end_dealloc}, {0}};
static PyType_Spec spec = NATIVE_SPEC("End", End, slots);

bool install_ends(PyObject *module) {
    return (end_type = add_type(module, &spec, handle_type)) &&
           (block_type = add_type(module, &block_spec, NULL)) && install_ring(module) &&
           install_broadcast(module);
}
