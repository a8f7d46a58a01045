"""Every blocking call of the shared objects, each set up so that it has to wait."""

import queue
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import BrokenBarrierError

import numpy as np
from support import eventually

import atomics


@dataclass
class Blocked:
    target: object
    method: str
    args: tuple
    unblock: Callable[[], object]
    result: object  # what the call gives after `unblock`
    timed_out: object = False  # what it gives, or raises, on timeout
    is_block: bool = False

    def call(self, **options):
        outcome = getattr(self.target, self.method)(*self.args, **options)
        if not self.is_block:
            return plain(outcome)
        with outcome as entered:
            return self._seen(entered)

    async def call_async(self, **options):
        outcome = getattr(self.target, f"{self.method}_async")(*self.args, **options)
        if not self.is_block:
            return plain(await outcome)
        async with outcome as entered:
            return self._seen(entered)

    def _seen(self, entered):
        return len(entered) if self.method.startswith("reserve") else plain(entered)


def plain(result):
    return result.tolist() if isinstance(result, np.ndarray | memoryview) else result


def cell(dtype):
    atomic = atomics.Atomic(0, dtype)
    top = 1 << 8 * atomic.buffer_size(dtype) - 2
    return Blocked(
        atomic, "wait", (0,), lambda: (atomic.store(top), atomic.notify()), "ok", "timed-out"
    )


def element():
    cells = atomics.AtomicArray(3)
    return Blocked(
        cells, "wait", (2, 0), lambda: (cells.store(2, 1), cells.notify(2)), "ok", "timed-out"
    )


def counter():
    count = atomics.Counter()
    return Blocked(count, "wait_at_least", (1,), count.increment, True)


def settable(make):
    flag = make()
    return Blocked(flag, "wait", (), flag.set, True)


def held(make, method="acquire", result=True, **details):
    lock = make()
    lock.acquire()
    return Blocked(lock, method, (), lock.release, result, **details)


def barrier():
    meeting = atomics.Barrier(2)

    def join():
        eventually(lambda: meeting.n_waiting)
        meeting.wait()

    return Blocked(meeting, "wait", (), join, 0, BrokenBarrierError)


def empty_queue(method, args, result):
    q = atomics.Queue(capacity_bytes=1024)
    return Blocked(q, method, args, partial(q.put, "hello"), result, queue.Empty)


def full_queue(method, message):
    q = atomics.Queue(1, capacity_bytes=1024)
    q.put(0)
    return Blocked(q, method, (message,), q.get_nowait, None, queue.Full)


def empty_ring(method, args, result):
    ring = atomics.Ring(capacity_bytes=1024)
    tx = ring.producer()
    send = partial(tx.put_array, [7]) if "array" in method else partial(tx.put, b"\7")
    return Blocked(ring.consumer(), method, args, send, result, queue.Empty, "borrow" in method)


def full_ring(method, args, result=None):
    ring = atomics.Ring(capacity_bytes=1024)
    tx, rx = ring.producer(), ring.consumer()
    tx.put_many([bytes(ring.max_message)] * 2)
    return Blocked(tx, method, args, rx.get_nowait, result, queue.Full, "reserve" in method)


def lonely(claim, claim_peer):
    ring, peers = atomics.Ring(capacity_bytes=1024), []
    return Blocked(claim(ring), "wait_for_peer", (), lambda: peers.append(claim_peer(ring)), True)


CALLS = {
    "Atomic.wait": partial(cell, "int64"),
    "Atomic.wait, 32 bits": partial(cell, "int32"),
    "AtomicArray.wait": element,
    "Counter.wait_at_least": counter,
    "AbortFlag.wait": partial(settable, atomics.AbortFlag),
    "Event.wait": partial(settable, atomics.Event),
    "Lock.acquire": partial(held, atomics.Lock),
    "Lock.recover": partial(
        held, atomics.Lock, "recover", False, timed_out=TimeoutError, is_block=True
    ),
    "Semaphore.acquire": partial(held, atomics.Semaphore),
    "Barrier.wait": barrier,
    "Queue.get": partial(empty_queue, "get", (), "hello"),
    "Queue.get_many": partial(empty_queue, "get_many", (5,), ["hello"]),
    "Queue.put": partial(full_queue, "put", 1),
    "Queue.put, large": partial(full_queue, "put", np.zeros(999)),
    "Queue.put_many": partial(full_queue, "put_many", [1]),
    "Consumer.get": partial(empty_ring, "get", (), b"\7"),
    "Consumer.get_many": partial(empty_ring, "get_many", (5,), [b"\7"]),
    "Consumer.get_array": partial(empty_ring, "get_array", (), [7]),
    "Consumer.borrow": partial(empty_ring, "borrow", (), [7]),
    "Consumer.borrow_array": partial(empty_ring, "borrow_array", (), [7]),
    "Consumer.wait_for_peer": partial(lonely, atomics.Ring.consumer, atomics.Ring.producer),
    "Producer.put": partial(full_ring, "put", (bytes(300),)),
    "Producer.put_many": partial(full_ring, "put_many", ([bytes(300)],)),
    "Producer.put_array": partial(full_ring, "put_array", (np.zeros(30),)),
    "Producer.reserve": partial(full_ring, "reserve", (300,), 300),
    "Producer.reserve_array": partial(full_ring, "reserve_array", (30, "i8"), 30),
    "Producer.wait_for_peer": partial(lonely, atomics.Ring.producer, atomics.Ring.consumer),
}
