"""A supervised pool of worker processes.

     caller's thread                                                  worker processes
    submit -> Dispatcher ------- tickets (Queue) ------------------> claim on the Board, run
                 |  ^                                                    |
    TaskFuture <-+  Manager thread <------- reports (Queue) -------------+
                       |   ^
                       |   +------- large messages, in chunks (two Rings a worker)
                       +-> Seats: start, watch, kill and replace the workers

All workers take tickets from one queue, so no task waits while a worker is idle. A ticket only
invites: a task starts when a worker wins its word on the Board. So the parent can cancel a task by
winning first, and can send tickets again after a death without any task running twice.
"""

from .dispatch import PoolStatistics
from .executor import ProcessPool
from .future import TaskFuture
from .worker import task_flag

__all__ = ["PoolStatistics", "ProcessPool", "TaskFuture", "task_flag"]
