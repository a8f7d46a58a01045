"""With persist=False a name goes with its last holder, however that one ends."""

import pickle
import signal

import pytest
from kinds import each_kind
from support import PATIENCE, die, run_python, shm_files

from atomics import Counter, Queue
from atomics._memory import sweep


@each_kind
def test_the_name_goes_with_the_last_handle(kind, name):
    before = shm_files()
    first = kind.make(name=name, persist=False)
    second = kind.make(name=name, persist=False)
    kind.mark(first)
    first.close()
    assert not second.created and kind.is_marked(type(second).open(name))
    second.close()
    assert shm_files() == before


@pytest.mark.parametrize("attach", [Counter.open, lambda name: Counter(name=name)])
def test_one_who_does_not_state_it_holds_it_too(attach, name):
    with Counter(3, name=name, persist=False):
        other = attach(name)
    assert Counter.open(name) == 3
    other.close()
    with pytest.raises(FileNotFoundError):
        Counter.open(name)


def test_it_goes_at_exit(name):
    before = shm_files()
    run_python(f"import atomics; kept = atomics.Counter(name={name!r}, persist=False)")
    assert shm_files() == before


def hold_and_die(name, pickled):
    counter = Counter(7, name=name, persist=False)
    if pickled:
        pickle.dumps(counter)
    die()


@pytest.mark.parametrize("pickled", [False, True])
def test_after_a_kill_the_next_user_starts_afresh(pickled, name, processes):
    processes.join(processes.start(hold_and_die, name, pickled), exitcode=-9)
    with pytest.raises(FileNotFoundError):
        Counter.open(name)
    processes.join(processes.start(hold_and_die, name, pickled), exitcode=-9)
    with Counter(name=name) as counter:
        assert counter.created and counter == 0


def test_after_a_kill_a_sweep_frees_it(name, processes):
    before = shm_files()
    processes.join(processes.start(hold_and_die, name, True), exitcode=-9)
    sweep.sweep()
    assert shm_files() == before


def test_it_outlasts_a_killed_creator_while_another_holds_it(name, processes):
    ready = Counter()
    child = processes.start(
        lambda: (Counter(7, name=name, persist=False), ready.increment(), signal.pause())
    )
    assert ready.wait_at_least(1, PATIENCE)
    with Counter.open(name):
        processes.kill(child)
        sweep.sweep()
        assert Counter.open(name) == 7


def test_a_reference_on_its_way_keeps_the_name(name):
    before, queue = shm_files(), Queue()
    queue.put(Counter(4, name=name, persist=False))
    assert Counter.open(name) == 4
    del queue
    assert shm_files() == before


def test_workers_that_start_together_after_a_kill_share_one_fresh_object(name, processes):
    for _ in range(5):
        processes.join(processes.start(hold_and_die, name, False), exitcode=-9)
        ready, creators = Counter(), Counter()

        def worker(ready=ready, creators=creators):
            ready.increment()
            ready.wait_at_least(6, PATIENCE)
            counter = Counter(1000, name=name, persist=False)
            creators.increment(counter.created)
            assert counter.increment() > 1000 and counter.wait_at_least(1006, PATIENCE)

        processes.join(*[processes.start(worker) for _ in range(6)])
        assert creators == 1


def test_an_old_handle_leaves_a_successor_of_its_name_alone(name):
    old = Counter(1, name=name, persist=False)
    old.unlink()
    Counter(2, name=name).close()
    old.close()
    assert Counter.open(name) == 2


@pytest.mark.parametrize("existing", [True, False])
def test_stating_the_opposite_is_a_mismatch(existing, name):
    with (
        Counter(name=name, persist=existing),
        pytest.raises(ValueError, match=f"persist {existing}, not {not existing}.*atomics rm"),
    ):
        Counter(name=name, persist=not existing)


def test_a_signal_handler_may_open_the_name_that_is_being_opened(name, processes):
    def open_under_a_timer():
        def handler(*_):
            Counter.open(name).increment()
            signal.setitimer(signal.ITIMER_REAL, 0.0005)

        with Counter(name=name, persist=False) as opened:
            signal.signal(signal.SIGALRM, handler)
            handler()
            while opened < 200:
                Counter.open(name)
            signal.signal(signal.SIGALRM, signal.SIG_IGN)

    processes.join(processes.start(open_under_a_timer))


def test_bad_input():
    with pytest.raises(ValueError, match="persist=True needs a name"):
        Counter(persist=True)
    with pytest.raises(TypeError, match="persist must be"):
        Counter(name="unused", persist="no")
