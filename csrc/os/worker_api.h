/* Tying a pool's worker, and whatever it starts, to the pool's parent. Failure is a negated errno.
 *
 * A worker stays in its parent's process group, so that it keeps the terminal. Two things take the
 * place of a group of its own:
 *
 * The lifeline is a lock that the parent holds on a byte of a file. A thread in each worker waits
 * for that lock, and so learns of the parent's death whatever the worker is doing.
 *
 * The lineage is a huge random number, stored in resource limits that Linux does not enforce. Every
 * descendant inherits it, through exec and setsid too, and prlimit reads it without /proc. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* worker_guard.c */
int at_os_hold_lifeline(const char *path, void **held);
void at_os_drop_lifeline(void *held);
/* Joins the lineage, and kills every process of it once the lifeline is free. The 64 bits
 * at `signals_offset` in the file have a bit for each signal that the parent handles. */
int at_os_guard_worker(const char *path, int64_t signals_offset, int parent, uint64_t lineage);
/* Makes the worker leave this signal to its parent, as far as the parent handles it. */
void at_os_filter_signal(int number);
bool at_os_signal_is_filtered(int number);

/* worker_lineage.c */
void at_os_join_lineage(uint64_t lineage);
/* Kills every other process that has the lineage. The first to take it had the pid `founder`. */
void at_os_kill_lineage(uint64_t lineage, int founder);
