"""What goes on while a blocking call sleeps."""

import math
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import pytest
from cases import gather
from support import PATIENCE, wait_until_asleep

from atomics import AbortFlag

MOMENT = 0.005
# A barrier can be unblocked only while a party waits at it.
CALLS = gather("CALLS")
every_call = pytest.mark.parametrize("call", [each for each in CALLS if each != "Barrier.wait"])


@contextmanager
def asleep_in_thread(call):
    with ThreadPoolExecutor(1) as executor:
        thread_id = executor.submit(threading.get_native_id).result()
        entered = threading.Event()
        future = executor.submit(lambda: (entered.set(), call())[1])
        entered.wait()
        time.sleep(MOMENT)  # or it may only be waiting for the GIL
        wait_until_asleep(thread_id)
        assert not future.done()
        yield future


@pytest.mark.usefixtures("no_rechecks")
@pytest.mark.parametrize("timeout", [math.inf, 1e300, 10**30])
@pytest.mark.parametrize("call", ["Counter.wait_at_least", "Consumer.get", "Producer.put"])
def test_another_thread_wakes_a_sleeper_whose_timeout_is_huge(call, timeout):
    blocked, give_up = CALLS[call](), AbortFlag()
    with asleep_in_thread(partial(blocked.call, timeout=timeout, abort=give_up)) as future:
        blocked.unblock()
        try:
            assert future.result(PATIENCE) == blocked.result
        finally:
            give_up.set()


def test_closing_the_handle_ends_a_sleep():
    def close_under(make):
        blocked = make()
        with asleep_in_thread(partial(blocked.call, timeout=PATIENCE)) as future:
            blocked.target.close()
            with pytest.raises(ValueError, match="is closed"):
                future.result(PATIENCE / 2)

    with ThreadPoolExecutor(len(CALLS)) as executor:  # together, as each may take one recheck
        list(executor.map(close_under, CALLS.values()))


@contextmanager
def signalled_in_its_sleep(handler):
    main, entered = threading.main_thread(), []

    def send():
        while not entered:
            time.sleep(0.0005)
        time.sleep(MOMENT)
        wait_until_asleep(main.native_id)
        signal.pthread_kill(main.ident, signal.SIGUSR1)

    usual = signal.signal(signal.SIGUSR1, lambda *_: handler())
    sender = threading.Thread(target=send)
    sender.start()
    try:
        entered.append(True)
        yield
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, usual)


@every_call
def test_ctrl_c_consumes_nothing_that_comes_at_the_same_moment(call):
    blocked = CALLS[call]()

    def interrupt():
        blocked.unblock()
        raise KeyboardInterrupt

    with signalled_in_its_sleep(interrupt), pytest.raises(KeyboardInterrupt):
        blocked.call()
    assert blocked.call(timeout=0) in (blocked.result, "not-equal")


@every_call
def test_the_wait_goes_on_after_a_signal_handler(call):
    blocked = CALLS[call]()
    later = threading.Timer(MOMENT, blocked.unblock)
    with signalled_in_its_sleep(later.start):
        assert blocked.call() == blocked.result
    later.join()


@pytest.mark.needs("rusage")
def test_a_blocked_call_sleeps_instead_of_polling():
    def measure(blocked):
        before, start = resource.getrusage(resource.RUSAGE_THREAD), time.monotonic()
        with suppress(*[blocked.timed_out] * isinstance(blocked.timed_out, type)):
            blocked.call(timeout=1)
        after = resource.getrusage(resource.RUSAGE_THREAD)
        assert time.monotonic() - start >= 1
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return after.ru_nvcsw - before.ru_nvcsw, cpu

    waits = [make() for make in CALLS.values()]
    with ThreadPoolExecutor(len(CALLS)) as executor:
        usage = dict(zip(CALLS, executor.map(measure, waits), strict=True))
    # Five rechecks, or fifty where the kernel watches one word only, and turns at the GIL.
    assert all(1 <= switches < 150 and cpu < 0.1 for switches, cpu in usage.values()), usage
