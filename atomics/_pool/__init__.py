"""A supervised pool of worker processes. This is the path of one task:

      the caller's thread            the pool's thread                 a worker

    1 executor: submit
    2 functions: pickle the call
    3 tasks: record it, offer it ---------- offers (Queue) ---------> 4 worker: claim it on the
                                                                        Board, load it, run it
    7 TaskFuture.result() <------- 6 parent: end it <-- reports ----- 5 worker: report the result

A message over 16 KiB follows its offer or report in pieces, through the worker's two Rings. `maps`
sends items in chunks, and each chunk is such a task. Between reports the pool's thread starts,
watches, kills and replaces the workers.

All workers take offers from one queue, so no task waits while a worker is idle. A task starts only
when a worker wins its word on the Board. So the parent can cancel a task by winning first, and can
offer tasks again after a death without any running twice.

Every worker imports this package, so it imports nothing itself.
"""
