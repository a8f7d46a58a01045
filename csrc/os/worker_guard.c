/* The lifeline between a pool's parent and its workers, and the signals that they share. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"
#include "os.h"
#include "worker_api.h"

#define LIFELINE_BYTE 16

static struct {
    char path[PATH_MAX];
    const volatile uint64_t *handled; /* The parent's signals, in the lifeline's file. */
    pid_t parent, self;
    uint64_t lineage;
    void (*interrupt)(int); /* This is Python's handler of SIGINT. */
} worker;

/* The lifelines that this process holds. The list changes only while forks are blocked. */
static struct Lifeline {
    at_os_keeper keeper;
    struct Lifeline *next;
} *lifelines;

/* A child that kept its parent's descriptors and mappings would keep the locks. */
static void drop_inherited(void) {
    for (; lifelines; lifelines = lifelines->next)
        at_os_drop_locks(&lifelines->keeper);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, drop_inherited);
}

static int lock_and_keep(const char *path, at_os_keeper *keeper) {
    int fd = at_os_open_own(path, false);
    if (fd < 0)
        return fd;
    int result = at_os_lock_byte(fd, LIFELINE_BYTE, AT_EXCLUSIVE, false);
    if (result >= 0)
        result = at_os_keep_locks(fd, keeper);
    if (result < 0)
        close(fd);
    return result;
}

int at_os_hold_lifeline(const char *path, void **held) {
    struct Lifeline *new = malloc(sizeof *new);
    if (!new)
        return -ENOMEM;
    at_os_block_forks();
    int result = lock_and_keep(path, &new->keeper);
    if (result >= 0) {
        new->next = lifelines;
        *held = lifelines = new;
    } else
        free(new);
    at_os_allow_forks();
    return result;
}

void at_os_drop_lifeline(void *held) {
    at_os_block_forks();
    for (struct Lifeline **link = &lifelines; *link; link = &(*link)->next)
        if (*link == held) {
            at_os_drop_locks(&(*link)->keeper);
            *link = (*link)->next;
            free(held);
            break;
        }
    at_os_allow_forks();
}

/* Another process does the killing, so that the worker dies first and can start nothing more. */
static void kill_family(void) {
    long helper = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (helper > 0)
        for (int patience = 0; patience < 10; patience++)
            usleep(100000);
    if (helper == 0)
        kill(worker.self, SIGKILL);
    at_os_kill_lineage(worker.lineage, worker.self);
    kill(getpid(), SIGKILL);
}

static void *guard(void *opened) {
    int fd = (int)(intptr_t)opened;
    while (fd != -ENOENT && at_os_lock_byte(fd, LIFELINE_BYTE, AT_SHARED, true) < 0) {
        usleep(10000); /* A task has closed the descriptor. */
        fd = at_os_open_own(worker.path, false);
    }
    kill_family();
    return NULL;
}

int at_os_guard_worker(const char *path, int64_t signals_offset, int parent, uint64_t lineage) {
    snprintf(worker.path, sizeof worker.path, "%s", path);
    worker.parent = parent;
    worker.self = getpid();
    worker.lineage = lineage;
    at_os_join_lineage(lineage);
    /* A worker that is stopped when its parent dies has to run again, to notice. */
    prctl(PR_SET_PDEATHSIG, SIGCONT);
    int fd = at_os_open_own(path, false);
    if (fd < 0 && fd != -ENOENT)
        return fd;
    /* A worker that drops root could not open the file again. */
    void *start;
    bool mapped = fd >= 0 && at_os_map(fd, (size_t)signals_offset + 8, false, &start) >= 0;
    worker.handled = mapped ? (uint64_t *)((char *)start + signals_offset) : NULL;

    sigset_t all, usual;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int error = pthread_create(&thread, NULL, guard, (void *)(intptr_t)fd);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return -error;
}

static bool parent_handles(int number) { return worker.handled && *worker.handled >> number & 1; }

/* Nothing tells a signal for the whole group from one for this process. So it takes effect if the
 * worker raised it, if the parent sent it, or if the parent would die of it as well. */
static void filter(int number, siginfo_t *info, void *context) {
    (void)context;
    int saved = errno;
    bool own = getpid() != worker.self || info->si_pid == worker.self;
    if (number == SIGINT) {
        if (own)
            worker.interrupt(number);
    } else if (own || info->si_pid == worker.parent || !parent_handles(number)) {
        if (getpid() == worker.self) /* The parent may be dying too, and unable to do this. */
            at_os_kill_lineage(worker.lineage, worker.self);
        signal(number, SIG_DFL);
        raise(number);
    }
    errno = saved;
}

bool at_os_signal_is_filtered(int number) {
    struct sigaction now;
    return sigaction(number, NULL, &now) == 0 && now.sa_sigaction == filter;
}

void at_os_filter_signal(int number) {
    struct sigaction action = {.sa_sigaction = filter, .sa_flags = SA_SIGINFO | SA_RESTART}, old;
    if (at_os_signal_is_filtered(number) || sigaction(number, NULL, &old) < 0)
        return;
    if (number == SIGINT)
        worker.interrupt = old.sa_handler;
    sigaction(number, &action, NULL);
}
