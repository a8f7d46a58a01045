/* Sleeping on descriptors and on shared words at once, which no system call does.
 *
 * A thread of this process waits on the descriptors and rings one private bell, which sleepers
 * watch among their words. They share the bell, so a ring only means "look again". A request lasts
 * for one event and keeps no file open, so it is never withdrawn. The thread ends when nobody has
 * asked for a while, and rings as it goes, so that any sleeper that is left asks again. */
#pragma once

#include "api.h"

/* An at_bell. */
void *at_relay_bell(void);

/* Arm the bell first. Returns 0 or a negated errno. */
int at_relay_ask(const int *fds, size_t count);
