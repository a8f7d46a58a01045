/* Being told that descriptors are readable. Failure is a negated errno. */
#pragma once

#include <pthread.h>

#include "files.h"

typedef struct {
    at_os_kept file;
    int flags;
} at_os_events;

int at_os_events_open(at_os_events *events);
void at_os_events_close(at_os_events events);

/* Whether this is still what at_os_events_open returned: programs close descriptors in bulk. */
bool at_os_events_are_ours(at_os_events events);

/* Asks for one event when `fd` is readable or at its end. It does not keep the file open. */
int at_os_events_ask(int events, int fd);

/* Returns how many events came, which is 0 on timeout. */
int at_os_events_wait(int events, int milliseconds);

/* Starts a thread that takes no signals. */
int at_os_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);
