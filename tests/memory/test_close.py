"""close() ends one handle, and nothing that is done afterwards can crash."""

import pickle
from copy import copy

import numpy as np
import pytest
from kinds import each_kind
from support import shm_files

import atomics
from atomics import AbortFlag, Atomic, Counter, Ring


@each_kind
def test_close_ends_this_handle_only(kind):
    closed = kind.make()
    other = copy(closed)
    closed.close()
    closed.close()
    assert closed.closed and not other.closed and "closed" in repr(closed)
    for use in kind.mark, kind.is_marked, pickle.dumps, type(closed).__enter__:
        with pytest.raises(ValueError, match=f"this {type(closed).__name__} is closed"):
            use(closed)
    assert not kind.is_marked(other)
    kind.mark(other)
    assert kind.is_marked(other)


USES = {
    Atomic: "x.load(); x.exchange(1); x.fetch_add(1); x.fetch_max(1); x.compare_and_set(0, 1); "
    "x.wait(0); x.notify(); x == 0; bool(x); str(x)",
    Counter: "x += 1; x -= 1; next(x); x.decrement(); x.try_increment(limit=1); x.reset(); int(x); "
    "x.wait_at_least(1)",
    AbortFlag: "x.is_set(); bool(x); x.check(); x.wait(); x.signal; x.on_error().__enter__(); "
    "x.on_signals().__enter__(); Counter().wait_at_least(0, abort=x)",
    Ring: "x.producer(); x.consumer(); x.qsize()",
    lambda: Ring().producer(): "x.put(b''); x.put_nowait(b''); x.put_many([]); x.wait_for_peer(); "
    "x.reserve(1).__enter__(); x.__enter__()",
    lambda: Ring().consumer(): "x.get(); x.get_nowait(); x.get_many(1); next(x); "
    "x.borrow().__enter__()",
}


@pytest.mark.parametrize("make", USES)
def test_every_use_after_close_raises(make):
    for statement in USES[make].split("; "):
        handle = make()
        handle.close()
        with pytest.raises(ValueError, match="is closed"):
            exec(statement, {"x": handle, "Counter": Counter})


def test_a_view_outlives_its_handle():
    def collected():
        return np.asarray(atomics.SharedArray(1000, "int64"))

    before = shm_files()
    with atomics.SharedArray(1000, "int64") as closed:
        views = [collected(), closed.array]
    for view in views:
        view[:] = 2
        assert view.sum() == 2000
    del views, view
    assert shm_files() == before


def test_an_exception_leaves_with_while_a_view_lives():
    with pytest.raises(KeyError, match="mine"), atomics.SharedArray(4) as shared:
        view = shared.array
        raise KeyError("mine")
    shared.close()
    view[:] = 1
    assert shared.closed and view.sum() == 4


def test_an_operand_that_closes_the_handle():
    class Closing:
        def __index__(self):
            handle.close()
            return 1

    for make, operation in (Atomic, Atomic.fetch_add), (Counter, Counter.increment):
        handle = make()
        with pytest.raises(ValueError, match="is closed"):
            operation(handle, Closing())


@each_kind
def test_a_handle_that_was_never_initialised_raises(kind):
    cls = type(kind.make())
    with pytest.raises((ValueError, AttributeError, IndexError)):
        kind.mark(cls.__new__(cls))
