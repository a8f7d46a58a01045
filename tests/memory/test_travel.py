"""A shared object pickles as a reference to the same memory."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest
from kinds import KINDS, each_kind, mark_all, marked, one_of_each
from support import PATIENCE, die, python_command, run_python, run_quietly, shm_files, with_own_shm

import atomics
from atomics import Counter

made_in_worker = {}


def make_in_worker():
    made_in_worker.update(one_of_each())
    return made_in_worker


def marked_in_worker():
    return marked(made_in_worker)


def test_every_shared_class_is_covered_and_starts_unmarked():
    classes = {name for name in atomics.__all__ if hasattr(getattr(atomics, name, None), "unlink")}
    assert classes == set(KINDS)
    assert marked(one_of_each()) == set()


def test_as_a_process_argument(processes, start_method):
    objects = one_of_each()
    processes.join(processes.start(mark_all, objects, method=start_method))
    assert marked(objects) == set(KINDS)


def test_as_initializer_argument_task_argument_and_result(start_method):
    for_initializer, for_task = one_of_each(), one_of_each()
    context = multiprocessing.get_context(start_method)
    with ProcessPoolExecutor(1, context, mark_all, (for_initializer,)) as pool:
        pool.submit(mark_all, for_task).result()
        results = pool.submit(make_in_worker).result()
        mark_all(results)
        assert pool.submit(marked_in_worker).result() == set(KINDS)
    assert marked(for_initializer) == marked(for_task) == set(KINDS)


def test_a_result_that_its_worker_has_dropped(start_method):
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        assert pool.map(Counter, range(5)) == [0, 1, 2, 3, 4]
        pool.close()
        pool.join()  # Leaving the block would kill a worker that may still hold its last result.


def mark_what_comes(messages):
    mark_all(messages.get(timeout=PATIENCE))


@pytest.mark.parametrize("make_queue", [multiprocessing.get_context("fork").Queue, atomics.Queue])
def test_inside_a_message(processes, make_queue):
    messages = make_queue()
    child = processes.start(mark_what_comes, messages)
    messages.put(objects := one_of_each())
    processes.join(child)
    assert marked(objects) == set(KINDS)
    messages.close()
    messages.join_thread()


def copy_value(source, target):
    target += source.value


def test_the_sender_may_drop_its_handle_at_once(processes, start_method):
    seen = Counter()
    processes.join(processes.start(copy_value, Counter(42), seen, method=start_method))
    assert seen == 42


@each_kind
def test_a_pickle_pins_until_its_first_load(kind):
    before = shm_files()
    shared = kind.make()
    kind.mark(shared)
    reference = pickle.dumps(shared)
    shared.close()
    loaded = pickle.loads(reference)
    assert kind.is_marked(loaded) and not loaded.created
    pickle.loads(reference).close()  # a later load finds a live holder
    loaded.close()
    assert shm_files() == before
    with pytest.raises(FileNotFoundError, match="memory is gone"):
        pickle.loads(reference)


def test_each_pickle_has_its_own_pin():
    with Counter(3) as counter:
        references = [pickle.dumps(counter, protocol) for protocol in range(6)]
    assert [pickle.loads(reference).value for reference in references] == [3] * 6


def test_a_pin_ends_with_its_maker():
    source = "import atomics, pickle; print(pickle.dumps(atomics.Counter()).hex())"
    with pytest.raises(FileNotFoundError, match="memory is gone"):
        pickle.loads(bytes.fromhex(run_python(source)))


def test_a_forked_childs_exit_leaves_its_parents_pins(processes):
    reference = pickle.dumps(Counter(5))
    processes.join(processes.start(Counter))
    assert pickle.loads(reference) == 5


def test_a_pin_in_our_queue_outlives_a_killed_sender(processes):
    messages = atomics.Queue()
    processes.join(processes.start(lambda: (messages.put(Counter(9)), die())), exitcode=-9)
    run_python("import atomics; atomics.Counter()")  # sweeps
    assert messages.get_nowait() == 9


def test_a_reference_loaded_on_another_host_says_so():
    source = """
        import pickle, sys
        try:
            pickle.loads(bytes.fromhex(sys.argv[1]))
        except FileNotFoundError as error:
            print(error)
    """
    reference = pickle.dumps(Counter())
    try:
        output = run_quietly(with_own_shm("1m", python_command(source, reference.hex())))
    finally:
        pickle.loads(reference)
    assert "another host" in output


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_another_handle(duplicate):
    counter = Counter()
    with duplicate(counter) as other:
        other += 1
    assert counter == 1


class Labelled(Counter):
    def __init__(self, label):
        super().__init__()
        self.label = label


def test_a_subclass_keeps_its_type_and_attributes():
    counter = Labelled("hits")
    other = pickle.loads(pickle.dumps(counter))
    other += 2
    assert (type(other), other.label, counter.value) == (Labelled, "hits", 2)
