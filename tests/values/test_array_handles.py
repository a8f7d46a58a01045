"""from_array, readonly(), and arrays in a NumPy array's memory."""

import mmap
import operator
import pickle

import numpy as np
import pytest
from array_kinds import KINDS, assert_same, numbered
from support import shm_files

from atomics import Atomic, AtomicArray, Counter, Ring, SharedArray
from atomics._values import shared_array

both_classes = pytest.mark.parametrize("cls", [SharedArray, AtomicArray])


@pytest.mark.parametrize("kind", KINDS)
def test_from_array_copies_any_array(kind, name):
    with SharedArray.from_array(KINDS[kind], name=name) as shared:
        assert shared.created and not np.shares_memory(shared.array, KINDS[kind])
        assert_same(SharedArray.open(name).array, KINDS[kind])


@both_classes
def test_from_array_attaches_to_an_existing_name_and_keeps_its_data(cls, name):
    with cls.from_array([1, 2], name=name, persist=False):
        again = cls.from_array(SharedArray.from_array([3, 4]), name=name)
        assert type(again) is cls and not again.created and again.array.tolist() == [1, 2]
        with pytest.raises(ValueError, match=r"shape \[2\], not \[3\]"):
            cls.from_array([1, 2, 3], name=name)


def test_a_field_is_still_found_by_its_title():
    titled = np.dtype([(("Speed", "v"), "i4")])
    for sent in np.ones(2, titled), np.ones(2, [("inner", titled, (1,))]):
        with Ring() as ring, ring.producer() as tx, ring.consumer() as rx:
            tx.put_array(sent)
            for array in rx.get_array(), SharedArray.from_array(sent).array:
                records = array if sent.dtype == titled else array["inner"]
                assert records["Speed"].sum() == 2


def test_nobody_sees_a_name_before_its_copy_is_complete(name, monkeypatch):
    view_in, seen = shared_array._view_in, []

    def look_first(*args):
        seen.append(f"atomics.name.{name}" in shm_files())
        return view_in(*args)

    monkeypatch.setattr(shared_array, "_view_in", look_first)
    SharedArray.from_array([1], name=name)
    assert seen == [False, True]


@pytest.mark.parametrize(
    ("cls", "data", "cause"),
    [
        (SharedArray, {"a": 1}, "Python objects"),
        (SharedArray, np.ma.array([1]), "mask"),
        (AtomicArray, [True], "atomic operations need"),
    ],
)
def test_from_array_refuses(cls, data, cause):
    with pytest.raises(TypeError, match=cause):
        cls.from_array(data)


@both_classes
@pytest.mark.parametrize(
    "data",
    [np.arange(3), np.ones((2, 2)), [0.5, 1.5], [[1, 2]], list(range(1, 100)), [3, -1], "abc"],
    ids=lambda data: repr(data)[:12],
)
def test_data_in_place_of_a_shape_names_from_array(cls, data):
    with pytest.raises((TypeError, ValueError), match=rf"{cls.__name__}\.from_array"):
        cls(data)


@pytest.mark.parametrize("data", [b"ab", bytearray(b"ab")])
def test_bytes_are_not_taken_for_a_shape(data):
    with pytest.raises(TypeError, match="from_array"):
        SharedArray(data)


def with_relatives(handle):
    """The handle, and what else must be as read-only as it is."""
    handles = [handle, handle[:], handle[::-1][:], handle.readonly()]
    return handles + [pickle.loads(pickle.dumps(each)) for each in handles]


def test_a_read_only_shared_array_sees_writes_and_makes_none():
    shared = SharedArray(4, "i8")
    handles = with_relatives(shared.readonly())
    shared[...] = 5
    for handle in handles:
        for write in (
            lambda x: x.__setitem__(0, 1),
            lambda x: operator.iadd(x, 1),
            lambda x: x.array.fill(1),
            lambda x: np.add(x, 1, out=np.asarray(x)),
            lambda x: x.array.setflags(write=True),
            lambda x: SharedArray.from_buffer(x[:1]),
        ):
            with pytest.raises(ValueError, match=r"read-only|WRITEABLE"):
                write(handle)
        assert list(handle) == [5] * 4 and "read-only" in repr(handle) and not handle.created


def test_a_read_only_atomic_array_only_loads():
    cells = AtomicArray(4)
    handles = with_relatives(cells.readonly())
    cells.add_at(range(4), 5)
    for handle in handles:
        for write in (
            *(operator.methodcaller(name, 0, 1) for name in dir(cells) if "fetch_" in name),
            *(operator.methodcaller(name, 0, 1) for name in ("store", "exchange", "add_at")),
            *(operator.methodcaller(name, 0, 5, 1) for name in dir(cells) if "compare_" in name),
            lambda x: x.unsafe_array.fill(1),
        ):
            with pytest.raises(ValueError, match="read-only"):
                write(handle)
        assert handle.load(0) == handle[1] == 5 and handle.snapshot().tolist() == [5] * 4


def refuse_to_write(handle):
    assert handle[0] == 7
    with pytest.raises(ValueError, match="read-only"):
        handle[0] = 1


def test_a_read_only_slice_reaches_another_process_so(processes, start_method):
    with SharedArray.from_array([0, 7]) as shared:
        part = shared.readonly()[1:]
    processes.join(processes.start(refuse_to_write, part, method=start_method))


@both_classes
def test_arrays_are_sequences(cls):
    shared = cls.from_array([[1, 2], [3, 4]])
    assert [list(row) for row in reversed(shared)] == [[3, 4], [1, 2]]
    assert np.concatenate(shared).tolist() == [1, 2, 3, 4]


def test_a_ring_does_not_ask_for_a_buffer_whose_errors_numpy_discards(monkeypatch):
    asked = []
    monkeypatch.setattr(SharedArray, "_dtype_survives_export", lambda self: asked.append(self))
    frames = SharedArray((2, 3), "i4,f4")
    with Ring() as ring, ring.producer() as tx, ring.consumer() as rx:
        tx.put_array(frames[0])
        rx.get_array(out=frames[1])
    assert not asked


def test_a_closed_slice_still_has_its_shape_and_dtype():
    with SharedArray((4, 2), "i2,f4")["f1"][1:] as part:
        assert not part.created
    assert (part.shape, part.dtype, part.nbytes) == ((3, 2), "f4", 24)


def test_changing_a_view_does_not_change_its_handle():
    shared = SharedArray(4, [("x", "i4"), ("y", "i4")])
    for view in shared.array, np.asarray(shared), shared[1:].array, shared:
        view.dtype.names = ("y", "x")
    shared.array.resize((2, 2))
    assert (shared.dtype.names, shared.array.dtype.names) == (("x", "y"),) * 2
    assert shared.shape == shared.array.shape == (4,)


def test_a_name_whose_dtype_was_stored_without_its_extras_is_attached(name):
    """Release 0.1 stored every dtype so."""
    with SharedArray(2, "i4,f4", name=name):
        assert not SharedArray(2, (np.record, "i4,f4"), name=name).created


@pytest.mark.parametrize("kind", ["datetime", "timedelta", "structured", "Fortran", "metadata"])
def test_from_buffer_takes_any_contiguous_array_as_it_is(kind):
    array = KINDS[kind].copy("K")
    shared = SharedArray.from_buffer(array)
    assert_same(shared.array, array)
    assert shared.array.strides == array.strides and np.shares_memory(shared.array, array)


@pytest.mark.parametrize("dtype", ["M8[s]", "i8"])
def test_every_class_fits_in_fortran_and_datetime_arrays(dtype):
    with mmap.mmap(-1, 4096) as mapping:
        array = np.ndarray((8, 64), dtype, mapping, order="F")
        Counter.from_buffer(array).increment(3)
        Atomic.from_buffer(array, 32, "i8").store(4)
        assert array[:5, 0].astype("i8").tolist() == [3, 0, 0, 0, 4]
        with Ring.from_buffer(array, 128):
            del array
            with pytest.raises(BufferError):
                mapping.close()


def test_an_atomic_array_on_a_fortran_array_has_its_indices():
    array = np.asfortranarray(numbered("i8", 2, 3))
    cells = AtomicArray.from_buffer(array)
    cells.fetch_add((0, 2), 10)
    cells[1].add_at([0, 0, 0, 0, 0, 1], 10)
    assert array.tolist() == cells.snapshot().tolist() == [[1, 2, 13], [54, 15, 6]]
