import operator
import pickle

import numpy as np
import pytest
from array_kinds import assert_same
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import wait_until_asleep

from atomics import AtomicArray, Barrier

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*INTEGERS, "float32", "float64"]
UPDATES = {
    "exchange": lambda old, new: new,
    "fetch_add": np.add,
    "fetch_sub": np.subtract,
    "fetch_min": np.minimum,
    "fetch_max": np.maximum,
    "fetch_and": np.bitwise_and,
    "fetch_or": np.bitwise_or,
    "fetch_xor": np.bitwise_xor,
}
SHAPES = hnp.array_shapes(max_dims=3, max_side=4)


def values_of(dtype):
    if dtype in INTEGERS:
        return hnp.from_dtype(np.dtype(dtype))
    return st.integers(-999, 999).map(np.dtype(dtype).type)  # sums are exact in any order


@given(st.data(), st.sampled_from(DTYPES), SHAPES, st.sampled_from([1, -1, 2]))
def test_operations_change_their_element_alone(data, dtype, shape, step):
    whole, whole_model = AtomicArray(shape, dtype), np.zeros(shape, dtype)
    cells, model = pickle.loads(pickle.dumps(whole[::step])), whole_model[::step]
    for operation in list(UPDATES)[: None if dtype in INTEGERS else -3]:
        index = tuple(data.draw(st.integers(-n, n - 1)) for n in model.shape)
        old, value = data.draw(values_of(dtype)), data.draw(values_of(dtype))
        cells.store(index, old)
        assert getattr(cells, operation)(index, value) == old
        model[index] = UPDATES[operation](old, value)
        assert cells.load(index) == cells[index] == model[index]
    assert_same(cells.snapshot(), model)
    assert_same(whole.snapshot(), whole_model)


def test_compare_exchange():
    cells = AtomicArray((2, 2), "int16")
    assert cells.compare_exchange((1, -1), 5, 9) == 0
    assert cells.compare_exchange((1, -1), 0, 7) == 0
    assert not cells.compare_and_set((1, 1), 0, 8)
    assert cells.compare_and_set((np.uint8(1), np.int64(1)), 7, -8)
    assert cells.array.tolist() == [[0, 0], [0, -8]]


def test_zero_dimensions_and_zero_elements():
    single, empty = AtomicArray(()), AtomicArray((0, 3))
    single.fetch_add((), 2)
    single.add_at((), 3)
    assert_same(single.snapshot(), np.array(5))
    empty.add_at([], 1)
    assert empty.snapshot().shape == (0, 3)
    with pytest.raises(IndexError):
        empty.load((0, 0))


@given(st.data(), st.sampled_from(DTYPES), SHAPES, st.sampled_from([1, -1]))
def test_add_at_is_numpys(data, dtype, shape, step):
    index_type = data.draw(st.sampled_from(["i1", "i4", ">i2", "i8"]))
    arrays = hnp.integer_array_indices(shape, dtype=np.dtype(index_type))
    indices = data.draw(
        arrays
        | arrays.map(lambda each: each[0].tolist())
        | arrays.map(lambda each: (*(abs(a + 1).astype("u8") // 2 for a in each[:1]), *each[1:]))
        | arrays.map(lambda each: (..., each[-1]))
        | hnp.basic_indices(shape, allow_newaxis=True)
        | hnp.arrays(bool, shape)
        | hnp.arrays(bool, shape[:1])
    )
    model = data.draw(hnp.arrays(dtype, shape, elements=values_of(dtype)))
    cells = AtomicArray(shape, dtype)[::step]
    cells.unsafe_array[...] = model
    picked = model[indices].shape
    values_shape = picked[data.draw(st.integers(0, len(picked))) :]
    values = data.draw(hnp.arrays(dtype, values_shape, elements=values_of(dtype)))
    cells.add_at(indices, values)
    # Broadcast in advance, as some releases of np.add.at read past values that they should repeat.
    np.add.at(model, indices, np.broadcast_to(values, picked).copy())
    assert_same(cells.snapshot(), model)


def test_add_at_reads_its_arguments_before_changing_them():
    cells = AtomicArray(4)
    cells.unsafe_array[:] = [1, 2, 3, 0]
    cells.add_at(cells.array, cells.array)
    assert cells.array.tolist() == [1, 3, 5, 3]


def test_add_at_takes_whatever_number_fetch_add_takes():
    for dtype, values in ("uint64", [2**64 - 1, -3]), ("uint8", [-1, 255]), ("f8", [10**30, 0.5]):
        batch, singly = AtomicArray(2, dtype), AtomicArray(2, dtype)
        batch.add_at([0, 1], values)
        for index, value in enumerate(values):
            singly.fetch_add(index, value)
        assert_same(batch.array, singly.array)


@pytest.mark.parametrize(
    ("dtype", "indices", "values", "error", "cause"),
    [
        ("int64", [0, 1, 4], 1, IndexError, "4"),
        ("int64", [0, -5], 1, IndexError, "-5"),
        ("int64", np.array([0, 2**64 - 1], "u8"), 1, IndexError, str(2**64 - 1)),
        ("int64", [0, 2**70], 1, IndexError, "ind"),
        ("int64", [0.0], 1, IndexError, "integer"),
        ("int64", ([0], [0]), 1, IndexError, "too many"),
        ("int64", [True, False], 1, IndexError, "boolean"),
        ("int64", [0, 1], [1, 2, 3], ValueError, "shape"),
        ("int64", [0, 1], [1, 0.5], TypeError, "loss"),
        ("int64", [0, 1], np.ones(2), TypeError, "loss"),
        ("int64", [0, 1], np.array([1, 2**63], "u8"), OverflowError, "int64"),
        ("int8", [0, 1], [1, 128], OverflowError, "128"),
        ("uint8", [0, 1], [1, -256], OverflowError, "-256"),
        ("float32", [0, 1], [1, 1e300], OverflowError, "float32"),
        ("float64", [0], 1j, TypeError, "loss"),
        ("float64", [0], "1", TypeError, "loss"),
        ("float64", [0, 1], [1, None], TypeError, "loss"),
        ("int64", [0, 1], np.ma.array([1, 2], mask=[0, 1]), TypeError, "mask"),
        ("int64", np.ma.array([1, 2], mask=[0, 1]), 1, TypeError, "mask"),
    ],
)
def test_a_bad_batch_writes_nothing(dtype, indices, values, error, cause):
    cells = AtomicArray(4, dtype)
    with pytest.raises(error, match=cause):
        cells.add_at(indices, values)
    assert not cells.array.any()


@pytest.mark.parametrize(
    ("index", "value", "error", "cause"),
    [
        ((2, 0), 1, IndexError, "2 is out of range"),
        ((0, -4), 1, IndexError, "-4 is out of range"),
        ((0, 2**64), 1, IndexError, "out of range"),
        (0, 1, IndexError, "2 indices"),
        ((0, 1.0), 1, TypeError, "integer"),
        ((0, 0), 1.5, TypeError, "integer"),
        ((0, 0), 128, OverflowError, "int8"),
    ],
)
def test_a_bad_operation_writes_nothing(index, value, error, cause):
    cells = AtomicArray((2, 3), "int8")
    with pytest.raises(error, match=cause):
        cells.fetch_add(index, value)
    assert not cells.array.any()


@pytest.mark.parametrize("dtype", [object, bool, "f2", "c8", ">i4", "M8[s]", None], ids=str)
def test_dtypes_without_atomic_instructions_are_refused(dtype):
    with pytest.raises(TypeError, match="atomic operations need"):
        AtomicArray(1, dtype)


def test_racy_spellings_raise_and_name_the_atomic_one():
    cells = AtomicArray((2, 2))
    for index in (0, 0), 0, slice(None), [0, 1]:
        with pytest.raises(TypeError, match="fetch_add"):
            cells[index] += 1
    for operand in 1, np.ones(2, int):
        with pytest.raises(TypeError, match="fetch_add"):
            operator.iadd(cells, operand)
    for view in cells.array, np.asarray(cells):
        with pytest.raises(ValueError, match="read-only"):
            view[0] += 1
    assert not cells.array.any()


def test_the_unsafe_view_writes_and_a_snapshot_stays():
    cells = AtomicArray(2)
    before = cells.snapshot()
    cells.unsafe_array += 4
    assert (before.tolist(), list(cells)) == ([0, 0], [4, 4])


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float64"])
def test_racing_batches_and_single_adds_lose_nothing(processes, dtype):
    cells, start = AtomicArray(2, dtype), Barrier(3)
    indices = np.arange(100_000) % 2

    def add():
        start.wait()
        for _ in range(20):
            cells.add_at(indices)
            for _ in range(1001):
                cells.fetch_add(1, 1)

    for _ in range(3):
        processes.start(add)
    processes.join()
    assert_same(cells.array, np.array([60 * 50_000, 60 * 51_001]).astype(dtype))


@pytest.mark.parametrize("dtype", ["int32", "uint64"])
def test_notify_wakes_the_sleepers_of_its_element_alone(processes, dtype):
    cells = AtomicArray((2, 3), dtype)

    def sleep():
        assert cells[::-1, 2].wait(0, 0) == "ok"

    wait_until_asleep(processes.start(sleep).pid)
    assert cells.notify((1, 1)) == cells.notify((0, 2)) == 0
    cells.store((1, 2), 1)
    cells.notify((-1, -1))
    processes.join()
    assert cells.wait((1, 2), 0) == "not-equal"
    assert cells.wait((1, 2), 1, timeout=0.001) == "timed-out"


def test_only_wide_integers_can_be_waited_on():
    for dtype in "int16", "float64":
        with pytest.raises(TypeError, match="32- or 64-bit integer"):
            AtomicArray(2, dtype).wait(0, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [20, 5000])
def test_floats_are_rounded_exactly_as_by_numpy(dtype, count):
    chance = np.random.default_rng(0)
    model = chance.normal(size=(6, 5)).astype(dtype) * 1e4
    model[0] = -0.0, np.inf, np.nan, 0.0, 1.0
    cells = AtomicArray.from_array(model)
    indices = chance.integers(1, 6, count), chance.integers(-5, 5, count)
    for values in chance.normal(size=count).astype(dtype), model.dtype.type(0.1):
        cells.add_at(indices, values)
        np.add.at(model, indices, values)
    assert bytes(cells) == model.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_concurrent_batches_of_floats_lose_nothing(dtype, processes):
    cells, indices = AtomicArray(4, dtype), np.arange(20_000) % 4
    started = AtomicArray(1)

    def add_batches():
        started.fetch_add(0, 1)
        while started[0] < 2:
            pass
        for _ in range(1000):
            cells.add_at(indices, 0.5)

    processes.join(processes.start(add_batches), processes.start(add_batches))
    assert cells.snapshot().tolist() == [5_000_000] * 4
