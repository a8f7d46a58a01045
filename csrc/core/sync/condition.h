/* The waiters of a condition variable.
 *
 * A waiter takes a ticket in a table before it releases the lock, and sleeps on that ticket's bell.
 * A notifier marks the oldest tickets, and waits for nobody. Marking and leaving are one
 * compare-exchange each on the same word, so a notification reaches a waiter that learns of it, or
 * goes to the next. A ticket names its process, so none is spent on the dead. A notified waiter
 * keeps its ticket until it has the lock again. If it dies before that, another that was waiting at
 * the time takes over the notification.
 *
 * Waiters that find the table full share one overflow bell. Notifications that the table cannot use
 * are counted, and each process shares those out among its own such waiters. Joining and notifying
 * need the lock, and leaving does not. */
#pragma once

#include "layout.h"

/* An index into the table, or AT_CONDITION_WAITERS plus the spare notifications so far. A waiter
 * with such a ticket counts as notified here once there has been another. */
typedef uint64_t at_ticket;

at_ticket at_condition_overflow_ticket(at_condition *condition);

at_ticket at_condition_join(at_condition *condition, uint64_t token);
at_bell *at_condition_bell(at_condition *condition, at_ticket ticket);
bool at_condition_is_notified(at_condition *condition, at_ticket ticket);

/* Takes over a notification from the dead, if there is one. This makes system calls. */
bool at_condition_inherit(at_condition *condition, at_ticket ticket);

/* Returns whether the waiter was notified. */
bool at_condition_leave(at_condition *condition, at_ticket ticket);

void at_condition_notify(at_condition *condition, uint64_t count);

/* How many living waiters in the table have not been notified. This writes nothing. */
uint32_t at_condition_count(at_condition *condition);
