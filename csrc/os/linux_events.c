#define _GNU_SOURCE
#include "events.h"

#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>

#include "result.h"

#define EVENTS_AT_ONCE 64

int at_os_events_open(void) { return or_errno(epoll_create1(EPOLL_CLOEXEC)); }

int at_os_events_ask(int events, int fd) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT};
    int result = or_errno(epoll_ctl(events, EPOLL_CTL_MOD, fd, &event));
    return result == -ENOENT ? or_errno(epoll_ctl(events, EPOLL_CTL_ADD, fd, &event)) : result;
}

int at_os_events_wait(int events, int milliseconds) {
    struct epoll_event found[EVENTS_AT_ONCE];
    return or_errno(epoll_wait(events, found, EVENTS_AT_ONCE, milliseconds));
}

int at_os_start_thread(void *(*run)(void *), void *argument) {
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual); /* The thread inherits the mask. */
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return error ? -error : -pthread_detach(thread);
}
