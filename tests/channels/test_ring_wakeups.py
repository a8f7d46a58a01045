"""A stream is published without fences, and still no sleeper needs the periodic recheck."""

import asyncio
import queue
import struct
from functools import partial

import pytest
from seccomp import die_on_membarrier
from support import PATIENCE

from atomics import Ring
from atomics._os.native import core
from atomics._wait import watcher

LONG_RUN = 256
MARKS, TAIL, HEAD = 48, 128, 256


def marks(ring):
    return struct.unpack_from("<2I", ring._memory, MARKS)


def test_the_bytes_of_marks():
    with Ring() as ring:
        with ring.producer() as tx, ring.consumer() as rx:
            for _ in range(LONG_RUN):
                assert marks(ring) == (0, 0)
                tx.put(b"")
            assert marks(ring) == (1, 0)
            for _ in range(LONG_RUN):
                rx.get()
            assert marks(ring) == (1, 1)
        assert not any(bytes(ring._memory)[32:TAIL])


@pytest.fixture
def delay_store(monkeypatch, no_rechecks):
    """Hides what an action does to an index until someone starts to sleep, and rings no bell."""

    def delay(ring, offset, action):
        index = memoryview(ring._memory)[offset : offset + 8]
        before = bytes(index)
        action()
        after, index[:] = [bytes(index)], before

        def arrive_and_sleep(sleep, watches, *rest):
            if after and any(watch[0] is ring._memory for watch in watches):
                index[:] = after.pop()
                index.release()
            return sleep(watches, *rest)

        # A watcher's thread may start later than a store can take, so an await does not rely on it.
        for owner in core, watcher:
            monkeypatch.setattr(owner, "sleep", partial(arrive_and_sleep, owner.sleep))

    return delay


def within_patience(end, method, awaited, *args):
    """The timeout is the event loop's or the test's: a call's own would look once more."""
    if not awaited:
        return getattr(end, method)(*args)
    return asyncio.run(asyncio.wait_for(getattr(end, f"{method}_async")(*args), PATIENCE))


@pytest.mark.parametrize("awaited", [False, True])
def test_a_consumer_sees_a_store_that_arrives_after_its_recheck(delay_store, awaited):
    with Ring() as ring, ring.producer() as tx, ring.consumer() as rx:
        for _ in range(LONG_RUN):
            tx.put(b"")
            rx.get()
        delay_store(ring, TAIL, lambda: tx.put(b"late"))
        assert within_patience(rx, "get", awaited) == b"late"


@pytest.mark.parametrize("awaited", [False, True])
def test_a_producer_sees_a_store_that_arrives_after_its_recheck(delay_store, awaited):
    with Ring(capacity_bytes=16) as ring, ring.producer() as tx, ring.consumer() as rx:
        for _ in range(LONG_RUN):
            tx.put(b"")
            rx.get()
        tx.put_many([b""] * 2)
        delay_store(ring, HEAD, rx.get)
        within_patience(tx, "put", awaited, b"")
        assert ring.qsize() == 2


def test_an_idle_ring_is_looked_at_again_only_once(monkeypatch):
    with Ring() as ring, ring.producer() as tx, ring.consumer() as rx:
        for _ in range(LONG_RUN):
            tx.put(b"")
            rx.get()
        with pytest.raises(queue.Empty):
            rx.get(0.01)
        gate = rx._ready_gate()
        gate.arm(False)
        assert marks(ring)[0] and gate.longest_sleep == float("inf")


def echo_bursts(there, back, bursts):
    die_on_membarrier()
    with there.consumer() as rx, back.producer() as tx:
        for _ in range(bursts):
            while not rx.get():
                pass
            tx.put(b"")


@pytest.mark.needs("seccomp")
def test_bursts_wake_a_reader_in_a_sandbox_that_kills_for_membarrier(processes, no_rechecks):
    there, back, bursts = Ring(), Ring(), 300
    processes.start(echo_bursts, there, back, bursts)
    with there.producer() as tx, back.consumer() as rx:
        for burst in range(bursts):
            for _ in range(LONG_RUN + burst):
                tx.put(b"")
            tx.put(b"last")
            rx.get(PATIENCE)
    processes.join()
