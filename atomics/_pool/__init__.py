"""A supervised pool of worker processes.

     callers' threads                                                 worker processes
    submit -> Dispatcher ------- offers (Queue) -------------------> claim on the Board, run
                 |  ^                                                    |
    TaskFuture <-+  Manager thread <------- reports (Queue) -------------+
    map, stream <------+   ^
                       |   +------- large messages, in pieces (two Rings a worker)
                       +-> Supervisor: start, watch, kill and replace the workers

All workers take offers from one queue, so no task waits while a worker is idle. A task starts only
when a worker wins its word on the Board. So the parent can cancel a task by winning first, and can
offer tasks again after a death without any running twice.

Every worker imports this package, so it imports nothing itself.
"""
