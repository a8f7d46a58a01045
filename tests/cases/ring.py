"""What the shared tests need to know of the ring."""

import queue
from functools import partial

import numpy as np

import atomics
from atomics import Producer
from atomics._os.native import lib

from . import Blocked, Kind, every_tenth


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


def cry_wolf(real, tx, message):
    raise tx._error(lib.AT_LOST)


SABOTAGE = {
    "torn": ("rings", every_tenth(Producer, "put", lambda put, tx, data: put(tx, data[:-1]))),
    "false PeerLost": ("rings", every_tenth(Producer, "put", cry_wolf)),
}
