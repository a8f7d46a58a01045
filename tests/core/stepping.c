/* Running a child an instruction at a time. */
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../csrc/core/segment/token.h"
#include "support.h"

static bool can_step(void) {
#ifdef __aarch64__ /* A step always breaks a pair of exclusive load and store. */
    return getauxval(AT_HWCAP) & HWCAP_ATOMICS;
#else
    return true;
#endif
}

pid_t start_stepping(void (*call)(void *), void *context) {
    pid_t child = start_child();
    if (child == 0) {
        if (!at_token() || !can_step() || ptrace(PTRACE_TRACEME, 0, 0, 0) < 0)
            _exit(0);
        stop_here();
        call(context);
        stop_here();
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    if (!WIFSTOPPED(status))
        puts("skipped: this system cannot step a process");
    return WIFSTOPPED(status) ? child : 0;
}

bool step(pid_t child) {
    int status;
    CHECK(ptrace(PTRACE_SINGLESTEP, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
    CHECK(WIFSTOPPED(status) && (WSTOPSIG(status) == SIGTRAP || WSTOPSIG(status) == SIGSTOP));
    if (WSTOPSIG(status) == SIGSTOP)
        kill_child(child);
    return WSTOPSIG(status) == SIGTRAP;
}

void finish_stepping(pid_t child) {
    int status;
    CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
    CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    kill_child(child);
}
