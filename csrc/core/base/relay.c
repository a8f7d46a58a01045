#include "relay_api.h"

#include "../../os/events.h"
#include "bell.h"

/* This is far longer than the time between a sleeper's rechecks, each of which asks again. */
#define IDLE_MILLISECONDS 1000

static at_bell bell;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* It guards the rest. */
static bool is_running, was_asked;
static pthread_t thread;
static at_os_events events;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void stop(void) {
    if (is_running)
        at_os_events_close(events);
    is_running = false;
}

/* A child has no thread, and would share its parent's requests. */
static void forget_thread(void) {
    stop();
    unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, forget_thread);
}

/* The descriptor to wait on next, or -1 if this thread is to end. */
static int next_descriptor(bool is_idle) {
    lock();
    int fd = -1;
    if (is_running && pthread_equal(thread, pthread_self())) { /* Otherwise it has been replaced. */
        if ((is_idle && !was_asked) || !at_os_events_are_ours(events))
            stop();
        else
            fd = events.file.fd;
        was_asked &= !is_idle;
    }
    unlock();
    return fd;
}

static void *relay(void *unused) {
    (void)unused;
    for (int fd, count = 1; (fd = next_descriptor(count == 0)) >= 0;)
        if ((count = at_os_events_wait(fd, IDLE_MILLISECONDS)) > 0)
            at_bell_ring(&bell);
    at_bell_ring(&bell);
    return NULL;
}

static int start(void) {
    int result = at_os_events_open(&events);
    if (result < 0)
        return result;
    is_running = true;
    if ((result = at_os_start_thread(&thread, relay, NULL)) < 0)
        stop();
    else
        pthread_detach(thread);
    return result;
}

void *at_relay_bell(void) { return &bell; }

int at_relay_ask(const int *fds, size_t count) {
    lock();
    was_asked = true;
    int result = is_running && at_os_events_are_ours(events) ? 0 : start();
    for (size_t i = 0; i < count && result >= 0; i++)
        result = at_os_events_ask(events.file.fd, fds[i]);
    unlock();
    return result;
}
