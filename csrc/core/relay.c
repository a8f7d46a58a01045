#include "relay_api.h"

#include <errno.h>
#include <pthread.h>

#include "../os/events.h"
#include "../os/os.h"
#include "bell.h"

/* This is far longer than the time between a sleeper's rechecks, each of which asks again. */
#define IDLE_MILLISECONDS 1000

static at_bell bell;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* It guards the rest. */
static int events = -1;                                   /* The thread runs while this is open. */
static bool was_asked;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void close_events(void) {
    if (events >= 0)
        at_os_close(events);
    events = -1;
}

/* A child has no thread, and would share its parent's requests. */
static void forget_thread(void) {
    close_events();
    unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, forget_thread);
}

static bool retires(int outcome) {
    lock();
    bool is_lost = outcome < 0 && outcome != -EINTR; /* The program has closed our descriptor. */
    bool done = is_lost || (outcome == 0 && !was_asked);
    if (is_lost)
        events = -1;
    if (done)
        close_events();
    was_asked = false;
    unlock();
    return done;
}

static void *relay(void *argument) {
    int own = (int)(intptr_t)argument;
    for (bool done = false; !done;) {
        int outcome = at_os_events_wait(own, IDLE_MILLISECONDS);
        done = outcome <= 0 && retires(outcome);
        if (done || outcome > 0)
            at_bell_ring(&bell);
    }
    return NULL;
}

static int start(void) {
    int result = at_os_events_open();
    if (result < 0)
        return result;
    events = result;
    if ((result = at_os_start_thread(relay, (void *)(intptr_t)events)) < 0)
        close_events();
    return result;
}

void *at_relay_bell(void) { return &bell; }

int at_relay_ask(const int *fds, size_t count) {
    lock();
    was_asked = true;
    int result = events < 0 ? start() : 0;
    for (size_t i = 0; i < count && result >= 0; i++)
        result = at_os_events_ask(events, fds[i]);
    unlock();
    return result;
}
