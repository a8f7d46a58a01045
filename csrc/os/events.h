/* Being told that descriptors are readable. Failure is a negated errno. */
#pragma once

int at_os_events_open(void);

/* Asks for one event when `fd` is readable or at its end. It does not keep the file open. */
int at_os_events_ask(int events, int fd);

/* Returns how many events came, which is 0 on timeout. */
int at_os_events_wait(int events, int milliseconds);

/* Starts a detached thread that takes no signals. */
int at_os_start_thread(void *(*run)(void *), void *argument);
