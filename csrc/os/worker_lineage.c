/* Finding a worker's descendants by their lineage. The child of a raw fork may run this. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker_api.h"

/* Linux ignores both. There are two because gVisor refuses one, and Slurm caps the other. */
static const unsigned char carriers[] = {RLIMIT_LOCKS, RLIMIT_RSS};
#define CARRIERS (sizeof carriers / sizeof *carriers)

#define HIGHEST_PID (1 << 22)
/* Only a fork bomb would outrun this many scans. */
#define MOST_SCANS 100

typedef struct {
    uint64_t inode, next;
    uint16_t bytes;
    uint8_t type;
    char name[];
} FolderEntry;

void at_os_join_lineage(uint64_t lineage) {
    for (size_t i = 0; i < CARRIERS; i++) {
        struct rlimit limit;
        if (getrlimit(carriers[i], &limit) == 0 && limit.rlim_max == RLIM_INFINITY) {
            limit.rlim_cur = lineage;
            setrlimit(carriers[i], &limit);
        }
    }
}

/* Returns a number that stands for the process if it has the lineage, and otherwise 0. */
static uint64_t kill_if_of_lineage(pid_t pid, uint64_t lineage) {
    struct rlimit limit;
    for (size_t i = 0; i < CARRIERS && prlimit(pid, carriers[i], NULL, &limit) == 0; i++)
        if (limit.rlim_cur == lineage && pid != getpid()) {
            kill(pid, SIGKILL);
            return (uint64_t)pid * (uint64_t)pid;
        }
    return 0;
}

/* False if /proc is missing, or shows another container's processes. */
static bool scan_proc(uint64_t lineage, uint64_t *found) {
    char self[16] = {0};
    if (readlink("/proc/self", self, sizeof self - 1) < 0 || atoi(self) != getpid())
        return false;
    int fd = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    _Alignas(FolderEntry) char entries[8192];
    for (long size; (size = syscall(SYS_getdents64, fd, entries, sizeof entries)) > 0;)
        for (long at = 0; at < size; at += ((FolderEntry *)(entries + at))->bytes) {
            pid_t pid = atoi(((FolderEntry *)(entries + at))->name);
            if (pid > 0)
                *found += kill_if_of_lineage(pid, lineage);
        }
    close(fd);
    return true;
}

static pid_t newest_pid(void) {
    pid_t pid = vfork();
    if (pid == 0)
        _exit(0);
    if (pid > 0)
        waitpid(pid, NULL, 0);
    return pid;
}

/* Pids are given out in order, so descendants lie after the founder until the numbers wrap. */
static void scan_pids(uint64_t lineage, pid_t founder, uint64_t *found) {
    pid_t newest = newest_pid();
    bool wrapped = newest < founder;
    for (pid_t pid = wrapped ? 1 : founder; pid <= (wrapped ? HIGHEST_PID : newest); pid++)
        *found += kill_if_of_lineage(pid, lineage);
}

/* A process may fork just before it is killed, so this goes on until a scan finds nobody new. */
void at_os_kill_lineage(uint64_t lineage, int founder) {
    uint64_t before = 0;
    for (int scan = 0; scan < MOST_SCANS; scan++) {
        uint64_t found = 0;
        if (!scan_proc(lineage, &found))
            scan_pids(lineage, founder, &found);
        if (!found || found == before)
            return;
        before = found;
    }
}
