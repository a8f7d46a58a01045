"""Every blocking call, and its awaitable twin, follows the same rules."""

import asyncio
import errno
import inspect
import math
import signal
import threading
import time
from contextlib import contextmanager

import pytest
from cases import gather
from event_loops import each_loop, run_on
from seccomp import refuse_futex_waitv
from support import wait_until_asleep

import atomics
from atomics import Aborted, AbortFlag
from atomics._wait import drivers

pytestmark = pytest.mark.usefixtures("no_rechecks")

MOMENT = 0.005
CALLS = gather("CALLS")
every_call = pytest.mark.parametrize("call", CALLS)


@contextmanager
def once_asleep(action):
    """Another thread does this when the block has gone to sleep."""
    sleeper, entered = threading.get_native_id(), []

    def act():
        while not entered:
            time.sleep(0.0005)
        time.sleep(MOMENT)
        wait_until_asleep(sleeper)
        action()

    thread = threading.Thread(target=act)
    thread.start()
    try:
        entered.append(True)
        yield
    finally:
        thread.join()


async def pending(blocked, **options):
    task = asyncio.create_task(blocked.call_async(**options))
    await asyncio.sleep(MOMENT)
    assert not task.done()
    return task


def check_still_works(blocked):
    with once_asleep(blocked.unblock):
        assert blocked.call() == blocked.result


async def check_still_works_async(blocked):
    task = await pending(blocked)
    await asyncio.to_thread(blocked.unblock)
    assert await task == blocked.result


def check_abort(blocked):
    flag = AbortFlag()
    with pytest.raises(Aborted, match="enough"), once_asleep(lambda: flag.set("enough")):
        blocked.call(abort=flag)
    check_still_works(blocked)


async def check_abort_async(blocked):
    flag = AbortFlag()
    task = await pending(blocked, abort=flag)
    flag.set("enough")
    with pytest.raises(Aborted, match="enough"):
        await task
    await check_still_works_async(blocked)


def test_no_blocking_call_lacks_a_twin_or_a_test():
    blocking = set()
    for name in atomics.__all__:
        if "_pool" in atomics._LAZY.get(name, "") or not inspect.isclass(
            cls := getattr(atomics, name)
        ):
            continue
        for method, function in inspect.getmembers(cls, inspect.isroutine):
            if method.startswith("_") or issubclass(cls, Exception | str):
                continue
            parameters = inspect.signature(function).parameters
            if {"timeout", "abort"} & set(parameters):
                assert parameters["timeout"].default is parameters["abort"].default is None
                assert parameters["abort"].kind is inspect.Parameter.KEYWORD_ONLY
                stem = method.removesuffix("_async")
                for sibling in stem, f"{stem}_async":
                    assert list(inspect.signature(getattr(cls, sibling)).parameters) == [
                        *parameters
                    ]
                blocking.add(f"{name}.{stem}")
    assert blocking == {call.partition(",")[0] for call in CALLS}


@every_call
def test_abort_ends_the_wait_and_consumes_nothing(call):
    check_abort(CALLS[call]())


@every_call
@each_loop
def test_the_twin_can_be_aborted_and_woken(call, loop):
    run_on(loop, lambda: check_abort_async(CALLS[call]()))


@every_call
def test_a_bad_option_or_a_set_flag_raises_even_if_there_is_no_need_to_wait(call):
    blocked, flag = CALLS[call](), AbortFlag()
    flag.set()
    ready = call != "Barrier.wait"  # which only a second party can make ready
    if ready:
        blocked.unblock()
    for options, error, cause in [
        ({"abort": flag}, Aborted, None),
        ({"abort": threading.Event()}, TypeError, "AbortFlag"),
        ({"timeout": math.nan}, ValueError, "NaN"),
        ({"timeout": "1"}, TypeError, "timeout"),
    ]:
        with pytest.raises(error, match=cause):
            blocked.call(**options)
        with pytest.raises(error, match=cause):
            asyncio.run(blocked.call_async(**options))
    if ready:
        assert blocked.call(timeout=0) in (blocked.result, "not-equal")


@every_call
@pytest.mark.parametrize("awaited", [False, True], ids=["plain", "awaited"])
def test_timeouts(call, awaited):
    for timeout in -1, 0, MOMENT:
        blocked, start = CALLS[call](), time.monotonic()
        try:
            if awaited:
                outcome = asyncio.run(blocked.call_async(timeout=timeout))
            else:
                outcome = blocked.call(timeout=timeout)
        except Exception as error:
            outcome = type(error)
        assert outcome == blocked.timed_out
        assert time.monotonic() - start >= timeout


@every_call
def test_ctrl_c_consumes_nothing(call, monkeypatch):
    # A signal that comes between two of the kernel's sleeps is found only by the next recheck.
    monkeypatch.setattr(drivers, "RECHECK_SECONDS", 0.2)
    blocked, main = CALLS[call](), threading.get_ident()
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with (
            pytest.raises(KeyboardInterrupt),
            once_asleep(lambda: signal.pthread_kill(main, signal.SIGINT)),
        ):
            blocked.call()
    finally:
        signal.signal(signal.SIGINT, usual)
    check_still_works(blocked)


@every_call
@each_loop
def test_cancelling_loses_nothing_even_when_the_wake_up_has_come(call, loop):
    async def main(blocked):
        task = await pending(blocked)
        if call != "Barrier.wait":
            blocked.unblock()
            time.sleep(MOMENT)  # the wake-up reaches the loop, which cannot act on it yet
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        if call == "Barrier.wait":
            await check_still_works_async(blocked)
        else:
            assert await blocked.call_async(timeout=0) in (blocked.result, "not-equal")

    run_on(loop, lambda: main(CALLS[call]()))


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.EPERM], ids=errno.errorcode.get)
@pytest.mark.needs("seccomp")
def test_abort_and_twins_where_futex_waitv_is_refused(processes, error_number):
    def check_all():
        refuse_futex_waitv(error_number)
        for make in CALLS.values():
            check_abort(make())
            asyncio.run(check_abort_async(make()))

    processes.join(processes.start(check_all))
