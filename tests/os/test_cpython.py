"""The private interfaces of CPython that we use do, in this version, what we take them to do."""

import multiprocessing
import threading
from multiprocessing.connection import Connection

from support import run_python

from atomics import Counter
from atomics._os import cpython


def test_the_native_lock_is_threadings():
    assert type(threading.RLock()) is cpython.NativeRLock


def test_this_is_the_main_interpreter():
    assert cpython.in_main_interpreter()


def test_the_callers_module():
    assert (
        eval("(lambda: ask())()", {"__name__": "outer", "ask": lambda: cpython.callers_module()})
        == "outer"
    )


def test_the_table_of_reducers_is_live():
    class Registered:
        pass

    multiprocessing.reduction.register(Registered, repr)
    assert cpython.multiprocessing_reducers().pop(Registered) is repr
    assert Connection in cpython.multiprocessing_reducers()


def note_depth(depth):
    assert cpython.is_multiprocessing_child() and cpython.inherited_settings()["test"] == 5
    depth += cpython.process_depth()


def test_what_a_child_knows(processes, start_method, monkeypatch):
    assert not cpython.is_multiprocessing_child()
    monkeypatch.setitem(cpython.inherited_settings(), "test", 5)
    depth = Counter()
    processes.join(processes.start(note_depth, depth, method=start_method))
    assert (cpython.process_depth(), depth) == (0, 1)


def test_finalizers_run_at_exit_by_priority_and_in_children():
    source = """
        import atexit
        from atomics._os import cpython

        atexit.register(lambda: print(cpython.finalizers_have_run()))
        import multiprocessing

        cpython.add_finalizer(lambda: print("last"), -1)
        cpython.add_finalizer(lambda: print("first"), 1)
        cpython.after_multiprocessing_fork(cpython, lambda _: print("child", flush=True))
        child = multiprocessing.get_context("fork").Process()
        child.start()
        child.join()
        print(cpython.finalizers_have_run())
    """
    assert run_python(source).split() == ["child", "False", "first", "last", "True"]


def test_a_module_has_a_lock_only_while_it_is_imported(tmp_path):
    """csrc/python/codec/pickle_support.c reads this table."""
    (tmp_path / "probe.py").write_text("import sys; sys.seen = [*sys.locks]")
    source = f"""
        import _frozen_importlib, sys
        sys.locks, sys.path[0] = _frozen_importlib._module_locks, {str(tmp_path)!r}
        import probe
        assert (sys.seen, sys.locks) == (["probe"], {{}})
    """
    run_python(source)
