"""Who may use a ring's ends, and what one end learns when the other goes."""

import os
import pickle
import queue
import random
import signal
import threading
from contextlib import suppress

import pytest
from support import PATIENCE, die, eventually, wait_until_asleep

from atomics import AbortFlag, Closed, Counter, PeerLost, Ring, RoleTaken

each_role = pytest.mark.parametrize("claim", [Ring.producer, Ring.consumer])


@pytest.fixture
def ring():
    with Ring(capacity_bytes=256) as ring:
        yield ring


@pytest.fixture(params=["killed", "exited", "raised", "dropped"])
def lose(request, processes):
    """Claims an end, uses it, and then goes without closing."""

    def lose(claim, use):
        def in_child():
            use(end := claim())
            die() if request.param == "killed" else os._exit(end.closed)

        if request.param == "dropped":
            use(claim())
        elif request.param == "raised":
            with suppress(KeyError), claim() as end:
                use(end)
                raise KeyError
        else:
            code = -signal.SIGKILL if request.param == "killed" else 0
            processes.join(processes.start(in_child), exitcode=code)

    return lose


@each_role
def test_a_role_has_one_live_holder(claim, ring, processes):
    def rival():
        with pytest.raises(RoleTaken, match=f"live {claim.__name__}"):
            claim(ring)

    with claim(ring):
        rival()
        processes.join(processes.start(rival))
        rival()
    claim(ring).close()


@each_role
def test_one_of_many_claimants_wins(claim, processes):
    rings, arrived, winners = [Ring(capacity_bytes=16) for _ in range(200)], Counter(), Counter()

    def compete():
        held = []
        for turn, ring in enumerate(rings, 1):
            arrived.increment()
            arrived.wait_at_least(3 * turn, PATIENCE)
            with suppress(RoleTaken):
                held.append(claim(ring))
        winners.increment(len(held))
        arrived.increment()
        arrived.wait_at_least(3 * len(rings) + 3, PATIENCE)

    processes.join(*[processes.start(compete) for _ in range(3)])
    assert winners == len(rings)


def test_a_stopped_process_keeps_its_role(ring, processes):
    rx = ring.consumer()
    child = processes.start(lambda: (ring.producer(), signal.pause()))
    assert rx.wait_for_peer(PATIENCE)
    os.kill(child.pid, signal.SIGSTOP)
    with pytest.raises(queue.Empty):
        rx.get(0.01)
    with pytest.raises(RoleTaken):
        ring.producer()


@each_role
def test_an_end_does_not_travel(claim, ring):
    with pytest.raises(TypeError, match=rf"send the Ring, and call {claim.__name__}\(\) there"):
        pickle.dumps(claim(ring))


def test_an_inherited_end_raises_and_closing_it_harms_no_one(ring, processes):
    tx, rx = ring.producer(), ring.consumer()
    tx.put(b"parent's")

    def child():
        for use in lambda: tx.put(b""), lambda: tx.put_many([b""]), rx.get, rx.__next__:
            with pytest.raises(RuntimeError, match="inherited by fork"):
                use()
        tx.close()
        rx.close()

    processes.join(processes.start(child))
    assert rx.get_many(9) == [b"parent's"]
    with pytest.raises(queue.Empty):
        rx.get_nowait()


def test_a_forked_child_does_not_make_its_dead_parent_look_alive(ring, processes):
    done, gone = AbortFlag(), Counter()

    def parent():
        tx = ring.producer()
        if os.fork() and not tx.closed:
            die()
        done.wait(PATIENCE)
        gone.increment()
        os._exit(0)

    child = processes.start(parent)
    try:
        with pytest.raises(PeerLost):
            ring.consumer().get(PATIENCE / 2)
    finally:
        done.set()
    processes.join(child, exitcode=-signal.SIGKILL)
    assert gone.wait_at_least(1, PATIENCE)


def test_an_end_serves_one_thread_at_a_time(ring):
    tx, rx = ring.producer(), ring.consumer()
    received = []
    thread = threading.Thread(target=lambda: received.append(rx.get(PATIENCE)))
    thread.start()
    with pytest.raises(RuntimeError, match="in use by another thread"):
        while True:
            wait_until_asleep(thread.native_id)
            with suppress(queue.Empty):
                rx.get_nowait()
    tx.put(b"first")
    thread.join()
    tx.put(b"second")
    assert [*received, rx.get()] == [b"first", b"second"]


def test_an_end_is_busy_inside_its_block(ring):
    tx, rx = ring.producer(), ring.consumer()
    with tx.reserve(0), pytest.raises(RuntimeError, match="open block"):
        tx.put(b"")
    with rx.borrow(), pytest.raises(RuntimeError, match="open block"):
        rx.get()


def test_closing_inside_a_block_publishes_nothing_and_keeps_the_role_until_it_ends(ring):
    tx = ring.producer()
    with pytest.raises(ValueError, match="is closed"), tx.reserve(1) as view:
        tx.close()
        with pytest.raises(RoleTaken):
            ring.producer()
        view[0] = 1
    assert ring.qsize() == 0 and not ring.producer().closed


def test_the_consumer_drains_and_then_gets_closed_until_a_successor_comes(ring):
    rx = ring.consumer()
    with ring.producer() as tx:
        tx.put_many([b"a", b"b"])
    assert list(rx) == [b"a", b"b"]
    for get in rx.get, rx.get_nowait, lambda: rx.get_many(2), rx.borrow().__enter__:
        with pytest.raises(Closed, match="producer has closed") as caught:
            get()
        assert caught.value.end is rx
    assert not rx.wait_for_peer(0)
    with ring.producer() as tx:
        tx.put(b"c")
    assert rx.wait_for_peer(0) and list(rx) == [b"c"]


def test_a_cut_stream_never_looks_complete(ring, lose):
    rx = ring.consumer()
    lose(ring.producer, lambda tx: tx.put(b"a"))
    assert rx.get() == b"a"
    for get in rx.get, rx.get_nowait, rx.__next__, lambda: rx.get_many(2), rx.borrow().__enter__:
        with pytest.raises(PeerLost, match="producer died") as caught:
            get()
        assert caught.value.end is rx
    assert not rx.wait_for_peer(0)
    with ring.producer() as tx:
        tx.put(b"b")
    assert rx.wait_for_peer(0) and list(rx) == [b"b"]


@pytest.mark.parametrize("before", [[], [b"a"], [bytes(120)] * 2], ids=["empty", "some", "full"])
@pytest.mark.parametrize("after", [[], [b"b"]])
def test_an_early_successor_does_not_hide_the_loss(ring, lose, before, after):
    rx = ring.consumer()
    lose(ring.producer, lambda tx: tx.put_many(before))
    with ring.producer() as tx:
        received = [rx.get()] if len(before) == 2 else []
        tx.put_many(after)
    with pytest.raises(PeerLost):
        while True:
            received += rx.get_many(9)
    assert received == before
    assert rx.wait_for_peer(0) and list(rx) == after


def test_wait_for_peer_finds_a_successor_that_came_and_was_lost_too(ring, lose):
    rx = ring.consumer()
    lose(ring.producer, lambda tx: tx.put(b"a"))
    lose(ring.producer, lambda tx: tx.put(b"b"))
    assert rx.get() == b"a"
    with pytest.raises(PeerLost):
        rx.get()
    assert rx.wait_for_peer(0), "the successor's message waits"
    assert rx.get() == b"b"
    with pytest.raises(PeerLost):
        rx.get()
    assert not rx.wait_for_peer(0)


def test_a_producer_at_a_full_ring_learns_of_its_consumer(ring, lose):
    tx = ring.producer()
    tx.put_many([bytes(120)] * 2)
    with pytest.raises(queue.Full):  # none has come yet
        tx.put(b"", 0.001)
    lose(ring.consumer, lambda rx: None)
    with pytest.raises(PeerLost, match="consumer died") as caught:
        tx.put_many([b""])
    assert (caught.value.end, caught.value.sent) == (tx, 0)
    ring.consumer().close()
    with pytest.raises(Closed, match="consumer has closed"):
        tx.put(b"")
    assert not tx.wait_for_peer(0)
    rx = ring.consumer()
    assert tx.wait_for_peer(0) and len(rx.get_many(9)) == 2
    tx.put(b"")


@pytest.mark.usefixtures("no_rechecks")
def test_closing_wakes_a_sleeping_consumer(ring, processes):
    consumer = processes.start(lambda: list(ring.consumer()))
    with ring.producer():
        wait_until_asleep(consumer.pid)
    processes.join(consumer)


def test_a_producer_killed_between_reserve_and_commit(ring, processes):
    reserved = AbortFlag()

    def produce():
        with ring.producer() as tx, tx.reserve(8) as view:
            view[:4] = b"half"
            reserved.set()
            signal.pause()

    producer, rx = processes.start(produce), ring.consumer()
    assert reserved.wait(PATIENCE)
    with pytest.raises(queue.Empty):
        rx.get(0.01)
    killer = threading.Timer(0.02, producer.kill)
    killer.start()
    with pytest.raises(PeerLost):
        rx.get(timeout=2)
    killer.join()
    with ring.producer() as tx:
        tx.put(b"whole")
    assert list(rx) == [b"whole"]


def test_a_consumer_killed_inside_borrow_leaves_the_message(ring, processes):
    def consume():
        with ring.consumer().borrow():
            die()

    tx = ring.producer()
    tx.put(b"kept")
    processes.join(processes.start(consume), exitcode=-signal.SIGKILL)
    assert ring.consumer().get_nowait() == b"kept"


def test_the_successor_of_a_killed_sleeping_consumer_gets_every_later_message(ring, processes):
    messages = [b"%d" % number for number in range(1000)]

    def succeed():
        assert list(ring.consumer()) == messages

    with ring.producer() as tx:
        first = processes.start(lambda: ring.consumer().get())
        wait_until_asleep(first.pid)
        processes.kill(first)
        tx.put(messages[0])
        second = processes.start(succeed)
        eventually(lambda: ring.qsize() == 0)
        tx.put_many(messages[1:])
    processes.join(second)


def test_producers_killed_at_random_lose_nothing_that_put_returned_for(processes):
    ring, returned, rng = Ring(capacity_bytes=4096), Counter(), random.Random(0)

    def message(number):
        return number.to_bytes(4) * (1 + number % 50)

    def produce(number, lifetime, noticed):
        tx = ring.producer()
        noticed.wait(PATIENCE)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # fatal at any instruction
        signal.setitimer(signal.ITIMER_REAL, lifetime)
        while True:
            tx.put(message(number))
            number = returned.increment()

    rx, received = ring.consumer(), 0
    for _ in range(5):
        returned += received - returned.value
        noticed = AbortFlag()
        child = processes.start(produce, received, rng.uniform(0.001, 0.005), noticed)
        assert rx.wait_for_peer(PATIENCE)
        noticed.set()
        with pytest.raises(PeerLost):
            for each in rx:
                assert each == message(received)
                received += 1
        processes.join(child, exitcode=-signal.SIGALRM)
        assert 0 <= received - returned.value <= 1


def test_errors_travel_without_their_end(ring):
    ring.producer().close()
    with pytest.raises(Closed) as caught:
        ring.consumer().get()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.end) == (Closed, str(caught.value), None)
