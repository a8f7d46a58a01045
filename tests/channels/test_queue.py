import gc
import multiprocessing
import queue
import socket
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice, product

import numpy as np
import pytest
from array_kinds import KINDS, assert_same
from support import PATIENCE, die, eventually, shm_files, wait_until_asleep

from atomics import Aborted, AbortFlag, Closed, Counter, Queue, SharedArray
from atomics._memory import sweep

SMALL = 4096
either_route = pytest.mark.parametrize("padding", [b"", bytes(SMALL)], ids=["small", "oversize"])


def refuse(error):
    raise error


class Poison:
    """Pickles, but raises when it is unpickled."""

    def __init__(self, error):
        self.error = error

    def __reduce__(self):
        return refuse, (self.error,)


@pytest.mark.parametrize("make", [Queue, multiprocessing.Queue], ids=["ours", "theirs"])
def test_a_program_written_for_multiprocessing(processes, make):
    tasks, results = make(2), make(maxsize=-1)

    def double():
        for task in iter(tasks.get, None):
            results.put(task * 2, True, PATIENCE)
        results.close()
        results.join_thread()

    assert tasks.empty() and not tasks.full()
    tasks.put_nowait("a")
    tasks.put(obj=[1], block=False)
    assert tasks.full()
    with suppress(NotImplementedError):  # theirs, in builds without sem_getvalue
        assert tasks.qsize() == 2
    for options in {"block": False}, {"timeout": 0.01}, {"timeout": -1}:
        with pytest.raises(queue.Full):
            tasks.put(0, **options)
        with pytest.raises(queue.Empty):
            results.get(**options)
    processes.start(double)
    tasks.put(None)
    assert [results.get(), results.get(True, PATIENCE)] == ["aa", [1, 1]]
    processes.join()
    tasks.close()
    tasks.join_thread()
    results.cancel_join_thread()
    for use in tasks.get, lambda: tasks.put(1):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_false_and_empty_objects_are_messages():
    messages, q = [None, 0, False, "", b"", (), bytearray()], Queue()
    q.put_many(messages * 2)
    assert [q.get() for _ in messages] == q.get_many(99) == messages


@pytest.mark.parametrize("capacity", [64, 80, 1000])
def test_every_size_around_the_capacity_passes(capacity):
    q = Queue(capacity_bytes=capacity)
    for size in range(capacity + 10):
        q.put_nowait(b"x" * size)
        assert q.get_nowait() == b"x" * size


@either_route
def test_arrays_arrive_as_sent_writable_and_owned(padding):
    q = Queue(capacity_bytes=SMALL)
    for sent in *KINDS.values(), np.array([None, "a"]), np.arange(999):
        q.put((sent, padding))
        got, _ = q.get()
        assert_same(got, sent)
        assert got.flags.writeable and got.flags.aligned and got.flags.fnc == sent.flags.fnc
        assert not np.shares_memory(got, sent)
    q.put(np.zeros(200))
    q.close()
    assert_same(got, sent)


def test_array_subclasses_and_identity_survive():
    q, array = Queue(), np.arange(3)
    q.put([array, array, np.ma.array([1, 2], mask=[0, 1])])
    first, second, masked = q.get()
    assert first is second
    assert masked.tolist() == [1, None]


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_message_is_as_it_was_at_put(size):
    q, message = Queue(), [np.zeros(size), bytearray(size)]
    q.put(message)
    message[0][0] = message[1][0] = 1
    message.append(2)
    array, data = q.get()
    assert not array.any() and not any(data)


@either_route
def test_connections_and_sockets_travel(processes, padding):
    q = Queue(capacity_bytes=SMALL)

    def send():
        (near, far), (near_socket, far_socket) = multiprocessing.Pipe(), socket.socketpair()
        q.put((far, far_socket, padding))
        near_socket.send(near.recv())

    processes.start(send)
    connection, stream, _ = q.get(timeout=PATIENCE)
    with connection, stream:
        connection.send(b"ping")
        assert stream.recv(4) == b"ping"
    processes.join()


@either_route
@pytest.mark.parametrize(("ending", "exitcode"), [(int, 0), (die, -9)], ids=["exit", "kill"])
def test_shared_objects_outlive_their_sender(processes, padding, ending, exitcode):
    q = Queue(capacity_bytes=SMALL)

    def send():
        counter, array, inner = Counter(5), SharedArray(4, "i1"), Queue()
        array[...] = [1, 2, 3, 4]
        inner.put(counter)
        q.put((counter, array[2:], inner, padding))
        ending()

    processes.join(processes.start(send), exitcode=exitcode)
    sweep.sweep()
    counter, part, inner, _ = q.get_nowait()
    counter += 1
    assert inner.get_nowait() == 6
    assert part.array.tolist() == [3, 4]


@either_route
def test_messages_in_a_named_queue_wait_with_no_process_holding_it(processes, name, padding):
    def send():
        Queue(3, capacity_bytes=SMALL, name=name).put((Counter(7), padding))

    processes.join(processes.start(send))
    sweep.sweep()
    with Queue(name=name) as q:
        assert (q.maxsize, q.capacity_bytes, q.get_nowait()[0]) == (3, SMALL, 7)


@either_route
def test_unread_and_refused_messages_leave_nothing(padding):
    before = shm_files()
    with Queue(2, capacity_bytes=SMALL) as q:
        q.put_many([(Counter(), padding), (q, padding)])
        held = shm_files()
        try:
            q.put((Counter(), padding), timeout=0.01)
        except queue.Full:
            assert q.qsize() == 2
        assert shm_files() == held
    assert shm_files() == before


def test_an_object_that_cannot_be_pickled_raises_in_put():
    q, counter = Queue(), Counter()
    held = shm_files()
    with pytest.raises(TypeError, match="pickle"):
        q.put([counter, np.ones(9), bytes(100_000), threading.Lock()])
    assert q.empty() and shm_files() == held
    with pytest.raises(TypeError, match="pickle") as raised:
        q.put_many([1, 2, threading.Lock(), 3])
    assert raised.value.sent == 2
    assert q.get_many(9) == [1, 2]


@either_route
@pytest.mark.parametrize("error", [KeyError, StopIteration])
def test_a_message_that_cannot_be_unpickled_costs_no_other(padding, error):
    q = Queue(capacity_bytes=SMALL)
    held = shm_files()
    q.put_many([(Poison(error), Counter(), padding), 1, 2, (Poison(error), padding), 3])
    with pytest.raises(error):
        q.get()
    assert q.get_many(9) == [1, 2]
    with pytest.raises(error):
        q.get_many(9)
    assert q.get_many(9) == [3]
    assert q.dead_letters.clear() == 2
    gc.collect()
    assert shm_files() == held


def test_a_batch_leaves_a_bad_message_visible_to_those_who_poll():
    q = Queue()
    q.put_many([1, Poison(KeyError)])
    assert q.get_many(9) == [1]
    assert (q.qsize(), q.empty()) == (1, False)


@pytest.mark.parametrize("error", [Closed, StopIteration])
def test_a_bad_message_does_not_pass_for_the_end_of_the_queue(error):
    q = Queue()
    q.put_many([1, Poison(error), 2])
    q.shutdown()
    with pytest.raises(Exception):  # noqa: B017 - anything but a quiet end
        list(q)
    assert list(q) == [2]


def test_a_batch_that_times_out_says_how_many_went():
    q = Queue(3)
    with pytest.raises(queue.Full) as raised:
        q.put_many(range(9), timeout=0.01)
    assert raised.value.sent == 3
    assert (q.get_many(2), q.get_many(2)) == ([0, 1], [2])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: Queue("1"), TypeError, "maxsize"),
        (lambda: Queue(capacity_bytes=1), ValueError, "capacity_bytes"),
        (lambda: Queue().get_many(0), ValueError, "limit"),
        (lambda: Queue().put_many(5), TypeError, "iterable"),
    ],
)
def test_bad_arguments(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_shutdown_lets_consumers_drain():
    q = Queue(capacity_bytes=SMALL)
    q.put_many([1, bytes(SMALL)])
    q.shutdown()
    q.shutdown()
    for message in 2, bytes(SMALL), np.ones(2):
        with pytest.raises(getattr(queue, "ShutDown", Closed)):
            q.put(message)
    assert list(q) == [1, bytes(SMALL)]
    with pytest.raises(Closed):
        q.get_nowait()


def test_immediate_shutdown_frees_what_waits():
    q = Queue(capacity_bytes=SMALL)
    held = shm_files()
    q.put_many([1, Poison(KeyError), Counter(), (Counter(), bytes(SMALL))])
    q.shutdown(immediate=True)
    assert list(q) == [] and shm_files() == held


def test_shutdown_wakes_everyone(processes, no_rechecks):
    empty, full = Queue(), Queue(1, capacity_bytes=SMALL)
    full.put(0)

    def expect_closed(call, *args):
        with pytest.raises(Closed):
            call(*args)

    for call in [(empty.get,), (empty.get_many, 2), (full.put, 1), (full.put, bytes(SMALL))]:
        wait_until_asleep(processes.start(expect_closed, *call).pid)
    empty.shutdown()
    full.shutdown()
    processes.join()


def test_a_put_that_races_a_shutdown_is_delivered_or_refused(processes):
    q, accepted = Queue(capacity_bytes=SMALL), Counter()

    def produce():
        with pytest.raises(Closed):
            while True:
                q.put(1)
                accepted.increment()

    for _ in range(3):
        processes.start(produce)
    received = sum(islice(q, 5000))
    q.shutdown()
    received += sum(q)
    processes.join()
    assert received == accepted


def test_four_processes_of_four_threads(processes):
    q, reports, count = Queue(capacity_bytes=SMALL), Queue(), 500

    def produce(sender):
        for number in range(count):
            q.put((sender, number, bytes(number * 37 % 2100)))

    def consume(_):
        reports.put([(sender, number) for sender, number, _ in q])

    def in_threads(job, first):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(job, range(first, first + 4)))

    consumers = [processes.start(in_threads, consume, 0) for _ in range(4)]
    processes.join(*[processes.start(in_threads, produce, 4 * n) for n in range(4)])
    q.shutdown()
    processes.join(*consumers)
    seen = reports.get_many(16)
    assert sorted(chain(*seen)) == list(product(range(16), range(count)))
    for messages in seen:
        assert sorted(messages, key=lambda message: message[0]) == sorted(messages)


def test_a_producer_killed_while_copying_8_mb_stalls_nobody(processes):
    q = Queue(3)

    def flood():
        frame = np.full(1_000_000, 7)
        while True:
            q.put(frame)

    def trickle():
        for number in range(20):
            q.put(number)

    for trial in range(6):
        victim, numbers = processes.start(flood), []
        q.get(timeout=PATIENCE)
        time.sleep(trial / 4000)
        victim.kill()
        survivor = processes.start(trickle)
        while len(numbers) < 20:
            if isinstance(message := q.get(timeout=2), int):
                numbers.append(message)
            else:
                assert message.shape == (1_000_000,) and (message == 7).all()
        assert numbers == list(range(20))
        processes.join(survivor)
        processes.join(victim, exitcode=-9)


def test_a_consumer_killed_while_copying_costs_one_message_at_most(processes):
    q = Queue(capacity_bytes=40 << 20)
    for _ in range(4):
        q.put_many((number, np.zeros(1_000_000)) for number in range(4))
        victim = processes.start(lambda: deque(q, 0))
        while q.qsize() == 4:
            pass
        processes.kill(victim)
        left = q.qsize()
        assert [q.get(timeout=2)[0] for _ in range(left)] == list(range(4 - left, 4))


def test_a_blocked_consumer_is_killed_and_its_successor_gets_everything(processes):
    q, received = Queue(), Queue()
    victim = processes.start(q.get)
    wait_until_asleep(victim.pid)
    processes.kill(victim)
    successor = processes.start(lambda: received.put(list(q)))
    wait_until_asleep(successor.pid)
    q.put_many(range(100))
    eventually(q.empty)
    q.shutdown()
    assert received.get(timeout=PATIENCE) == list(range(100))


def test_a_burst_wakes_as_many_consumers_as_it_has_messages(processes, no_rechecks):
    q = Queue()
    for _ in range(5):
        wait_until_asleep(processes.start(q.get).pid)
    q.put_many(range(5))
    processes.join()


def test_a_batch_from_an_iterator_notices_its_abort_flag_at_once():
    flag = AbortFlag()
    items = (number if number < 3 else flag.set() for number in range(1000))
    with pytest.raises(Aborted) as raised:
        Queue().put_many(items, abort=flag)
    assert raised.value.sent == 4
