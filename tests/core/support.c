#include "support.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../csrc/core/base/sleep.h"

#define MAX_THREADS 8
/* Far longer than a loaded machine keeps a thread waiting. */
#define LOST_WAKE_UP_NS UINT64_C(20000000000)

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    _exit(1);
}

uint64_t scramble(uint64_t number) {
    for (int i = 0; i < 2; i++)
        number = (number ^ number >> 29) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return number >> 16;
}

void *private_memory(size_t bytes) {
    void *memory = calloc(1, bytes);
    CHECK(memory);
    return memory;
}

void *shared_memory(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

typedef struct {
    pthread_t thread;
    pthread_barrier_t *start;
    void (*work)(void *, unsigned);
    void *context;
    unsigned index;
} Worker;

static void *run_worker(void *argument) {
    Worker *worker = argument;
    pthread_barrier_wait(worker->start);
    worker->work(worker->context, worker->index);
    return NULL;
}

void in_threads(unsigned count, void (*work)(void *, unsigned), void *context) {
    Worker workers[MAX_THREADS];
    pthread_barrier_t start;
    CHECK(count <= MAX_THREADS && pthread_barrier_init(&start, NULL, count) == 0);
    for (unsigned i = 0; i < count; i++) {
        workers[i] = (Worker){.start = &start, .work = work, .context = context, .index = i};
        CHECK(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) == 0);
    }
    for (unsigned i = 0; i < count; i++)
        CHECK(pthread_join(workers[i].thread, NULL) == 0);
    pthread_barrier_destroy(&start);
}

pid_t start_child(void) {
    pid_t parent = getpid(), child = fork();
    CHECK(child >= 0);
    if (child == 0)
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    return child;
}

static int next_status(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child);
    return status;
}

void stop_here(void) { raise(SIGSTOP); }

void await_stop(pid_t child) { CHECK(WIFSTOPPED(next_status(child))); }

void await_success(pid_t child) { CHECK(next_status(child) == 0); }

void kill_child(pid_t child) {
    CHECK(kill(child, SIGKILL) == 0);
    int status = next_status(child);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void doze(at_bell *bell, uint32_t armed) {
    uint64_t start = at_os_now_ns();
    at_sleep(&(at_watch){.word = bell, .expected = armed}, 1, LOST_WAKE_UP_NS);
    CHECK(at_os_now_ns() - start < LOST_WAKE_UP_NS);
}

at_record message_for(uint64_t number, uint64_t capacity) {
    uint64_t spare = at_ring_max_message(capacity) - sizeof number;
    return (at_record){.kind = AT_RECORD_BYTES,
                       .length = sizeof number + scramble(number) % (spare + 1)};
}

void write_message(const at_record *record, uint64_t number) {
    memcpy(record->payload, &number, sizeof number);
    for (uint64_t i = sizeof number; i < record->length; i++)
        record->payload[i] = (char)(number + i);
}

uint64_t read_message(const at_record *record, uint64_t capacity) {
    uint64_t number;
    CHECK(record->kind == AT_RECORD_BYTES && record->length >= sizeof number);
    memcpy(&number, record->payload, sizeof number);
    CHECK(record->length == message_for(number, capacity).length);
    for (uint64_t i = sizeof number; i < record->length; i++)
        CHECK(record->payload[i] == (char)(number + i));
    return number;
}
