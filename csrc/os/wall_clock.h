/* The time of day. Unlike the monotonic clock, it is the same in every container of a host. */
#pragma once

#include <stdint.h>

/* Nanoseconds since 1970. */
uint64_t at_os_wall_ns(void);
