"""What is particular to greenlets. tests/settings/ has what they share with threads and tasks."""

import textwrap

import pytest
from support import require_installed, run_python

PRELUDES = {
    "gevent": "from gevent import monkey, sleep, spawn, Timeout\npatch = monkey.patch_all",
    "eventlet": "from eventlet import monkey_patch as patch, sleep, spawn, Timeout",
}
QUIET = "import warnings; warnings.filterwarnings('ignore', r'\\s*Eventlet is|.* fork')"
COMMON = """
import os, sys, time
result = lambda job: job.get() if hasattr(job, "get") else job.wait()
"""


@pytest.fixture(params=PRELUDES)
def run(request):
    require_installed(request.param)

    def run_with(source, before="patch()\nimport atomics"):
        parts = QUIET, PRELUDES[request.param], COMMON, before, source
        return run_python("\n".join(map(textwrap.dedent, parts))).strip()

    return run_with


@pytest.mark.parametrize(
    "before",
    [
        "patch()\nimport atomics\nlock = atomics.RLock()",
        "import atomics\nlock = atomics.RLock()\nlock.acquire(), lock.release()\npatch()",
        "import atomics\nlock = atomics.RLock()",
    ],
    ids=["patched first", "patched later", "not patched"],
)
def test_an_rlock_belongs_to_a_greenlet(run, before):
    source = """
        def meddle():
            try:
                lock.release()
            except RuntimeError:
                return lock.acquire(timeout=0.01)

        def hold():
            with lock, lock:
                return result(spawn(meddle))

        print(result(spawn(hold)), hold(), lock.locked())
    """
    assert run(source, before) == "False False False"


def test_a_timeout_or_a_kill_takes_nothing_and_holds_up_nobody(run):
    source = """
        atomics._wait.drivers.RECHECK_SECONDS = 1000
        jobs = atomics.Queue()

        def impatient():
            with Timeout(0.01, False):
                return jobs.get()

        first, second, third = spawn(impatient), spawn(jobs.get), spawn(jobs.get)
        sleep(0.05)
        second.kill()
        jobs.put_many([1, 2])
        print(result(first), result(third), jobs.qsize())
    """
    assert run(source) == "None 1 1"


def test_waiting_on_descriptors_and_on_many(run):
    source = """
        reader, writer = os.pipe()
        event = atomics.Event()
        waits = [spawn(atomics.wait, [reader]), spawn(atomics.wait, [event])]
        sleep(0.01)
        os.write(writer, b"x"), event.set()
        print([*map(result, waits)] == [[reader], [event]])
    """
    assert run(source) == "True"


def test_a_greenlet_that_waits_at_a_fork_takes_nothing_in_the_child(run):
    source = """
        jobs, done = atomics.Queue(), atomics.Event()
        waiter = spawn(jobs.get)
        sleep(0.01)
        if not (pid := os.fork()):
            jobs.put_many([1, 2])
            done.wait(0.5)
            os._exit(0)
        os.waitpid(pid, 0)
        print(result(waiter), jobs.qsize())
    """
    assert run(source) == "1 1"


def test_a_forked_worker_runs_none_of_its_parents_greenlets(run):
    source = """
        def tick():
            while True:
                time.sleep(0.01)
                sys.last_ticked_in = os.getpid()

        def task():
            time.sleep(0.1)
            return sys.last_ticked_in == os.getpid(), __import__("subprocess").call("false")

        sys.last_ticked_in = None
        spawn(tick)
        with atomics.ProcessPool(1, "fork", max_tasks_per_child=1) as pool:
            print({pool.submit(task).result() for _ in range(3)})
    """
    assert run(source) == "{(False, 1)}"


def test_others_run_while_a_pool_streams_maps_and_is_full(run):
    source = """
        def generate():
            yield go.wait()

        def slowly():
            for number in range(100):
                sleep(0)
                yield number

        go = atomics.AbortFlag()
        with atomics.ProcessPool(2, max_queue=1) as pool:
            spawn(lambda: (sleep(0.05), go.set()))
            stream = pool.stream(generate)
            futures = [pool.submit(go.wait) for _ in range(5)]
            print(list(stream), futures[-1].result(), sum(pool.map(abs, slowly())))
    """
    assert run(source) == "[True] True 4950"


def test_a_greenlet_that_fails_once_woken_holds_up_nobody(run):
    source = """
        atomics._wait.drivers.RECHECK_SECONDS = 1000
        jobs, sys.stderr = atomics.Queue(), open(os.devnull, "w")
        spawn(lambda: 1 / jobs.get())
        others = [spawn(jobs.get) for _ in range(2)]
        for number in range(3):
            sleep(0.02)
            jobs.put(number)
        print(*map(result, others))
    """
    assert run(source) == "1 2"


def test_a_signal_handler_is_not_left_waiting_for_a_greenlet(run):
    source = """
        import signal
        from atomics._os.greenlets import inside_hub

        def handler(*_):
            if not inside_hub():  # The signal has come while some greenlet was running.
                return signal.setitimer(signal.ITIMER_REAL, 0.01)
            for wait in lock.acquire, future.result:
                try:
                    wait()
                except RuntimeError as error:
                    print("spawn a greenlet" in str(error), end=" ")
            pool.shutdown()
            handled.append(True)

        signal.signal(signal.SIGALRM, handler)
        go, handled = atomics.Event(), []
        with atomics.ProcessPool(1) as pool:
            future = pool.submit(go.wait)
            (lock := atomics.RLock()).acquire()
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            while not handled:
                sleep(0.05)
            go.set()
        print(future.result())
    """
    assert run(source) == "True True True"


def test_a_real_thread_that_has_waited_under_eventlet_leaves_no_descriptor():
    require_installed("eventlet")
    source = """
        import atomics, eventlet, os, threading
        def left_by(wait):
            before = len(os.listdir("/proc/self/fd"))
            for _ in range(5):
                thread = threading.Thread(target=lambda: (eventlet.sleep(0), wait(0.001)))
                thread.start(), thread.join()
            return len(os.listdir("/proc/self/fd")) - before
        event = atomics.Event()
        assert left_by(event.wait) == left_by(eventlet.sleep)
    """
    run_python(QUIET + textwrap.dedent(source))


def test_a_forked_pool_works_on_eventlets_asyncio_hub():
    require_installed("eventlet")
    source = """
        import eventlet; eventlet.hubs.use_hub("eventlet.hubs.asyncio"); eventlet.monkey_patch()
        import atomics.multiprocessing, time
        time.sleep(0.001)
        with atomics.multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(time.sleep, (0.001,)) is None
    """
    run_python(QUIET + textwrap.dedent(source))
