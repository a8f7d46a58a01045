#define _GNU_SOURCE
#include "wall_clock.h"

#include <time.h>

uint64_t at_os_wall_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * UINT64_C(1000000000) + (uint64_t)now.tv_nsec;
}
