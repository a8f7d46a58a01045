"""What the shared tests need to know of locks, events, semaphores, barriers and conditions."""

import operator
import os
import threading
import time
import warnings
from contextlib import suppress
from functools import partial
from threading import BrokenBarrierError

from support import PATIENCE, eventually

import atomics.multiprocessing as mp
from atomics import Barrier, Condition, Event, Lock, RLock, Semaphore

from . import Blocked, Claim, Interrupted, Kind, settable

RECOVER = {"method": "recover", "result": False, "timed_out": TimeoutError, "is_block": True}


def held(make, method="acquire", result=True, **details):
    lock = make()
    lock.acquire()
    return Blocked(lock, method, (), lock.release, result, **details)


def held_by_another_thread(make, method="acquire", result=True, **details):
    """The thread ends with the lock, so a handle that anyone may release frees it."""
    lock = make()
    thread = threading.Thread(target=lock.acquire)
    thread.start()
    thread.join()
    inner = Lock.__new__(Lock)._bind_to(lock._memory, lock._origin)
    return Blocked(lock, method, (), inner.release, result, **details)


def barrier():
    meeting = Barrier(2)

    def join():
        eventually(lambda: meeting.n_waiting)
        meeting.wait()

    return Blocked(meeting, "wait", (), join, 0, BrokenBarrierError)


class Announcement:
    """A condition's waits, each inside its lock. Once announced, `wait` has no need to sleep."""

    def __init__(self):
        self.condition, self.made = Condition(), False

    def make(self):
        with self.condition:
            self.made = True
            self.condition.notify()

    def close(self):
        self.condition.close()

    def _options(self, options):
        return {"timeout": 0} | options if self.made else options

    def wait(self, **options):
        with self.condition:
            return self.condition.wait(**self._options(options)) or self.made

    async def wait_async(self, **options):
        async with self.condition:
            return await self.condition.wait_async(**self._options(options)) or self.made

    def wait_for(self, **options):
        with self.condition:
            return self.condition.wait_for(lambda: self.made, **options)

    async def wait_for_async(self, **options):
        async with self.condition:
            return await self.condition.wait_for_async(lambda: self.made, **options)


def announced(method):
    announcement = Announcement()
    return Blocked(announcement, method, (), announcement.make, True)


def lockable(make):
    return Kind(make, lambda lock: lock.acquire(), lambda lock: lock.locked())


KINDS = {
    "Lock": lockable(Lock),
    "RLock": lockable(RLock),
    "Condition": lockable(Condition),
    "Event": Kind(Event, lambda event: event.set(), lambda event: event.is_set()),
    "Semaphore": Kind(Semaphore, lambda s: s.release(), lambda s: s.get_value() == 2),
    "Barrier": Kind(partial(Barrier, 2), lambda b: b.abort(), lambda b: b.broken),
}

HELD = {"holder": "alive", "holder_pid": os.getpid()}
STATES = {"Lock": HELD, "RLock": HELD, "Condition": HELD | {"waiting": 0}}


def is_held(guard):
    block = guard.permit if isinstance(guard, Semaphore) else guard.recover
    with suppress(TimeoutError), block(timeout=0.001):
        return False
    return True


CLAIMS = dict.fromkeys(
    ["Lock", "RLock", "Condition", "Semaphore"], Claim(lambda guard: guard.__enter__(), is_held)
)

CALLS = {
    "Event.wait": partial(settable, Event),
    "Lock.acquire": partial(held, Lock),
    "Lock.recover": partial(held, Lock, **RECOVER),
    "RLock.acquire": partial(held_by_another_thread, RLock),
    "RLock.recover": partial(held_by_another_thread, RLock, **RECOVER),
    "Condition.acquire": partial(held_by_another_thread, Condition),
    "Condition.recover": partial(held_by_another_thread, Condition, **RECOVER),
    "Condition.wait": partial(announced, "wait"),
    "Condition.wait_for": partial(announced, "wait_for"),
    "Semaphore.acquire": partial(held, Semaphore),
    "Semaphore.permit": partial(held, Semaphore, "permit", timed_out=TimeoutError, is_block=True),
    "Barrier.wait": barrier,
}


class Seconds(float):
    """A timeout that the native methods leave to Python."""


def drive(coroutine):
    """Run a coroutine that never has to sleep, with no event loop to be interrupted in."""
    with suppress(StopIteration):
        while True:
            coroutine.send(None)


def require_free(lock):
    assert not lock.locked()


def blocks(make, *extras):
    lock = make()
    # An interrupt can come between making a coroutine and starting it.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")

    async def enter():
        async with lock:
            pass
        if hasattr(lock, "recover"):
            async with lock.recover_async():
                pass

    def work():
        with lock:
            assert lock.locked()
        for extra in extras:
            extra(lock)
        drive(enter())

    return Interrupted(work, partial(require_free, lock), trials=1000)


def recover(lock):
    with lock.recover():
        pass


def permit(semaphore):
    with semaphore.permit(timeout=1):
        pass


def reenter(lock):
    with lock, lock.recover(), lock:
        pass


def wait_and_notify(condition):
    with condition:
        condition.notify()
        condition.wait(1e-5)
        condition.notify_all()
        condition.wait_for(lambda: False, 1e-5)


def calls(make):
    """A call that raises has taken nothing, and one that returns has its result recorded."""
    lock, taken, plain = make(), [], make()

    def work():
        plain.acquire()
        plain.release()
        for timeout in None, Seconds(1):
            taken.extend(map(lock.acquire, [True], [timeout]))
            check()

    def check():
        if taken:
            (_, _) = map(operator.call, [lock.release, taken.clear])
        require_free(lock)
        if plain.locked():  # The interrupt came between the two calls.
            plain.release()

    return Interrupted(work, check, trials=1000)


def contended(make):
    """Another thread holds it most of the time, so that blocks begin by waiting."""
    lock, stop = make(), threading.Event()
    turn = threading.Lock()

    def rival():
        while not stop.is_set():
            with turn, lock:
                stop.wait(1e-4)
            stop.wait(1e-5)

    def work():
        with lock:
            pass
        time.sleep(1e-5)

    def check():
        with turn:
            require_free(lock)

    thread = threading.Thread(target=rival)
    thread.start()
    return Interrupted(work, check, lambda: (stop.set(), thread.join()))


def event_calls():
    event = Event()

    def work():
        event.set()
        assert event.is_set() and event.wait()
        event.clear()
        assert not event.wait(1e-5)

    return Interrupted(work)


def barrier_calls():
    alone, pair = Barrier(1), Barrier(2)

    def work():
        assert alone.wait() == 0
        with suppress(BrokenBarrierError):
            pair.wait(1e-5)
        pair.abort()
        pair.reset()

    def check():
        assert not (alone.broken or alone.n_waiting or pair.n_waiting)
        pair.reset()

    return Interrupted(work, check, trials=1000)


def closing():
    def work():
        for make in Event, Condition:
            make().close()

    return Interrupted(work)


def guarded_values():
    number, array = mp.Value("q"), mp.Array("q", 2, lock=mp.Lock())

    def work():
        with number, number.get_lock():
            number.value += 1
        array[0] += 1
        mp.RawValue("i")

    def check():
        require_free(number.get_lock())
        require_free(array.get_lock())

    return Interrupted(work, check, trials=1000)


def standard_queues():
    tasks, simple = mp.JoinableQueue(), mp.SimpleQueue()

    def work():
        tasks.put_nowait({1})
        assert tasks.qsize() and not tasks.empty() and not tasks.full()
        simple.put(tasks.get_nowait())
        tasks.task_done()
        tasks.join()
        assert simple.get() == {1} and simple.empty()

    def check():
        while not tasks.empty():
            tasks.get()
        with suppress(ValueError):
            tasks.task_done()
        tasks.join()
        while not simple.empty():
            simple.get()

    return Interrupted(work, check)


def standard_pool():
    pool = mp.get_context("fork").Pool(1)

    def work():
        assert pool.apply(abs, [-1]) == pool.apply_async(abs, [-1]).get(PATIENCE)
        assert pool.map(abs, [-1]) == pool.starmap(abs, [[-1]]) == [1]
        assert list(pool.imap(abs, [-1])) == list(pool.imap_unordered(abs, [-1], 2))

    return Interrupted(work, work, lambda: (pool.close(), pool.join()), trials=100)


INTERRUPTED = {
    "multiprocessing Value and Array": guarded_values,
    "multiprocessing queues": standard_queues,
    "multiprocessing Pool": standard_pool,
    "Lock blocks": partial(blocks, Lock, recover),
    "RLock blocks": partial(blocks, RLock, recover, reenter),
    "Condition blocks": partial(blocks, Condition, recover, wait_and_notify),
    "Semaphore blocks": partial(blocks, Semaphore, permit),
    **{f"{cls.__name__} calls": partial(calls, cls) for cls in (Lock, RLock, Condition, Semaphore)},
    **{f"{cls.__name__} contended": partial(contended, cls) for cls in (Lock, RLock, Semaphore)},
    "Event calls": event_calls,
    "Barrier calls": barrier_calls,
    "Event and Condition close": closing,
}


def seize_silently(lock, *_):
    return lock.recover().__enter__() or True


def count_one_less(semaphore, count=Semaphore.get_value):
    return count(semaphore) - 1


SABOTAGE = {
    "hid a death": ("locks", (Lock, "_acquire_slowly", seize_silently)),
    "permits were miscounted": ("semaphores", (Semaphore, "get_value", count_one_less)),
}
