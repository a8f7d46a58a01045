"""What the shared tests need to know of the pool."""

import asyncio
import itertools
import time
from concurrent.futures import CancelledError, wait
from contextlib import suppress

from support import PATIENCE, eventually

from atomics import Aborted, ProcessPool, TaskFuture
from atomics._pool.maps.chunk import Chunk
from atomics._pool.tasks.dispatch import Dispatcher

from . import Interrupted


def on_a_pool(work, trials=100):
    """After each interrupt the pool has to come to rest, with all its workers, and still work."""

    def make():
        pool = ProcessPool(2, "fork", max_queue=4, grace=PATIENCE).__enter__()

        def check():
            assert pool.submit(abs, -1).result(PATIENCE) == 1
            eventually(lambda: pool.statistics()[:2] == (0, 0))
            assert pool.statistics().restarts == 0

        return Interrupted(lambda: work(pool), check, pool.shutdown, trials)

    return make


def submit_and_wait(pool):
    futures = [pool.submit(abs, -1), pool.schedule(lambda: 1), *pool.run_on_each(abs, 1)]
    futures[0].add_done_callback(id)
    futures[0].remove_done_callback(id)
    assert [(each.result(), each.exception()) for each in futures] == [(1, None)] * 4
    pool.statistics()


def stop_tasks(pool):
    futures = [pool.submit(time.sleep, 0) for _ in range(8)]
    futures[-1].cancel(), futures[-2].abort(), futures[0].abort(), futures[1].running()
    for future in futures:
        with suppress(Aborted, CancelledError):
            future.result()
    by_hand = TaskFuture(futures[0]._stopper, 0)
    by_hand.set_result(1)


def map_items(pool):
    assert sum(pool.map(abs, range(100))) == sum(pool.map(lambda n: n, iter(range(100)))) == 4950
    assert sum(pool.map(abs, range(5), buffersize=2, ordered=False)) == 10
    assert next(pool.map(abs, range(100))) == 0  # The rest is dropped.


def stream_items(pool):
    assert list(pool.stream(range, 3)) == [0, 1, 2]
    with pool.stream(itertools.count) as stream:
        next(stream)
    with suppress(StopIteration):
        stream.aclose().send(None)


def awaiting():
    """asyncio itself is not proof against interrupts, so this steps the coroutine by hand."""

    def work(pool):
        async def main():
            asyncio.events._set_running_loop(loop)
            try:
                await pool.run(abs, 1)
            finally:
                asyncio.events._set_running_loop(None)

        steps = main()
        try:
            steps.send(None), steps.send(None)
        except (StopIteration, RuntimeError):
            pass
        finally:
            steps.close()

    loop = asyncio.new_event_loop()
    case = on_a_pool(work)()
    return case._replace(close=lambda: (case.close(), loop.close()))


def shutting_down(*ways):
    pools = []

    def work():
        for pool in pools:
            for way in ways:
                way(pool)
            pool.shutdown(cancel_futures=True)

    def check():
        while pools:
            pools.pop().shutdown()
        assert not wait(futures, PATIENCE).not_done
        pools.append(ProcessPool(1, "fork"))
        futures[:] = [pools[0].submit(abs, 1) for _ in range(3)]

    futures = []
    check()
    return Interrupted(work, check, work, trials=25)


INTERRUPTED = {
    "pool: submit": on_a_pool(submit_and_wait),
    "pool: cancel and abort": on_a_pool(stop_tasks),
    "pool: map": on_a_pool(map_items, trials=60),
    "pool: stream": on_a_pool(stream_items, trials=40),
    "pool: run": awaiting,
    "pool: shutdown": shutting_down,
    "pool: kill": lambda: shutting_down(ProcessPool.terminate_workers, ProcessPool.kill_workers),
}

SABOTAGE = {
    "hang": ("pools", (Dispatcher, "recover", lambda *args: None)),
    "rerun: an item of a map": ("pool_maps", (Chunk, "read_journal", lambda chunk: 0)),
}
