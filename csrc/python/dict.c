#include "native.h"

bool install_dict(PyObject *module) { return true; }
