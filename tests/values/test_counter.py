import threading

import numpy as np
import pytest
from support import PATIENCE, python_command, wait_until_asleep

from atomics import Counter, SharedArray

MOST = 2**63 - 1


def test_every_spelling():
    counter = same = Counter(np.int8(10))
    counter += 5
    counter -= np.uint64(2)
    assert counter is same and counter.value == 13
    steps = [counter.increment(), counter.increment(n=6), counter.decrement(), counter.decrement(9)]
    assert steps == [14, 20, 19, 10]
    assert [next(counter), next(counter), counter.reset(), int(counter)] == [10, 11, 12, 0]


def test_it_wraps():
    counter = Counter(MOST)
    assert [next(counter), counter.value, counter.decrement()] == [MOST, -MOST - 1, MOST]


def test_try_increment_stays_at_or_under_the_limit():
    counter = Counter(3)
    assert [counter.try_increment(n, limit=5) for n in (3, 2, 1, 0)] == [False, True, False, True]
    assert not counter.try_increment(MOST, limit=MOST)  # wrapping would put it under the limit
    assert counter == 5


def test_the_limit_is_required_and_keyword_only():
    counter = Counter()
    with pytest.raises(TypeError, match="limit"):
        counter.try_increment(1)
    with pytest.raises(TypeError, match="positional"):
        counter.try_increment(1, 5)


@pytest.mark.parametrize(
    ("operand", "error"),
    [(1.0, TypeError), ("1", TypeError), (None, TypeError), (MOST + 1, OverflowError)],
)
def test_a_bad_operand_changes_nothing(operand, error):
    counter = Counter(3)
    for call in [
        Counter,
        counter.__iadd__,
        counter.__isub__,
        counter.increment,
        counter.decrement,
        counter.wait_at_least,
        lambda n: counter.try_increment(n, limit=9),
        lambda limit: counter.try_increment(limit=limit),
    ]:
        with pytest.raises(error, match=r"integer|does not fit in int64"):
            call(operand)
    assert counter == 3


def test_the_racy_spelling_names_the_atomic_one():
    counter = Counter()
    with pytest.raises(AttributeError, match=r"counter \+= 1"):
        counter.value += 1
    assert counter == 0


def test_processes_and_threads_lose_nothing(processes):
    counter, ready = Counter(), Counter()

    def count(counter):
        ready.increment()
        ready.wait_at_least(8, PATIENCE)
        for _ in range(100_000):
            counter += 3
            counter -= 1
            counter.try_increment(limit=MOST)

    def work():
        thread = threading.Thread(target=count, args=(counter,))
        thread.start()
        count(counter)
        thread.join()

    processes.join(*[processes.start(work) for _ in range(4)])
    assert counter == 8 * 300_000


def test_tickets_are_unique(processes):
    tickets, ready, drawn = Counter(), Counter(), SharedArray((4, 100_000), "int64")

    def draw(row):
        ready.increment()
        ready.wait_at_least(4, PATIENCE)
        drawn[row] = [next(tickets) for _ in range(100_000)]

    processes.join(*[processes.start(draw, row) for row in range(4)])
    assert np.array_equal(np.sort(drawn.array, axis=None), np.arange(400_000))


def test_exactly_five_pass_a_limit_of_five(name, processes):
    source = """
        import atomics, sys
        slots, ready = (atomics.Counter(name=sys.argv[1] + part) for part in ("-slots", "-ready"))
        ready += 1
        ready.wait_at_least(8)
        print(sum(slots.try_increment(limit=5) for _ in range(1000)))
    """
    programs = [processes.popen(python_command(source, name)) for _ in range(8)]
    assert sum(int(program.communicate(timeout=PATIENCE)[0]) for program in programs) == 5
    assert Counter.open(name + "-slots") == 5


def test_wait_at_least_at_the_extremes():
    assert Counter(-MOST - 1).wait_at_least(-MOST - 1) and Counter(MOST).wait_at_least(MOST)
    assert Counter(MOST - 1).wait_at_least(MOST, 0.001) is False


@pytest.mark.usefixtures("no_rechecks")
@pytest.mark.parametrize(
    "change",
    [
        lambda counter: counter.__iadd__(1),
        lambda counter: counter.__isub__(-1),
        lambda counter: counter.try_increment(limit=0),
        Counter.increment,
        Counter.reset,
        next,
    ],
)
def test_every_change_wakes_a_waiter(change, processes):
    counter = Counter(-1)
    waiter = processes.start(counter.wait_at_least, 0)
    wait_until_asleep(waiter.pid)
    change(counter)
    processes.join(waiter)


@pytest.mark.usefixtures("no_rechecks")
def test_each_waiter_wakes_at_its_own_target(processes):
    counter = Counter()
    waiters = {target: processes.start(counter.wait_at_least, target) for target in (30, 10, 20)}
    for target in 10, 20, 30:
        for waiter in waiters.values():
            wait_until_asleep(waiter.pid)
        counter += 10
        processes.join(waiters.pop(target))


@pytest.mark.usefixtures("no_rechecks")
def test_no_wake_up_is_lost_in_a_relay(processes):
    counter = Counter()

    def run_legs(first):
        for leg in range(first, 6000, 3):
            counter.wait_at_least(leg)
            assert next(counter) == leg

    processes.join(*[processes.start(run_legs, first) for first in range(3)])
    assert counter == 6000
