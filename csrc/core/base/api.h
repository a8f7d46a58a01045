/* What Python calls through cffi. The build hands this file and every other *api.h, less their
 * preprocessor lines, to cffi's parser, so they hold plain declarations only. Calls that are too
 * hot for cffi are inline functions in the other headers, reached through csrc/python. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    AT_OK,
    AT_WAIT,    /* full or empty: wait for the other side */
    AT_BUSY,    /* a live process holds the lock or role */
    AT_CLOSED,  /* the other side finished on purpose */
    AT_LOST,    /* the other side died or gave up */
    AT_CUT,     /* a lost producer's stream ends here */
    AT_CORRUPT, /* shared memory holds nonsense */
    AT_MISMATCH,
    AT_NO_TOKEN, /* this process cannot show that it lives; see errno */
} at_status;

/* No sleep is longer, so a dead peer, or a waker that died before its wake-up, is noticed. */
enum { AT_RECHECK_MS = 200 };

typedef enum { AT_PRODUCER, AT_CONSUMER } at_side;
