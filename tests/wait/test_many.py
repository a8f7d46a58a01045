"""atomics.wait and wait_async. There are no rechecks, so a lost wake-up is a hang."""

import asyncio
import concurrent.futures
import errno
import multiprocessing
import os
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from event_loops import each_loop, run_on
from seccomp import refuse_futex_waitv
from support import PATIENCE, die, eventually

from atomics import (
    Aborted,
    AbortFlag,
    Broadcast,
    Event,
    Lock,
    PeerLost,
    ProcessPool,
    Queue,
    Ring,
    wait,
    wait_async,
)

pytestmark = pytest.mark.usefixtures("no_rechecks")

MOMENT = 0.01


@pytest.fixture
def idle():
    """One of each sort of object, with what makes it ready."""
    ring, channel, q = Ring(capacity_bytes=64), Broadcast(capacity_bytes=256), Queue()
    other = Broadcast(capacity_bytes=256)
    flag, event, future = AbortFlag(), Event(), concurrent.futures.Future()
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        reader, writer = map(stack.enter_context, multiprocessing.Pipe(False))
        made = {
            "consumer": (ring.consumer(), partial(ring.producer().put, b"")),
            "subscriber": (channel.subscriber(), partial(channel.publisher().put, 1)),
            "latest": (other.subscriber(latest=True), partial(other.publisher().put, 1)),
            "queue": (q, partial(q.put, 1)),
            "flag": (flag, flag.set),
            "event": (event, event.set),
            "future": (future, partial(future.set_result, 1)),
            "socket": (ours, partial(theirs.send, b"1")),
            "descriptor": (reader.fileno(), writer.close),
        }
        yield made
        made.clear()


SORTS = ["consumer", "subscriber", "latest", "queue", "flag", "event", "future", "socket"]
every_sort = pytest.mark.parametrize("sort", [*SORTS, "descriptor"])


@contextmanager
def soon(action):
    timer = threading.Timer(MOMENT, action)
    timer.start()
    try:
        yield
    finally:
        timer.join()


def everything(idle):
    return [item for item, _ in idle.values()]


@every_sort
@pytest.mark.parametrize("alone", [True, False], ids=["alone", "mixed"])
def test_each_sort_wakes_it_and_nothing_is_taken(idle, sort, alone):
    item, make_ready = idle[sort]
    objects = [item] if alone else everything(idle)
    assert wait(objects, 0) == wait(objects, 0.001) == []
    with soon(make_ready):
        assert wait(objects) == [item]
    assert wait(objects, 0) == [item]


@every_sort
@each_loop
def test_each_sort_wakes_the_twin(idle, sort, loop):
    item, make_ready = idle[sort]

    async def main():
        assert await wait_async(everything(idle), 0.001) == []
        with soon(make_ready):
            assert await wait_async(everything(idle)) == [item]

    run_on(loop, main)


@pytest.mark.needs("seccomp")
@every_sort
def test_without_futex_waitv(processes, idle, sort):
    def child():
        refuse_futex_waitv(errno.ENOSYS)
        ring, channel = Ring(capacity_bytes=64), Broadcast(capacity_bytes=256)
        own = {
            "consumer": (ring.consumer(), partial(ring.producer().put, b"")),
            "subscriber": (channel.subscriber(), partial(channel.publisher().put, 1)),
            "latest": (channel.subscriber(latest=True), lambda: own["subscriber"][1]()),
        }
        item, make_ready = (idle | own)[sort]
        with soon(make_ready):
            assert item in wait(everything(idle | own))

    if sort == "descriptor":
        idle[sort][1]()  # The pipe ends only when the parent's copy is closed too.
    processes.join(processes.start(child))


def test_the_order_is_that_given(idle):
    for _, make_ready in idle.values():
        make_ready()
    objects = everything(idle)[::-1] * 2
    assert wait(iter(objects)) == objects


@pytest.mark.parametrize("sort", ["consumer", "future", "descriptor"])
def test_abort(idle, sort):
    flag, objects = AbortFlag(), [idle[sort][0]]
    with pytest.raises(Aborted, match="enough"), soon(lambda: flag.set("enough")):
        wait(objects, abort=flag)
    idle[sort][1]()
    with pytest.raises(Aborted):
        asyncio.run(wait_async(objects, abort=flag))


def test_an_end_whose_peer_has_gone_is_ready():
    ring, channel, q = Ring(), Broadcast(capacity_bytes=256), Queue()
    ends = [ring.consumer(), channel.subscriber(), q]
    for end, finish in zip(
        ends, [ring.producer().close, channel.publisher().close, q.shutdown], strict=True
    ):
        with soon(finish):
            assert wait([end]) == [end]


def test_a_sentinel_tells_of_a_producer_that_never_claimed(processes):
    rx = Ring().consumer()
    child = processes.start(lambda: (time.sleep(MOMENT), die()))
    assert wait([rx, child.sentinel]) == [child.sentinel]


def test_a_killed_producer_makes_its_consumer_ready(processes, monkeypatch):
    monkeypatch.undo()  # A death is found by the rechecks.
    ring = Ring()
    rx = ring.consumer()
    processes.start(lambda: (ring.producer(), time.sleep(MOMENT), die()))
    assert wait([rx]) == [rx]
    with pytest.raises(PeerLost):
        rx.get_nowait()


def test_it_does_not_use_up_the_wake_up_of_a_getter():
    q = Queue()
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        waiting = threads.submit(wait, [q])
        time.sleep(MOMENT)
        getting = threads.submit(q.get)
        time.sleep(MOMENT)
        q.put(1)
        assert getting.result(PATIENCE) == 1
        q.put(2)
        assert waiting.result(PATIENCE) == [q]


@pytest.mark.parametrize("index", [0, 127, 128, 299])
def test_more_objects_than_the_kernel_watches(index):
    memory = bytearray(300 * Ring.buffer_size(64))
    rings = [Ring.from_buffer(memory, i * Ring.buffer_size(64), 64) for i in range(300)]
    ends, tx = [ring.consumer() for ring in rings], rings[index].producer()
    for waiting in wait, lambda objects: asyncio.run(wait_async(objects)):
        with soon(lambda: tx.put(b"")):
            assert waiting(ends) == [ends[index]]
        ends[index].get()


@each_loop
def test_asyncio_futures(loop):
    async def main():
        task, flag = asyncio.create_task(asyncio.sleep(5 * MOMENT)), AbortFlag()
        with pytest.raises(RuntimeError, match="use wait_async"):
            wait([task])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(wait_async([task, flag]), 0.001)
        assert await wait_async([flag, task]) == [task] and not task.cancelled()
        task = asyncio.create_task(asyncio.sleep(MOMENT))
        assert await asyncio.to_thread(wait, [flag, task]) == [task]

    run_on(loop, main)


def test_a_pools_future(monkeypatch):
    monkeypatch.undo()  # The pool has its own need of rechecks.
    with ProcessPool(1) as pool:
        future = pool.submit(time.sleep, MOMENT)
        assert wait([AbortFlag(), future]) == [future]


def test_waiting_again_leaves_no_more_on_a_future():
    future = concurrent.futures.Future()
    for _ in range(20):
        wait([future], 0.0001)
    assert len(future._done_callbacks) == 1
    with soon(future.cancel):
        assert wait([future]) == [future]


def test_threads_may_wait_on_one_descriptor_and_its_number_may_be_reused():
    flag = AbortFlag()
    for _ in range(3):
        ours, theirs = socket.socketpair()
        with ours, theirs, concurrent.futures.ThreadPoolExecutor(2) as threads:
            assert wait([flag, theirs], 0.001) == []
            waits = [threads.submit(wait, [flag, ours]) for _ in range(2)]
            time.sleep(MOMENT)
            theirs.close()  # Having been waited on must not keep it open.
            assert [each.result(PATIENCE) for each in waits] == [[ours]] * 2


def test_a_forked_child_watches_descriptors_for_itself(processes, idle):
    flag, (ours, make_ready) = AbortFlag(), idle["socket"]
    assert wait([flag, ours], 0.001) == []

    def child():
        with soon(make_ready):
            assert wait([flag, ours]) == [ours]

    processes.join(processes.start(child))


def test_the_thread_that_watches_descriptors_ends(processes, idle):
    def child():
        objects = [AbortFlag(), idle["socket"][0]]
        # An emulator has threads of its own.
        before = len(os.listdir("/proc/self/task"))
        eventually(
            lambda: wait(objects, MOMENT) == [] and len(os.listdir("/proc/self/task")) > before
        )
        eventually(lambda: len(os.listdir("/proc/self/task")) == before)

    processes.join(processes.start(child))


def test_a_program_may_close_every_descriptor(processes):
    flag = AbortFlag()

    def child():
        for _ in range(3):
            ours, theirs = socket.socketpair()
            with ours, theirs, soon(partial(theirs.send, b"1")):
                assert wait([flag, ours]) == [ours]
            os.closerange(3, 256)
        os._exit(0)

    child_process = processes.start(child)
    assert eventually(lambda: child_process.exitcode is not None) and child_process.exitcode == 0


def test_a_regular_file_is_ready():
    with open(__file__) as file:
        assert wait([AbortFlag(), file]) == [file]


def test_bad_input():
    ring, channel = Ring(), Broadcast(capacity_bytes=256)
    for item, complaint in [
        (Lock(), r"type Lock\. wait\(\) takes consumers, subscribers"),
        (ring.producer(), "type Producer"),
        (ring, r"type Ring: pass its consumer\(\)"),
        (channel, r"pass a subscriber\(\)"),
        (multiprocessing.Process(), "pass its sentinel"),
        (True, "type bool"),
        ("0", "type str"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            wait([item], 0)
    rx = ring.consumer()
    with pytest.raises(TypeError, match="a list of objects, not one Consumer"):
        wait(rx)
    with socket.socket() as closed:
        number = closed.fileno()
    with pytest.raises(ValueError, match="is closed"):
        wait([closed])
    with pytest.raises(OSError, match=f"descriptor {number}: it is not open"):
        wait([number])
    with pytest.raises(TypeError, match="timeout must be a number"):
        wait([0], "1")
    with pytest.raises(ValueError, match="nothing to wait on"):
        wait([])
    assert wait([], 0.001) == asyncio.run(wait_async([], 0.001)) == []
    rx.close()
    with pytest.raises(ValueError, match="Consumer is closed"):
        wait([rx])
