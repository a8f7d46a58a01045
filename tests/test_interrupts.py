"""An interrupt harms no one: a signal handler raises at random instants into every public call.

The exception has to come out, and no lock, descriptor or file may stay behind. The calls are the
INTERRUPTED tables of tests/cases. Each case runs in a child, whose timer and main thread are free.
"""

import gc
import inspect
import os
import random
import signal
import sys
import time
import warnings

import pytest
from cases import gather
from support import shm_files

import atomics

CASES = gather("INTERRUPTED")
SHORTEST_SECONDS = 2e-6


class Interrupt(KeyboardInterrupt):
    pass


class Alarm(TimeoutError):
    """An ordinary exception, and an OSError too, which careless handlers would swallow."""


def repeat_until(raised, work):
    """In Python 3.13, a `try` does not cover the backward jump of a loop that is directly in it."""
    while not raised:
        work()


def interrupt_once(work, error_type, delay, ignored):
    raised = []

    def handler(*_):
        raised.append(True)
        raise error_type

    def note_ignored(report):
        # CPython ignores what is raised in the callbacks of its own WeakSets, such as threading's.
        if getattr(report.object, "__module__", None) == "_weakrefset" or "WeakSet" in str(
            report.err_msg
        ):
            raised.append(report.exc_value)
        else:
            ignored.append(repr(report.exc_value))

    sys.unraisablehook = note_ignored
    signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        repeat_until(raised, work)
        time.sleep(0)  # What was raised in a finalizer comes out right after it.
    except error_type:
        return
    assert isinstance(raised[-1], BaseException), f"{error_type.__name__} was swallowed"


def seconds_for(case):
    started = time.perf_counter()
    case.work()
    took = time.perf_counter() - started
    case.check()
    return took


def open_descriptors():
    return sum(os.path.exists(f"/dev/fd/{fd}") for fd in range(256))


def run_trials(make):
    ignored, chance = [], random.Random(0)
    case = make()
    try:
        span = 20e-6 + 3 * min(seconds_for(case) for _ in range(3))
        descriptors = open_descriptors()
        for trial in range(case.trials):
            delay = chance.uniform(SHORTEST_SECONDS, span)
            interrupt_once(case.work, Alarm if trial % 2 else Interrupt, delay, ignored)
            case.check()
            assert not ignored
        gc.collect()
        assert open_descriptors() <= descriptors
    finally:
        case.close()


def run_and_look_for_leaks(make):
    before = shm_files()
    gc.freeze()  # The finalizers of the parent's garbage are not ours to interrupt.
    gc.callbacks.clear()  # Hypothesis installs one, and an exception inside it is ignored.
    # Python 3.14 can interrupt `async with` before its await. pytest would keep that coroutine.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    run_trials(make)
    gc.collect()
    assert shm_files() <= before  # This comes before the sweep at exit, which would hide a leak.


@pytest.mark.parametrize("label", CASES)
def test_an_interrupt_comes_out_and_leaves_nothing(label, processes):
    processes.join(processes.start(run_and_look_for_leaks, CASES[label]))


def public_methods():
    """Awaitable twins run the same steps, and the tests of cancellation cover the rest of them."""
    classes = [getattr(atomics, name) for name in atomics.__all__]
    return {
        (cls, name)
        for cls in classes
        if inspect.isclass(cls) and not issubclass(cls, Exception | str | tuple)
        for name, method in inspect.getmembers(cls, inspect.isroutine)
        if not name.startswith("_") and not name.endswith("_async")
        if any(name in vars(base) for base in cls.__mro__ if base.__module__.startswith("atomics"))
    }


def check_coverage():
    called, missing = set(), set()

    def note(frame, event, function):
        if event == "c_call":
            called.add((type(getattr(function, "__self__", None)), function.__name__))
        elif event == "call":
            called.add(frame.f_code)

    for make in CASES.values():
        case = make()
        sys.setprofile(note)
        case.work()
        sys.setprofile(None)
        case.check()
        case.close()
    for cls, name in public_methods():
        code = getattr(inspect.unwrap(getattr(cls, name)), "__code__", None)
        if code not in called and (cls, name) not in called:
            missing.add(f"{cls.__name__}.{name}")
    assert not missing, " ".join(sorted(missing))


def test_every_public_method_is_interrupted(processes):
    processes.join(processes.start(check_coverage))
