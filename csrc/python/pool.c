#include "native.h"

bool install_pool(PyObject *module) { return true; }
