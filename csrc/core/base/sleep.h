/* One bounded sleep on any number of words. */
#pragma once

#include "../../os/os.h"

#define AT_NOT_WOKEN (-1)

bool at_watch_is_stale(const at_watch *watch);

/* Sleeps until a word is woken, whose index is returned; or until a word differs from its expected
 * value, a signal arrives or the time is up. */
int at_sleep(const at_watch *watches, size_t count, uint64_t duration_ns);
