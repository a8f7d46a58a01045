"""An earlier release and this one, on one host. `make test-previous` provides the former."""

import os
import pickle
import subprocess
import textwrap

import pytest
from support import PATIENCE, eventually, run_quietly

import atomics
from atomics._memory import sweep

PREVIOUS = os.environ.get("PREVIOUS_PYTHON")
pytestmark = pytest.mark.skipif(not PREVIOUS, reason="PREVIOUS_PYTHON is not set")


def previous(source):
    prelude = "import atomics, pickle, sys\nassert not hasattr(atomics.Semaphore, 'permit')\n"
    return [PREVIOUS, "-I", "-c", prelude + textwrap.dedent(source)]


@pytest.fixture
def holding(processes):
    """Runs the source in the previous release, which then stays until its input is closed."""

    def start(source, afterwards=""):
        script = textwrap.dedent(source) + f"\nprint(flush=True)\nsys.stdin.read()\n{afterwards}"
        program = processes.popen(previous(script), stdin=subprocess.PIPE)
        assert program.stdout.readline() == "\n", program.stderr.read()
        return program

    return start


def test_we_see_whether_its_process_lives(holding, name):
    old = holding(f"lock = atomics.Lock(name={name!r}); lock.acquire()")
    lock = atomics.Lock.open(name)
    assert not lock.acquire(timeout=0.01)
    old.kill()
    with pytest.raises(atomics.OwnerDied):
        lock.acquire(timeout=PATIENCE)


def test_it_sees_that_ours_lives(name):
    with atomics.Lock(name=name):
        source = f"print(atomics.Lock.open({name!r}).acquire(timeout=0.01))"
        assert run_quietly(previous(source)) == "False\n"


def test_our_sweep_spares_its_memory(holding):
    source = """
        held, reference = atomics.Counter(1), pickle.dumps(atomics.Counter(2))
        queue = atomics.Queue()
        queue.put((atomics.Counter(3), bytes(5 << 20)))
    """
    old = holding(
        source, "print(pickle.loads(pickle.dumps(held)), pickle.loads(reference), queue.get()[0])"
    )
    assert sweep.sweep() == []
    assert old.communicate(timeout=PATIENCE) == ("1 2 3\n", "")


def test_its_sweep_spares_our_memory(name):
    held, reference = atomics.Counter(1), pickle.dumps(atomics.Counter(2))
    with atomics.Queue(name=name) as queue:
        queue.put_many([(atomics.Counter(3), bytes(50 << 20))] * 2)
    run_quietly([PREVIOUS, "-I", "-m", "atomics", "clean"])
    assert (pickle.loads(pickle.dumps(held)), pickle.loads(reference)) == (1, 2)
    assert [atomics.Queue.open(name).get_nowait()[0] for _ in range(2)] == [3, 3]


@pytest.mark.parametrize("kind", ["Queue", "Semaphore"])
def test_what_it_holds_is_not_migrated(kind, holding, name):
    cls = getattr(atomics, kind)
    if (
        run_quietly(previous(f"print(getattr(atomics.{kind}, '_version', 1))"))
        == f"{cls._version}\n"
    ):
        pytest.skip("the two releases have the same layout")
    old = holding(f"held = atomics.{kind}(3, name={name!r})")
    with pytest.raises(ValueError, match=r"version [12].*older release.*stop those processes"):
        cls.open(name)
    assert old.communicate(timeout=PATIENCE) == ("", "")
    assert not cls(3, name=name).created


def test_a_ring_with_an_end_in_each(holding, name):
    source = f"""
        tx = atomics.Ring(name={name!r}).producer()
        tx.put(b"old")
        tx.put_array([1.5])
    """
    old = holding(source)
    with atomics.Ring.open(name).consumer() as rx:
        assert (rx.get(), rx.get_array().tolist()) == (b"old", [1.5])
        old.kill()
        with pytest.raises(atomics.PeerLost):
            rx.get(PATIENCE)
    eventually(lambda: old.poll() is not None)
