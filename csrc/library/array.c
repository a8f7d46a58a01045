#include "array.h"

#include <errno.h>
#include <stdlib.h>

static bool read_shape(at_json shape, at_array *layout) {
    if (!shape.start || *shape.start != '[')
        return false;
    for (at_json item; (item = at_json_item(shape, layout->ndim)).start;) {
        uint64_t length;
        if (layout->ndim == AT_MAX_AXES || !at_json_number(item, &length) || length > INT64_MAX)
            return false;
        layout->shape[layout->ndim++] = (int64_t)length;
    }
    return true;
}

atomics_status at_array_configure(void *handle) {
    atomics_array *array = handle;
    at_object *object = &array->object;
    at_json spelling = at_json_member(object->traits, "dtype");
    if (!spelling.start || !read_shape(at_json_member(object->traits, "shape"), &array->layout) ||
        !at_dtype_agrees(spelling, &array->layout, object->payload_bytes))
        return at_object_damaged(object);
    return at_dtype_tell(spelling, &array->dtype) ? ATOMICS_OK
                                                  : at_fail_system(ENOMEM, "open", object->name);
}

atomics_status atomics_array_open(const char *name, double seconds, atomics_array **array) {
    AT_REQUIRE_POINTER(array);
    static const at_kind kind = {"SharedArray", sizeof **array, at_array_configure};
    atomics_status status;
    *array = at_object_open(&kind, name, seconds, &status);
    return status;
}

void atomics_array_close(atomics_array *array) {
    if (array)
        free(array->dtype);
    at_object_close(array);
}

atomics_status atomics_array_view(atomics_array *array, atomics_view *view) {
    AT_REQUIRE_POINTER(array);
    AT_REQUIRE_POINTER(view);
    *view = (atomics_view){array->object.payload, array->object.payload_bytes, array->dtype,
                           array->layout.ndim, array->layout.shape};
    return ATOMICS_OK;
}
