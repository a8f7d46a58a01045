"""Sandboxes, subinterpreters and timers."""

import signal
import sys
import threading
from importlib.util import find_spec

import pytest
from seccomp import die_on_futex_waitv
from support import PATIENCE, run_python

from atomics import Atomic, AtomicArray, Counter, SharedArray


@pytest.mark.needs("seccomp")
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_wait_on_one_word_never_calls_futex_waitv(dtype, processes):
    def wait():
        die_on_futex_waitv()
        assert (
            Atomic(0, dtype).wait(0, 0.01) == AtomicArray(2, dtype).wait(1, 0, 0.01) == "timed-out"
        )
        assert not Counter().wait_at_least(1, 0.01)

    processes.join(processes.start(wait))


def test_a_change_to_the_high_half_alone_is_never_missed(no_rechecks):
    cell, rounds = Atomic(), 2000

    def play(parity):
        for turn in range(parity, rounds, 2):
            while (seen := cell.load()) != turn << 32:
                assert cell.wait(seen, PATIENCE)
            cell.store(turn + 1 << 32)
            cell.notify()

    other = threading.Thread(target=play, args=(1,))
    other.start()
    play(0)
    other.join()
    assert cell.load() == rounds << 32


def test_a_large_array_is_made_under_a_fast_timer(processes):
    def make():
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        assert SharedArray(48 << 20, "uint8")[-1] == 0
        signal.setitimer(signal.ITIMER_REAL, 0)

    processes.join(processes.start(make))


STILL_WORKS = """
    queue.put(counter)
    assert queue.get().increment() == 2 and not counter.wait_at_least(3, 0.001, abort=flag)
    assert not Event().wait(0.001, abort=flag)
"""


@pytest.mark.skipif(not find_spec("_testcapi"), reason="this Python cannot start a subinterpreter")
@pytest.mark.parametrize("first", ["main", "subinterpreter"])
def test_an_import_in_a_subinterpreter_is_refused_and_harms_nothing(first):
    inner = f"""if True:
        import sys
        sys.path[:] = {sys.path!r}
        try:
            import atomics
        except ImportError as error:
            print("subinterpreter" in str(error), flush=True)
    """
    main = "from atomics import *; counter, queue, flag = Counter(1), Queue(), AbortFlag()"
    steps = [main, f"import _testcapi; _testcapi.run_in_subinterp({inner!r})"]
    source = "".join(f"\n    {step}" for step in (steps if first == "main" else steps[::-1]))
    assert run_python(source + STILL_WORKS) == "True\n"


def test_a_second_import_leaves_the_first_ones_objects_working():
    source = """
    import atomics, sys
    counter, flag = atomics.Counter(1), atomics.AbortFlag()
    for module in [each for each in sys.modules if each.partition(".")[0] == "atomics"]:
        del sys.modules[module]
    import atomics
    assert not counter.wait_at_least(2, 0.001, abort=flag)
    assert not atomics.Counter().wait_at_least(2, 0.001, abort=flag)
    """
    run_python(source)
