"""Pools in programs as people write them."""

import os
import sys

import pytest
from pool_support import each_context, script, worker_pids
from support import run_python, run_quietly, shm_files, with_own_shm

from atomics import ProcessPool

GLOBALS = """
    import functools, sys, atomics

    model = None

    def load(name):
        global model
        model = name.upper()

    def predict(number):
        return f"{model}{number}"

    if __name__ == "__main__":
        def guarded(number):
            return predict(number)

        for initializer in (load, ["m"]), (functools.partial(load, "m"),):
            with atomics.ProcessPool(1, sys.argv[1] or None, *initializer) as pool:
                for function in predict, guarded, lambda n: predict(n), lambda n: model + str(n):
                    print(pool.submit(function, 1).result(), end=" ")
"""


@pytest.mark.parametrize("context", ["", "fork"])
def test_tasks_in_a_script_see_the_initializers_globals(tmp_path, context):
    assert run_quietly([*script(tmp_path, GLOBALS), context]) == "M1 " * 8


@pytest.mark.parametrize("context", ["", "fork"])
def test_tasks_in_a_notebook_see_the_initializers_globals(context):
    assert run_python(GLOBALS, context) == "M1 " * 8


@pytest.mark.parametrize("context", ["", "fork"])
def test_functions_and_classes_of_a_notebook(context):
    source = """
        import dataclasses, enum, sys, atomics
        pool = atomics.ProcessPool(1, sys.argv[1] or None)

        class Refusal(Exception): pass
        Colour = enum.Enum("Colour", "RED")

        @dataclasses.dataclass
        class Point:
            x: int
            def scaled(self): return Point(self.x * scale)

        def refuse(): raise Refusal

        for scale in 2, 3:
            assert pool.submit(Point(1).scaled).result() == Point(scale)
        scale = 4
        assert Point(1).scaled() == Point(4), "a result has replaced the class's methods"
        assert type(pool.submit(refuse).exception()) is Refusal
        assert pool.submit(lambda: Colour.RED).result() is Colour.RED
        def refuse(): return "redefined"
        print(pool.submit(refuse).result())
    """
    assert run_python(source, context) == "redefined\n"


@pytest.mark.parametrize("method", [None, "forkserver"])
def test_a_pool_at_module_level_is_not_made_again_by_its_workers(tmp_path, method):
    source = f"""
        import shutil, time, atomics
        pool = atomics.ProcessPool(2, {method!r})

        def square(number):
            return number * number

        if __name__ == "__main__":
            assert list(pool.map(square, range(3))) == [0, 1, 4]
            while pool.statistics().workers < 2:
                time.sleep(0.01)
            print(shutil.disk_usage("/dev/shm").used)
    """
    assert int(run_quietly(with_own_shm("64m", script(tmp_path, source)))) <= 2 * (2 << 20)


@each_context
def test_work_that_is_queued_at_exit_is_finished(tmp_path, context):
    source = """
        import sys, atomics

        def say(number):
            print(number, flush=True)

        if __name__ == "__main__":
            pool = atomics.ProcessPool(1, sys.argv[1] or None, max_tasks_per_child=1)
            for number in range(2):
                pool.submit(say, number)
    """
    assert run_quietly([*script(tmp_path, source), context or ""]) == "0\n1\n"


@each_context
def test_multiprocessings_own_objects_in_initargs(tmp_path, context):
    source = """
        import multiprocessing, sys, atomics

        def keep(*objects):
            global lock, queue, value
            lock, queue, value = objects

        def use(number):
            with lock:
                value.value += number
            queue.put(number)

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1] or "spawn")
            keep(context.Lock(), context.Queue(), context.Value("i"))
            objects, start = (lock, queue, value), context if sys.argv[1] else None
            with atomics.ProcessPool(1, start, keep, objects, max_tasks_per_child=2) as pool:
                list(pool.map(use, [1, 2, 3]))
            print(value.value, sorted(queue.get() for _ in range(3)))
    """
    assert run_quietly([*script(tmp_path, source), context or ""]) == "6 [1, 2, 3]\n"


@pytest.mark.parametrize("initializer", ["nested", "lambda: load()"])
def test_every_kind_of_task_sees_what_any_kind_of_initializer_set(tmp_path, initializer):
    source = f"""
        import atomics

        model = None

        def load():
            global model
            model = "loaded"

        def predict():
            return model

        def main():
            def nested():
                global model
                model = "loaded"

            with atomics.ProcessPool(1, initializer={initializer}) as pool:
                print(pool.submit(predict).result(), pool.submit(lambda: model).result())

        if __name__ == "__main__":
            main()
    """
    assert run_quietly(script(tmp_path, source)).split() == ["loaded", "loaded"]


def test_a_pool_takes_nothing_until_it_is_used_so_a_forked_child_can_use_it(processes):
    def use():
        with pool:
            assert pool.submit(abs, -1).result() == 1

    before, pool = shm_files(), ProcessPool(1, "fork")
    assert shm_files() == before and not worker_pids()
    processes.join(processes.start(use))


def test_a_script_on_standard_input():
    source = "import atomics\nprint(atomics.ProcessPool(1).submit(lambda: 7).result())"
    assert run_quietly([sys.executable, "-"], input=source) == "7\n"


@pytest.mark.parametrize("context", [None, "spawn"])
def test_a_script_that_comes_through_a_pipe(context):
    source = (
        f"import atomics; print(atomics.ProcessPool(1, {context!r}).submit(lambda: 7).result())"
    )
    assert run_quietly(["bash", "-c", '"$0" <(echo "$1")', sys.executable, source]) == "7\n"


def test_an_exit_code_of_255_is_not_taken_for_a_lost_fork_server():
    with ProcessPool(1, "forkserver") as pool:
        assert pool.submit(os._exit, 255).exception().exitcode == 255
