/* What a publisher and a subscriber share. */
#include "broadcast.h"

#include "../../core/base/sleep.h"

/* How often a thread looks whether another has finished its long copy. */
#define COPY_POLL_NS 50000

bool await_usable_slowly(BroadcastEnd *self) {
    while (end_check_open(&self->base)) {
        if (!is_copying(self))
            return true;
        PyThreadState *thread = PyEval_SaveThread();
        at_sleep_for(COPY_POLL_NS);
        PyEval_RestoreThread(thread);
    }
    return false;
}

bool install_broadcast(PyObject *module) {
    return add_type(module, &publisher_spec, end_type) &&
           add_type(module, &subscriber_spec, end_type) &&
           (subscriber_block_type = add_type(module, &subscriber_block_spec, block_type));
}
