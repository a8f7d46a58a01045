"""What `import atomics` offers, and what it costs."""

import pickle
import queue
from importlib.resources import files

import pytest
from support import run_python

import atomics

ERRORS = "Aborted Closed Corrupt OwnerDied PeerLost RoleTaken TaskTimeout WorkerDied CannotStart"
PUBLIC = f"""
    Atomic AtomicArray SharedArray Counter AbortFlag WaitResult Ring Producer Consumer
    Queue Lock Event Semaphore Barrier ProcessPool TaskFuture PoolStatistics task_flag
    RLock
    SharedList
    Condition
    AtomicDict
    DeadLetter DeadLetters
    DictStatistics
    Broadcast
    Publisher
    Subscriber
    wait
    wait_async
    worker_index
    TaskStream
    AtomicsError {ERRORS}
""".split()


def test_the_public_names():
    assert sorted(atomics.__all__) == dir(atomics) == sorted(PUBLIC)
    with pytest.raises(AttributeError, match="no attribute 'ffi'"):
        _ = atomics.ffi


@pytest.mark.parametrize("public", PUBLIC)
def test_each_public_name_exists_and_is_documented(public):
    found = getattr(atomics, public)
    assert found.__name__ == public and found.__doc__


def test_type_information_ships():
    assert all(files(atomics).joinpath(each).is_file() for each in ("py.typed", "_core.pyi"))


@pytest.mark.parametrize("error_name", ERRORS.split())
def test_errors_share_a_base_and_travel(error_name):
    error = getattr(atomics, error_name)(
        123 if error_name in ("WorkerDied", "CannotStart") else "why"
    )
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(error, atomics.AtomicsError)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_errors_are_caught_by_their_standard_relatives():
    assert issubclass(atomics.TaskTimeout, TimeoutError)
    assert issubclass(atomics.Closed, getattr(queue, "ShutDown", Exception))
    assert not issubclass(atomics.PeerLost, atomics.Closed)


def test_heavy_modules_are_not_imported_until_they_are_needed(tmp_path):
    source = """
        import os, sys
        os.environ["ATOMICS_DIR"] = sys.argv[1]
        import atomics
        print(*{"numpy", "cloudpickle", "asyncio", "multiprocessing", "cffi"} & set(sys.modules))
        assert not os.listdir(sys.argv[1])

        atomics.Atomic(0, "int32").wait(0, 0.001, abort=atomics.AbortFlag())
        ring = atomics.Ring()
        ring.producer().put(b"")
        next(ring.consumer())
        messages = atomics.Queue()
        messages.put(atomics.Counter())
        messages.get()
        print(*{"numpy", "cloudpickle", "asyncio"} & set(sys.modules))
    """
    assert run_python(source, tmp_path).split() == []
