#include "native.h"

bool install_broadcast(PyObject *module) { return true; }
