"""What the shared tests need to know of the broadcast, and of waiting on many."""

import os
import queue
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np

import atomics
from atomics import Broadcast, Publisher

from . import Blocked, Interrupted, Kind, every_tenth, role


def empty(method, latest=False):
    channel = Broadcast(capacity_bytes=1024)
    send = partial(channel.publisher().put, 7)
    rx = channel.subscriber(latest=latest)
    return Blocked(rx, method, (), send, 7, queue.Empty, method == "borrow")


def full():
    channel = Broadcast(capacity_bytes=1024)
    tx, rx = channel.publisher(), channel.subscriber()
    for _ in range(2):
        tx.put(bytes(channel.max_message))
    return Blocked(tx, "put", (bytes(300),), rx.get_nowait, None, queue.Full)


def lonely(method, make, make_peer):
    channel, peers = Broadcast(capacity_bytes=1024), []
    return Blocked(make(channel), method, (), lambda: peers.append(make_peer(channel)), True)


def _send(channel):
    with channel.publisher() as tx:
        tx.put("mark")


def _was_sent(channel):
    with channel.subscriber(latest=True) as rx, suppress(queue.Empty):
        return rx.get_nowait() == "mark"
    return False


KINDS = {"Broadcast": Kind(partial(Broadcast, capacity_bytes=256), _send, _was_sent)}

STATES = {
    "Broadcast": {
        "capacity_bytes": 256,
        "published": 1,
        "unread_bytes": 0,
        "publisher": "closed",
        "subscribers": 0,
        "latest": 0,
    }
}

CLAIMS = {"Broadcast": role(Broadcast.publisher)}

CALLS = {
    "Subscriber.get": partial(empty, "get"),
    "Subscriber.get, latest": partial(empty, "get", latest=True),
    "Subscriber.borrow": partial(empty, "borrow"),
    "Subscriber.wait_for_peer": partial(
        lonely, "wait_for_peer", Broadcast.subscriber, Broadcast.publisher
    ),
    "Publisher.put": full,
    "Publisher.wait_for_subscribers": partial(
        lonely, "wait_for_subscribers", Broadcast.publisher, Broadcast.subscriber
    ),
}


def streaming():
    channel, numbers = Broadcast(capacity_bytes=1 << 14), count()
    tx, rx, newest = channel.publisher(), channel.subscriber(), channel.subscriber(latest=True)
    sent, received, lent = [], [], []

    def send(put, with_array):
        number = next(numbers)
        put((number, np.full(8, number) if with_array else None))
        sent.append(number)

    def work():
        send(tx.put, True)
        send(tx.put_nowait, False)
        send(tx.put, True)
        received.append(rx.get()[0])
        received.append(rx.get_nowait()[0])
        with rx.borrow() as (number, array):
            lent.append(array)
            received.append(number)
        newest.get()
        with suppress(queue.Empty):
            rx.get(1e-5)

    def check():
        with suppress(queue.Empty):
            while True:
                received.append(rx.get_nowait()[0])
        assert received == sorted(received) and len(set(sent) - set(received)) <= 1
        assert not any(array.size for array in lent)
        for each in sent, received, lent:
            each.clear()

    return Interrupted(work, check)


def coming_and_going():
    channel = Broadcast(capacity_bytes=1024)

    def work():
        with channel.publisher() as tx, channel.subscriber() as rx:
            assert tx.wait_for_subscribers(1) and rx.wait_for_peer()
        channel.subscriber(latest=True).close()
        channel.publisher().close()

    def check():
        assert channel.subscribers == 0
        channel.publisher().close()

    return Interrupted(work, check)


def waiting_on_many():
    channel, flag, pipe = Broadcast(capacity_bytes=1024), atomics.AbortFlag(), os.pipe()
    tx, rx = channel.publisher(), channel.subscriber()

    atomics.wait([flag, pipe[0]], 0.1)  # The first sleep opens the descriptors of the relay.

    def work():
        assert atomics.wait([rx, flag, pipe[0]], 1e-4) == []
        assert atomics.wait([pipe[0]], 0) == []

    def check():
        tx.put(1)
        assert atomics.wait([flag, rx, pipe[0]]) == [rx] and rx.get_nowait() == 1

    return Interrupted(work, check, lambda: list(map(os.close, pipe)))


INTERRUPTED = {
    "Broadcast, streaming": streaming,
    "Broadcast, coming and going": coming_and_going,
    "wait": waiting_on_many,
}

SABOTAGE = {
    "skipped": ("broadcasts", every_tenth(Publisher, "put", lambda put, tx, message: None)),
}
