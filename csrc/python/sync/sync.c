#include "sync.h"

PyTypeObject *lock_type;
bool install_sync(PyObject *module) {
    return (lock_type = add_type(module, &lock_spec, handle_type)) && install_caller() &&
           install_synchronized(module) && add_type(module, &semaphore_spec, handle_type) &&
           add_type(module, &condition_spec, handle_type) &&
           add_type(module, &barrier_spec, handle_type);
}
