"""Shared objects as the arguments and results of other libraries' tasks.

Each runs in a program of its own, because these libraries keep workers and threads around.
"""

import textwrap
from importlib.util import find_spec

import pytest
from support import run_python

# `starmap(function, argument_lists)` runs the tasks in other processes.
SCENARIO = """
    import os
    import atomics

    def task(number, counter, row, bins, total, lock, q, flag):
        counter += 1
        row[...] = number + 1
        bins.add_at([0, 1, 1])
        with lock:
            total.store(total.load() + number)
        q.put(os.getpid())
        flag.set("seen")
        return atomics.Counter(number)

    def check(starmap):
        # Over 1 MB a row, beyond which joblib would swap an ordinary array for a read-only file.
        rows, bins = atomics.SharedArray((6, 200_000)), atomics.AtomicArray(2)
        counter, total, lock = atomics.Counter(), atomics.Atomic(), atomics.Lock()
        q, flag = atomics.Queue(), atomics.AbortFlag()
        tasks = [(n, counter, rows[n], bins, total, lock, q, flag) for n in range(6)]
        assert starmap(task, tasks) == list(range(6))
        assert (counter, total, list(bins), flag.reason) == (6, 15, [6, 12], "seen")
        assert rows.array.min(axis=1).tolist() == [1, 2, 3, 4, 5, 6]
        workers = q.get_many(9)
        assert len(workers) == 6 and os.getpid() not in workers
"""


def run_scenario(driver):
    run_python(textwrap.dedent(SCENARIO) + textwrap.dedent(driver))


# joblib's multiprocessing backend finds the tasks of a `python -c` program only by fork.
@pytest.mark.parametrize("backend", ["'loky'", "multiprocessing.get_context('fork')"])
def test_joblib(backend):
    run_scenario(f"""
        import multiprocessing, warnings
        from joblib import Parallel, delayed

        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        check(lambda f, tasks: Parallel(2, {backend})(delayed(f)(*each) for each in tasks))
    """)


# Not importorskip: importing Dask changes how this process pickles every exception.
@pytest.mark.skipif(not find_spec("distributed"), reason="Dask is not installed")
def test_a_local_dask_cluster(tmp_path):
    run_scenario(f"""
        import logging
        from distributed import Client, LocalCluster

        with LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={{"dashboard": False, "dashboard_address": "127.0.0.1:0"}},
            local_directory={str(tmp_path)!r},
            silence_logs=logging.CRITICAL,
        ) as cluster, Client(cluster) as client:
            check(lambda f, tasks: client.gather([client.submit(f, *each) for each in tasks]))

            # Dask runs equal calls once, unless it is told that they have effects.
            counter = atomics.Counter()
            client.gather([client.submit(next, counter, pure=False) for _ in range(5)])
            assert counter == 5
    """)
