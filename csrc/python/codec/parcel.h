/* Parcels (core/base/parcel.h) to and from Python objects. */
#pragma once

#include "../../core/base/parcel.h"
#include "../base/native.h"

/* The sections of a parcel, to be freed with PyMem_Free. NULL without an exception if the parcel is
 * damaged. No Python code runs. */
at_section *read_sections(const char *parcel, uint64_t size, uint32_t *count);

bool install_parcel(PyObject *module);
