"""What the shared tests need to know of the ring."""

import queue
from contextlib import suppress
from functools import partial

import numpy as np

import atomics
from atomics import Producer
from atomics._os.native import lib

from . import Blocked, Interrupted, Kind, every_tenth, role

PAIR = np.dtype("u2,u4", metadata={"unit": "m"})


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


def _send(ring):
    with ring.producer() as tx:
        tx.put(b"mark")


KINDS = {
    "Ring": Kind(
        lambda **options: atomics.Ring(capacity_bytes=64, **options),
        _send,
        lambda ring: ring.qsize() == 1,
    ),
}

CLAIMS = {"Ring": role(atomics.Ring.producer)}

CALLS = {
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


def keeping_error(call, check, **options):
    """The check then runs as in an `except` clause, where the traceback keeps every frame."""
    errors = []

    def work():
        try:
            call()
        except BaseException as error:
            errors[:] = [error]
            raise

    return Interrupted(work, check, errors.clear, **options)


def drain(rx):
    messages = []
    while rx._is_ready():
        messages.append(next(rx))
    return messages


def passing(send, receive):
    """Messages are numbered, so that a loss, a repeat or a torn one shows."""
    ring = atomics.Ring(capacity_bytes=4096)
    tx, rx, sent, got = ring.producer(), ring.consumer(), [], []

    def work():
        number = len(sent) % 256
        send(tx, number)
        sent.append(number)
        got.append(receive(rx))

    def check():
        with tx.reserve(0):  # Neither end has been left in use.
            pass
        *rest, _ = drain(rx)
        seen = [set(bytes(message)) for message in got + rest]
        assert seen == [{number % 256} for number in range(len(seen))]
        assert abs(len(seen) - len(sent)) <= 1
        sent.clear()
        got.clear()

    return keeping_error(work, check)


def filled(number, dtype="u1"):
    return np.full(24, number, "u1").view(dtype)


def reserve(tx, number):
    with tx.reserve(8) as view:
        view[:] = bytes([number]) * 8


def borrow(rx):
    with rx.borrow() as view:
        return bytes(view)


def reserve_array(tx, number):
    with tx.reserve_array((2, 4), "u1") as place:
        place[...] = number


def borrow_array(rx):
    with rx.borrow_array() as frame:
        return frame.copy()


def borrow_awaited(rx):
    """The message is there, so no event loop is needed."""

    async def borrowing():
        async with rx.borrow_array_async() as frame:
            return frame.copy()

    steps = borrowing()
    try:
        while True:
            steps.send(None)
    except StopIteration as done:
        return done.value
    finally:
        steps.close()


def batches():
    ring = atomics.Ring()
    tx, rx, got, messages = ring.producer(), ring.consumer(), [], [b"%d" % n for n in range(700)]
    sent = [0]

    def work():
        got.clear()
        try:
            tx.put_many(messages)
        except BaseException as error:
            sent[0] = getattr(error, "sent", 0)  # Without one, the call had not begun.
            raise
        sent[0] = len(messages)
        while len(got) < len(messages):
            got.extend(rx.get_many(300))
        sent[0], got[:] = 0, []

    def check():
        assert got + drain(rx) == messages[: sent[0]]
        sent[0], got[:] = 0, []

    return keeping_error(work, check)


def waiting():
    ring = atomics.Ring(capacity_bytes=1024)
    full, empty = ring.producer(), atomics.Ring().consumer()
    full.put_many([bytes(ring.max_message)] * 2)

    def work():
        for call in (
            partial(full.put, b""),
            partial(full.put_many, [b""]),
            partial(full.put_array, [1]),
            empty.get,
            empty.get_array,
            partial(empty.get_many, 2),
            lambda timeout: full.reserve(1, timeout).__enter__(),
            lambda timeout: empty.borrow_array(timeout).__enter__(),
            full.wait_for_peer,
            empty.wait_for_peer,
        ):
            with suppress(queue.Full, queue.Empty):
                call(timeout=1e-5)

    return keeping_error(work, work, trials=150)


def claiming():
    buffer = bytearray(atomics.Ring.buffer_size(64))

    def work():
        ring = atomics.Ring.from_buffer(buffer, 0, 64)
        assert atomics.Ring.buffer_size(64) > ring.qsize()
        with ring.producer(), ring.consumer():
            pass
        ring.close()

    closed = atomics.Ring.from_buffer(buffer).producer()
    closed.close()
    also_closed = atomics.Ring.from_buffer(buffer).consumer()
    also_closed.close()
    return keeping_error(lambda: (work(), closed.close(), also_closed.close()), work)


INTERRUPTED = {
    "ring: bytes": partial(passing, lambda tx, n: tx.put(filled(n)), lambda rx: rx.get()),
    "ring: without waiting": partial(
        passing, lambda tx, n: tx.put_nowait(filled(n)), lambda rx: rx.get_nowait()
    ),
    "ring: arrays": partial(
        passing, lambda tx, n: tx.put_array(filled(n)), lambda rx: rx.get_array()
    ),
    "ring: structured arrays": partial(
        passing,
        lambda tx, n: tx.put_array(filled(n, PAIR)[::2]),
        lambda rx: rx.get_array(out=np.empty(2, PAIR)),
    ),
    "ring: iterating": partial(passing, lambda tx, n: tx.put_array(filled(n)), next),
    "ring: bytes in place": partial(passing, reserve, borrow),
    "ring: arrays in place": partial(passing, reserve_array, borrow_array),
    "ring: an awaited block": partial(passing, reserve_array, borrow_awaited),
    "ring: batches": batches,
    "ring: waiting": waiting,
    "ring: claiming": claiming,
}


def cry_wolf(real, tx, message):
    raise tx._error(lib.AT_LOST)


SABOTAGE = {
    "torn": ("rings", every_tenth(Producer, "put", lambda put, tx, data: put(tx, data[:-1]))),
    "false PeerLost": ("rings", every_tenth(Producer, "put", cry_wolf)),
}
