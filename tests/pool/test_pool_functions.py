"""Which functions a worker imports, which travel as copies, and the globals that each sees."""

import importlib.util
import multiprocessing
import sys
import textwrap
import xml.dom.minidom

import pytest
from pool_support import forked_pool, script
from support import run_python, run_quietly

from atomics import ProcessPool

RULE = """
    import collections, dataclasses, enum, functools, random, sys, threading, atomics

    seed, scale, calls, seen, state, lock = 0, 1, 0, set(), {}, threading.Lock()

    def logged(function):
        def wrapper(*args):
            return function(*args)
        return wrapper

    def start():
        global calls
        random.seed()
        calls = 100
        state["model"] = "loaded"

    def f(item):
        with lock:
            new = item not in seen
            seen.add(item)
        return new

    def count():
        global calls
        calls += 1
        return calls

    def get_scale():
        return scale

    @logged
    def decorated():
        return scale

    @functools.cache
    def cached():
        return random.random()

    def twice():
        return "imported"

    @dataclasses.dataclass
    class Point:
        x: int
        def scaled(self):
            return self.x * scale

    def times(factor):
        def decorate(function):
            return functools.wraps(function)(lambda n: function(n) * factor)
        return decorate

    def plain(n):
        return n

    double, listed = times(2)(plain), times([2])(plain)

    @times(2)
    def work(n):
        return n

    Pair, Level = collections.namedtuple("Pair", "a"), enum.Enum("Level", {"A": 1})
    looped = []
    for k in 1, 2:
        def each(k=k):
            return k
        looped.append(each)

    if __name__ == "__main__":
        def run(function, *args):
            return pool.submit(function, *args).result()

        with atomics.ProcessPool(1, sys.argv[1] or None, start, max_tasks_per_child=50) as pool:
            futures = [pool.submit(f, item) for item in "aab"]
            kept, scale = f, 5
            for f in futures:
                print(f.result(), end=" ")
            assert run(kept, "a") is False
            for seed in 1, 2, 3:
                assert run(lambda: seed) == seed
            assert run(lambda: (scale, get_scale(), decorated(), Point(2).scaled())) == (5, 1, 1, 2)
            assert (run(get_scale), run(decorated), run(Point(2).scaled)) == (1, 1, 2)

            assert run(cached) == run(lambda: cached())

            assert (run(double, 1), run(times(3)(plain), 1), run(work, 1)) == (2, 3, 2)
            assert (run(listed, 1), run(times([3])(plain), 1)) == ([2], [3])
            work = times(7)(work.__wrapped__)
            Pair = collections.namedtuple("Pair", "a", defaults=[7])
            Level = enum.Enum("Level", {"A": 5})
            assert (run(work, 1), run(Pair), run(lambda: Level(5).name)) == (7, (7,), "A")

            def count_too():
                global calls
                calls += 1
                return calls

            calls = -1
            assert [*map(run, [count, count_too] * 2)] == [101, 102, 103, 104]
            assert run(lambda: (calls, state)) == (104, {"model": "loaded"})

            def twice():
                return "copied"

            assert (run(twice), [*map(run, looped)]) == ("copied", [1, 2])
            assert len(list(pool.map(abs, range(60)))) == 60
            assert run(kept, "a") is True, "a replacement has the function, and fresh globals"
"""


@pytest.mark.parametrize("context", ["", "fork"])
def test_imported_functions_have_the_workers_globals_and_copies_the_senders(tmp_path, context):
    assert run_quietly([*script(tmp_path, RULE), context]) == "True False True "


def test_a_script_that_is_run_as_a_module_with_flags(tmp_path):
    source = """
        import sys, atomics
        seen = []

        def note():
            seen.append(1)
            return len(seen), sys.flags.optimize, sys._xoptions

        if __name__ == "__main__":
            with atomics.ProcessPool(1) as pool:
                print([pool.submit(note).result() for _ in "ab"][-1])
    """
    script(tmp_path, source)
    output = run_quietly([sys.executable, "-O", "-Xutf8", "-m", "script"], cwd=tmp_path)
    assert output == "(2, 1, {'utf8': True})\n"


def test_submit_waits_for_no_import_and_a_copy_is_as_of_submit(tmp_path):
    source = """
        import dataclasses, os, time, atomics
        limit, table = 1, {}

        def imported():
            return limit

        if table is not None:
            @dataclasses.dataclass
            class Job:
                def run(self):
                    return table, limit

        if __name__ == "__main__":
            def copied():
                return limit

            with atomics.ProcessPool(1) as pool:
                futures = []
                for limit in 2, 3:
                    futures += pool.submit(imported), pool.submit(copied)
                futures.append(pool.schedule(Job.run, [Job()], timeout=0))
                open("go", "w").close()
                print([each.result() for each in futures])
        else:
            while not os.path.exists("go"):
                time.sleep(0.01)
    """
    assert run_quietly(script(tmp_path, source), cwd=tmp_path) == "[1, 2, 1, 3, ({}, 1)]\n"


def test_the_script_may_be_edited_while_its_pool_runs(tmp_path):
    source = """
        import pathlib, atomics

        def same():
            return "same"

        def changed():
            return "old"

        if __name__ == "__main__":
            with atomics.ProcessPool(1, max_tasks_per_child=2) as pool:
                pool.submit(same).result()
                file = pathlib.Path(__file__)
                file.write_text("# A new line\\n" + file.read_text().replace("old", "new"))
                print(*[pool.submit(each).result() for each in (same, same, changed)])
    """
    assert run_quietly(script(tmp_path, source)) == "same same new\n"


def test_a_copy_brings_no_global_that_was_deleted_or_that_the_workers_have_assigned():
    source = """
        import atomics

        class Model:
            sent = 0
            def __reduce__(self):
                Model.sent += 1
                return str, ("the parent's",)

        def load():
            global model
            model = "own"

        model, doomed = Model(), 1
        with atomics.ProcessPool(1, initializer=load) as pool:
            pool.submit(lambda: doomed).result()
            del doomed
            error = pool.submit(lambda: doomed).exception()
            print(type(error).__name__, pool.submit(lambda: model).result(), Model.sent)
    """
    assert run_python(source) == "NameError own 0\n"


def test_what_a_notebooks_initializer_and_tasks_assign_stays():
    source = """
        import functools, threading, atomics
        n, mode, cache, limits = 0, "a", {}, {"most": 1}
        lock, other_lock = threading.Lock(), threading.Lock()

        class Holder:
            model = None

        def start():
            global n, mode, lock
            n, mode, lock = 0, "a", threading.Lock()
            cache["model"] = Holder.model = limits["most"] * 7

        @functools.cache
        def fibonacci(k):
            return k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)

        def next_id(_):
            global n
            with lock:
                n += 1
            return n

        with atomics.ProcessPool(1, initializer=start) as pool:
            assert pool.submit(fibonacci, 50).result() == fibonacci(50)
            n, mode, limits["most"] = 50, "b", 2
            print(list(pool.map(next_id, range(4))), pool.submit(next_id, 0).result())
            error = pool.submit(lambda: other_lock).exception()
            assert type(error) is TypeError and "'other_lock'" in error.__notes__[-1]
            print(pool.submit(lambda: (mode, cache, Holder.model, limits)).result())
    """
    assert run_python(source) == "[1, 2, 3, 4] 5\n('a', {'model': 7}, 7, {'most': 2})\n"


FILLED = """
    import sys, types, atomics, numpy as np

    def nest(depth):
        return [nest(depth - 1)] if depth else types.SimpleNamespace(value=0)

    def bottom(nested):
        return bottom(nested[0]) if type(nested) is list else nested

    array, table, deep, spare = np.zeros(300_000), dict.fromkeys(range(5000), 0), nest(100), [0]

    def fill():
        array[-1] = table[4999] = bottom(deep).value = 7

    def start():
        fill()
        assert spare == [0]

    if __name__ == "__main__":
        with atomics.ProcessPool(1, sys.argv[1] or None, start) as pool:
            pool.submit(int).result()
            spare[0] = 1
            look = lambda: (int(array[-1]), table[4999], bottom(deep).value, spare)
            print(pool.submit(look).result())
"""


@pytest.mark.parametrize("context", ["", "fork"])
@pytest.mark.parametrize("has_file", [True, False])
def test_a_global_of_any_size_that_the_initializer_fills_is_the_workers(
    tmp_path, context, has_file
):
    inline = [sys.executable, "-c", textwrap.dedent(FILLED)]
    command = script(tmp_path, FILLED) if has_file else inline
    assert run_quietly([*command, context]) == "(7, 7, 7, [1])\n"


def test_an_initializer_costs_nothing_for_globals_that_no_copy_reads(tmp_path):
    source = """
        import atomics

        class Costly:
            def __reduce__(self):
                print("looked at")
                return int, ()

        model, notes = Costly(), []

        def start():
            notes.append(type(model).__name__)

        if __name__ == "__main__":
            with atomics.ProcessPool(1, initializer=start) as pool:
                print(pool.submit(lambda: notes).result())
    """
    assert run_quietly(script(tmp_path, source)) == "['Costly']\n"


@pytest.mark.parametrize("context", ["", "fork"])
def test_definitions_behind_objects_declared_global_or_made_again(tmp_path, context):
    source = """
        import functools, sys, atomics
        table, scale = {}, 1

        class Logged:
            def __init__(self, function):
                self.function = function
            def __call__(self):
                return self.function()

        @Logged
        def look():
            return table, scale

        class Config:
            rate = 1

        def main():
            global late
            def late():
                return "late"
            return late

        def start():
            table["filled"] = True

        if __name__ == "__main__":
            class Config:
                rate = 5
                @classmethod
                def check(cls):
                    return cls.rate
                @functools.cached_property
                def twice(self):
                    return 2 * self.checks[0]()

            Config.checks = [Config.check]
            with atomics.ProcessPool(1, sys.argv[1] or None, start) as pool:
                scale = 2
                print([pool.submit(f).result() for f in (look, main(), lambda: Config().twice)])
    """
    output = run_quietly([*script(tmp_path, source), context])
    assert output == "[({'filled': True}, 1), 'late', 10]\n"


def test_a_filled_global_is_the_workers_under_each_of_its_names(tmp_path):
    (tmp_path / "state.py").write_text("CACHE = {}\ndef load(): CACHE[1] = 2")
    (tmp_path / "jobs.py").write_text("from state import CACHE as C\nlook = lambda: C")
    source = """
        import atomics, jobs, state
        from state import CACHE
        if __name__ == "__main__":
            with atomics.ProcessPool(1, "fork", state.load) as pool:
                print([pool.submit(each).result() for each in (jobs.look, lambda: CACHE)])
    """
    for command in script(tmp_path, source), [sys.executable, "-c", textwrap.dedent(source)]:
        assert run_quietly(command, cwd=tmp_path) == "[{1: 2}, {1: 2}]\n"


def test_each_of_two_maps_keeps_the_globals_that_it_began_with():
    source = """
        import time, atomics
        with atomics.ProcessPool(2) as pool:
            maps = []
            for scale in 1, 2:
                maps.append(pool.map(lambda _: time.sleep(0.002) or scale, range(100)))
            print([*map(set, maps)])
    """
    assert run_python(source) == "[{1}, {2}]\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_a_copy_whose_annotations_cannot_be_evaluated():
    def work(queue: multiprocessing.Queue[int]):
        return 1

    with ProcessPool(1) as pool:
        assert pool.submit(work, None).result() == 1


def test_a_forked_worker_uses_its_own_notebook_function_if_no_copy_can_be_made():
    source = """
        import threading, atomics
        lock = threading.Lock()
        def is_locked():
            return lock.locked()
        with atomics.ProcessPool(1, "fork") as pool:
            print(pool.submit(is_locked).result())
    """
    assert run_python(source) == "False\n"


def logged(function):
    def wrapper(*args):
        return function(*args)

    return wrapper


class Base:
    def who(self):
        return "base"


class Derived(Base):
    square = lambda self: "square"  # noqa: E731

    def who(self):
        return "derived"

    @logged
    def decorated(self):
        return "decorated"


def test_the_method_that_was_given_is_the_one_that_runs():
    methods = [(obj := Derived()).who, super(Derived, obj).who, obj.square, obj.decorated]
    with forked_pool() as pool:
        assert [pool.submit(each).result() for each in methods] == [each() for each in methods]


def test_a_copy_may_be_recursive_and_use_a_submodule():
    def factorial(n: int = 5, *, one=1):
        return n * factorial(n - 1) if n else one

    with ProcessPool(1) as pool:
        assert pool.submit(factorial).result() == 120
        assert pool.submit(lambda: xml.dom.minidom.Node.__name__).result() == "Node"
        assert pool.submit(lambda: factorial).result().__annotations__ == {"n": int}


@pytest.mark.parametrize("name", ["not_on_the_path", "json.tool"])
def test_a_module_that_workers_cannot_import_is_copied(name, tmp_path, monkeypatch):
    source = """
        import dataclasses
        OFFSET = 3

        @dataclasses.dataclass
        class Box:
            value: int

        def add(box):
            return Box(box.value + OFFSET)
    """
    (tmp_path / "file.py").write_text(textwrap.dedent(source))
    spec = importlib.util.spec_from_file_location(name, tmp_path / "file.py")
    monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    with ProcessPool(1) as pool:
        assert pool.submit(module.add, module.Box(1)).result() == module.Box(4)
        assert list(pool.map(lambda n: module.OFFSET + n, [1])) == [4]


@pytest.mark.parametrize("folder", [".", "test/unit", "tests/unit"])
def test_a_task_in_a_test_file_under_pytests_importlib_mode(tmp_path, folder):
    source = """
        import atomics

        def double(number):
            return 2 * number

        def test_it():
            with atomics.ProcessPool(1) as pool:
                assert list(pool.map(double, [1, 2])) == [2, 4]
    """
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / folder / "test_it.py").write_text(textwrap.dedent(source))
    options = "-q", "--import-mode=importlib", "--disable-plugin-autoload", tmp_path
    assert "1 passed" in run_quietly([sys.executable, "-P", "-m", "pytest", *options], cwd=tmp_path)


class Unhashable(type):
    __hash__ = None


class OfUnhashable(metaclass=Unhashable):
    pass


def test_a_class_that_cannot_be_hashed_goes_by_name():
    with forked_pool() as pool:
        for _ in range(2):
            assert pool.submit(getattr, OfUnhashable, "__name__").result() == "OfUnhashable"
