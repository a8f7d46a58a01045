"""What the shared tests need to know of the queue."""

import queue
from contextlib import suppress
from functools import partial
from itertools import count, islice, repeat
from operator import call

import numpy as np

import atomics
from atomics import Queue
from atomics._memory import overflow

from . import Blocked, Claim, Interrupted, Kind, every_tenth


def empty_queue(method, args, result):
    q = atomics.Queue(capacity_bytes=1024)
    return Blocked(
        q, method, args, partial(q.put, "hello"), result, queue.Empty, method == "borrow"
    )


def full_queue(method, message):
    q = atomics.Queue(1, capacity_bytes=1024)
    q.put(0)
    return Blocked(q, method, (message,), q.get_nowait, None, queue.Full)


def _has_mark(shared_queue):
    with suppress(queue.Empty):
        return shared_queue.get_nowait() == "mark"
    return False


KINDS = {
    "Queue": Kind(
        lambda **options: atomics.Queue(5, capacity_bytes=128, **options),
        lambda q: q.put("mark"),
        _has_mark,
    ),
}


def _borrow(q):
    q.put("job")
    (block := q.borrow(max_deliveries=9)).__enter__()
    return block


# Nothing waits for as long as its borrower lives.
CLAIMS = {"Queue": Claim(_borrow, lambda q: q.empty() or not q.get_nowait())}

STATES = {
    "Queue": {
        "maxsize": 5,
        "capacity_bytes": 128,
        "overflow_prefix": overflow.new_prefix(),
        "messages": 1,
        "borrowed": 0,
        "dead_letters": 0,
        "used_bytes": 24,
        "disk_bytes": 0,
        "shut_down": False,
    },
}

CALLS = {
    "Queue.borrow": partial(empty_queue, "borrow", (), "hello"),
    "Queue.get": partial(empty_queue, "get", (), "hello"),
    "Queue.get_many": partial(empty_queue, "get_many", (5,), ["hello"]),
    "Queue.put": partial(full_queue, "put", 1),
    "Queue.put, large": partial(full_queue, "put", np.zeros(999)),
    "Queue.put_many": partial(full_queue, "put_many", [1]),
}


def _drain(q):
    messages = []
    with suppress(queue.Empty):
        while True:
            messages += q.get_many(10_000, 0)
    return messages


def traffic(payload, batch, trials=300):
    """Numbered messages go in and out by every route. Each trial may lose one, and double none."""
    q, received, sent = Queue(), [], [0]

    def numbered():
        return zip(count(sent[0]), map(call, repeat(payload)))

    def work():
        q.put(next(numbered()))
        sent[0] += 1
        q.put_nowait(next(numbered()))
        sent[0] += 1
        q.put_many(islice(numbered(), batch))
        sent[0] += batch
        assert q.qsize() and not q.empty() and not q.full()
        into = received
        into += [q.get()]
        into += [q.get_nowait()]
        into += [next(q)]
        into += q.get_many(batch)

    def check():
        numbers = [number for number, _ in received + _drain(q)]
        assert numbers == sorted(set(numbers))
        assert len(numbers) >= q._count_ever_put() - check.sent_before - 1
        received.clear()
        check.sent_before = q._count_ever_put()

    check.sent_before = 0
    return Interrupted(work, check, q.close, trials)


def exact_sent():
    q, reported = Queue(), []
    messages = [1, {2}, bytes(30_000), np.zeros(3)] * 5

    def work():
        before = q.qsize()
        try:
            q.put_many(messages)
        except BaseException as error:
            reported.append((before, getattr(error, "sent", 0)))
            raise

    def check():
        assert all(before + sent == q.qsize() for before, sent in reported)
        reported.clear()
        _drain(q)

    return Interrupted(work, check, q.close)


def refuse():
    raise ValueError


class Unloadable:
    def __reduce__(self):
        return refuse, ()


def batch_with_a_bad_message():
    q, received = Queue(), []

    def work():
        if q.empty():
            received.clear()
            q.put_many([*range(20), Unloadable(), *range(20, 40)])
            return work()
        with suppress(ValueError):
            into = received
            into += q.get_many(99)

    def check():
        with suppress(ValueError):
            received.extend(q.get_many(99, 0) if q.qsize() else [])
        while q.qsize():
            with suppress(ValueError):
                received.append(q.get())
        assert received == sorted(set(received))
        assert len(received) >= max(received, default=0)
        q.dead_letters.clear()

    return Interrupted(work, check, q.close)


def borrowing(payload, trials=300):
    """One job goes round: it fails, is buried, is requeued, and at last makes way for the next."""
    q, done = Queue(), []

    def work():
        with suppress(KeyError), q.borrow(0, max_deliveries=1):
            raise KeyError
        assert len(q.dead_letters) == len([each.load() for each in q.dead_letters]) == 1
        assert q.dead_letters.requeue() == 1
        with suppress(KeyError), q.borrow(0):
            raise KeyError

    def check():
        assert q._fill().borrowed == 0
        q.dead_letters.requeue()
        assert q.qsize() == 1
        with q.borrow(0, max_deliveries=10**9) as job:
            done.append(job[0])
        assert done == [*range(len(done))] and q.clear() == q.dead_letters.clear() == 0
        q.put((len(done), payload()))

    q.put((0, payload()))
    return Interrupted(work, check, q.close, trials)


def clearing():
    q = Queue()

    def work():
        q.put_many([Unloadable(), 1, atomics.Counter()])
        with suppress(ValueError):
            q.get()
        q.clear(), q.dead_letters.clear()

    def check():
        assert q._fill().borrowed == 0
        q.clear(), q.dead_letters.clear()
        assert q.empty() and not q.dead_letters

    return Interrupted(work, check, q.close, 150)


def whole_life():
    def work():
        with Queue() as q:
            q.put_many([bytes(100_000), atomics.Counter()])
            q.shutdown(immediate=True)
            q.join_thread()
            q.cancel_join_thread()
            q.unlink()

    return Interrupted(work)


INTERRUPTED = {
    "Queue, small messages": partial(traffic, tuple, 40),
    "Queue, growing and shrinking": partial(traffic, partial(np.zeros, 5000), 4),
    "Queue, shared objects": partial(traffic, atomics.Counter, 3, 150),
    "Queue.put_many's sent": exact_sent,
    "Queue.get_many, with a bad message": batch_with_a_bad_message,
    "Queue.borrow": partial(borrowing, tuple),
    "Queue.borrow, large and shared": partial(
        borrowing, lambda: (bytes(99_999), atomics.Counter()), 150
    ),
    "Queue.clear": clearing,
    "Queue, from start to shutdown": whole_life,
}

SABOTAGE = {
    "lost: job": (
        "jobs",
        every_tenth(Queue, "_fail", lambda fail, q, hand, _: setattr(hand, "_kept", 1)),
    ),
    "lost": ("queues", every_tenth(Queue, "put", lambda put, *args: None)),
    "doubled": ("queues", every_tenth(Queue, "put", lambda put, *args: (put(*args), put(*args)))),
}
