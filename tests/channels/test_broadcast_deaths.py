"""Subscribers and publishers that are slow, stopped or killed."""

import os
import queue
import signal
import time
from itertools import count

import numpy as np
import pytest
from support import PATIENCE, die, eventually, wait_until_asleep

from atomics import AbortFlag, Broadcast, Closed, Counter, PeerLost, wait

either_sort = pytest.mark.parametrize("latest", [False, True], ids=["ordinary", "latest"])


def idle(channel, latest=False):
    with channel.subscriber(latest=latest):
        time.sleep(1000)


def test_a_stopped_subscriber_holds_the_publisher_and_a_dead_one_does_not(processes):
    channel = Broadcast(capacity_bytes=1024)
    children = [processes.start(idle, channel) for _ in range(3)]
    with channel.publisher() as tx:
        tx.wait_for_subscribers(3)
        os.kill(children[0].pid, signal.SIGSTOP)
        for child in children[1:]:
            processes.kill(child)
        assert channel.subscribers == 1 and not tx.wait_for_subscribers(2, 0)
        tx.put(bytes(400))
        tx.put(bytes(400))
        with pytest.raises(queue.Full):
            tx.put(bytes(400), 0.05)
        processes.kill(children[0])
        tx.put_nowait(bytes(400))


def test_a_sleeping_publisher_goes_on_when_its_subscriber_dies(processes):
    channel = Broadcast(capacity_bytes=1024)

    def publish():
        with channel.publisher() as tx:
            tx.wait_for_subscribers()
            for _ in range(10):
                tx.put(bytes(400))

    subscriber, publisher = processes.start(idle, channel), processes.start(publish)
    eventually(lambda: channel._state()["published"] == 2)
    wait_until_asleep(publisher.pid)
    processes.kill(subscriber)
    processes.join(publisher)


def test_the_slots_of_the_dead_are_reused(processes):
    channel = Broadcast(capacity_bytes=1024)

    def take_all():
        _slots = [channel.subscriber() for _ in range(256)]
        die()

    processes.join(processes.start(take_all), exitcode=-signal.SIGKILL)
    with channel.subscriber() as rx, channel.publisher() as tx:
        for number in range(100):
            tx.put_nowait(number)
            assert rx.get() == number


@either_sort
@pytest.mark.parametrize("successor_is_first", [False, True])
def test_a_lost_publisher_is_reported_once(processes, latest, successor_is_first):
    channel = Broadcast(capacity_bytes=1024)
    rx = channel.subscriber(latest=latest)

    def publish():
        tx = channel.publisher()
        tx.put("before")
        die()

    processes.join(processes.start(publish), exitcode=-signal.SIGKILL)
    assert rx.get() == "before"
    if not successor_is_first:
        assert wait([rx]) == [rx]
        for _ in range(2):
            with pytest.raises(PeerLost) as caught:
                rx.get()
            assert caught.value.end is rx
        assert not rx.wait_for_peer(0)
    with channel.publisher() as tx:
        newcomer = channel.subscriber(latest=latest)
        tx.put("after")
    if successor_is_first:
        with pytest.raises(PeerLost):
            rx.get()
    assert rx.wait_for_peer(0)
    assert list(rx) == list(newcomer) == ["after"]


@either_sort
def test_a_publisher_that_fails_or_is_dropped_is_lost(latest):
    channel = Broadcast(capacity_bytes=1024)
    rx = channel.subscriber(latest=latest)
    with pytest.raises(KeyError), channel.publisher():
        raise KeyError
    with pytest.raises(PeerLost):
        next(rx)
    channel.publisher().put(1)
    assert rx.get() == 1
    with pytest.raises(PeerLost):
        rx.get()


def test_latest_gets_the_newest_unseen_and_counts_what_it_skips():
    channel = Broadcast(capacity_bytes=1024)
    with channel.publisher() as tx:
        tx.put("old")
        tx.put("from before")
        rx = channel.subscriber(latest=True)
        assert (rx.get(), rx.missed) == ("from before", 0)
        with pytest.raises(queue.Empty):
            rx.get_nowait()
        for missed in 999, 1998:
            for number in range(1000):
                tx.put_nowait(number)
            assert (rx.get(), rx.missed) == (999, missed)
        tx.put("last")
    assert list(rx) == list(channel.subscriber(latest=True)) == ["last"]
    with pytest.raises(Closed):
        rx.get()


FRAME_BYTES = 2 << 20


def flat_out(channel, stop):
    frames = [np.full(FRAME_BYTES, value, "u1") for value in range(5)]
    with channel.publisher() as tx:
        for number in count():
            tx.put_nowait((number, frames[number % 5]))
            if stop:
                return


def check_whole(rx, timeout=PATIENCE):
    number, frame = rx.get(timeout)
    assert frame.min() == frame.max() == number % 5
    return number


@pytest.mark.parametrize("frames", [2, 3])
def test_latest_is_neither_torn_nor_starved_by_a_publisher_going_flat_out(processes, frames):
    channel, stop = Broadcast(capacity_bytes=frames * (FRAME_BYTES + 1024)), AbortFlag()
    rx = channel.subscriber(latest=True)
    processes.start(flat_out, channel, stop)
    numbers = [check_whole(rx) for _ in range(50)]
    for _ in range(50):
        assert wait([rx]) == [rx]
        published = channel._state()["published"]
        numbers.append(check_whole(rx, 0))
        assert numbers[-1] >= published - 2
    stop.set()
    processes.join()
    assert numbers == sorted(set(numbers)) and len(numbers) + rx.missed == numbers[-1] + 1


def test_latest_subscribers_stopped_at_any_instant_hold_nobody_back(processes):
    channel, stop = Broadcast(capacity_bytes=2 * (FRAME_BYTES + 1024)), AbortFlag()
    received = Counter()

    def read():
        with channel.subscriber(latest=True) as rx, pytest.raises(Closed):
            while True:
                check_whole(rx)
                received.increment()

    victim, rx = processes.start(read), channel.subscriber(latest=True)
    processes.start(flat_out, channel, stop)
    for _ in range(8):
        assert received.wait_at_least(received.value + 2, PATIENCE)
        time.sleep(0.001)
        os.kill(victim.pid, signal.SIGSTOP)
        for _ in range(5):
            check_whole(rx)
        os.kill(victim.pid, signal.SIGCONT)
    stop.set()
    processes.join()


@either_sort
@pytest.mark.parametrize("silent_deaths", [0, 2])
def test_a_loss_comes_before_the_message_of_a_successor_that_died_too(
    processes, latest, silent_deaths
):
    channel = Broadcast(capacity_bytes=1 << 16)

    def publish(*messages):
        with channel.publisher() as tx:
            for message in messages:
                tx.put(message)
            die()

    def publish_and_die(*messages):
        processes.join(processes.start(publish, *messages), exitcode=-signal.SIGKILL)

    with channel.subscriber(latest=latest) as rx:
        publish_and_die("first")
        assert rx.get_nowait() == "first"
        publish_and_die("second", "third")
        for _ in range(silent_deaths):
            publish_and_die()
        with channel.publisher():
            for messages in [], ["third"] if latest else ["second", "third"]:
                assert [rx.get_nowait() for _ in messages] == messages
                with pytest.raises(PeerLost):
                    rx.get_nowait()
            with pytest.raises(queue.Empty):
                rx.get_nowait()
