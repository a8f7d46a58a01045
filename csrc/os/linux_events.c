#define _GNU_SOURCE
#include "events.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "result.h"

#define EVENTS_AT_ONCE 64

int at_os_events_open(at_os_events *events) {
    int fd = or_errno(epoll_create1(EPOLL_CLOEXEC));
    if (fd < 0)
        return fd;
    /* On Linux all such files share an inode, so ours gets a flag that means nothing to them. */
    fcntl(fd, F_SETFL, O_APPEND);
    *events = (at_os_events){at_os_keep(fd), fcntl(fd, F_GETFL)};
    return 0;
}

bool at_os_events_are_ours(at_os_events events) {
    return at_os_is_still_ours(events.file) && fcntl(events.file.fd, F_GETFL) == events.flags;
}

void at_os_events_close(at_os_events events) {
    if (at_os_events_are_ours(events))
        close(events.file.fd);
}

int at_os_events_ask(int events, int fd) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT};
    int result = or_errno(epoll_ctl(events, EPOLL_CTL_MOD, fd, &event));
    return result == -ENOENT ? or_errno(epoll_ctl(events, EPOLL_CTL_ADD, fd, &event)) : result;
}

int at_os_events_wait(int events, int milliseconds) {
    struct epoll_event found[EVENTS_AT_ONCE];
    return or_errno(epoll_wait(events, found, EVENTS_AT_ONCE, milliseconds));
}

int at_os_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual); /* The thread inherits the mask. */
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return -error;
}
