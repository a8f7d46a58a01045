import gc
import mmap
import operator
import pickle

import numpy as np
import pytest
from array_kinds import KINDS, PADDED, assert_same, numbered
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import run_python

from atomics import Atomic, AtomicArray, SharedArray

both_classes = pytest.mark.parametrize("cls", [SharedArray, AtomicArray])


def shared_copy(array):
    shared = SharedArray(array.shape, array.dtype)
    shared[...] = array
    return shared


@pytest.mark.parametrize("kind", KINDS)
def test_any_dtype_and_shape_starts_zeroed_and_travels(kind):
    array = KINDS[kind]
    with SharedArray(array.shape, array.dtype) as shared:
        assert_same(shared.array, np.zeros(array.shape, array.dtype))
        assert (shared.ndim, shared.size, shared.nbytes) == (array.ndim, array.size, array.nbytes)
        twin = pickle.loads(pickle.dumps(shared))
        shared[...] = array
        assert_same(np.asarray(twin), array)
        assert twin.array.ctypes.data % 64 == 0


@given(st.data(), hnp.array_shapes(min_dims=0, min_side=0))
def test_slices_of_slices_are_numpys_and_travel(data, shape):
    model = numbered("i4", *shape)
    whole = part = shared_copy(model)
    view = model
    for _ in range(2):
        index = data.draw(hnp.basic_indices(view.shape, allow_newaxis=True))
        if not isinstance(view[index], np.ndarray):
            assert part[index] == view[index]
            break
        view, part = view[index], pickle.loads(pickle.dumps(part[index]))
        assert_same(part.array, view)
    view[...] = part[...] = -1
    assert_same(whole.array, model)


def fill(part, value):
    part[...] = value


def test_processes_fill_their_slices_after_the_whole_is_closed(processes):
    with SharedArray((4, 6), "i2") as shared:
        view, left, right = shared.array, shared[:, :3], shared[::-1, 3:]
    processes.start(fill, left, 1)
    processes.start(fill, right, numbered("i2", 4, 1), method="forkserver")
    processes.join()
    assert view.tolist() == [[1, 1, 1, n, n, n] for n in (4, 3, 2, 1)]


def test_a_field_is_a_slice_too():
    shared = SharedArray(3, PADDED)
    pickle.loads(pickle.dumps(shared["value"]))[1:] = 2.5
    assert shared.array.tolist() == [(0, 0.0), (0, 2.5), (0, 2.5)]


@both_classes
@pytest.mark.parametrize("index", [[0, 2], [], np.ones(3, bool), np.zeros(3, bool)], ids=repr)
def test_advanced_indexing_gives_a_plain_copy_even_if_it_selects_nothing(cls, index):
    shared = cls((3, 2), "i8")
    assert_same(shared[index], np.zeros((3, 2), "i8")[index])
    assert not np.shares_memory(shared[index], shared.array)


@pytest.mark.parametrize("operand", [2, np.int64(2), np.full(3, 2)], ids=repr)
@pytest.mark.parametrize("update", [operator.iadd, operator.imul, operator.ixor, operator.ipow])
def test_in_place_operators_change_the_shared_memory(update, operand):
    model = numbered("i8", 3)
    shared = shared_copy(model)
    assert update(shared, operand) is shared
    assert_same(shared.array, update(model, operand))


def test_updates_through_a_slice_or_the_view():
    shared = SharedArray(4, "i8")
    shared[1:3] += 5
    shared.array += 1
    shared[0] -= 3
    assert shared.array.tolist() == [-2, 6, 6, 1]
    with pytest.raises(AttributeError, match=r"array\[\.\.\.\] ="):
        shared.array = np.ones(4, "i8")


def test_numpy_copies_only_when_asked():
    shared = SharedArray(3)
    assert np.shares_memory(np.asarray(shared), shared.array)
    assert not np.shares_memory(np.array(shared), shared.array)
    assert np.asarray(shared, "i1").dtype == "i1"


@both_classes
def test_a_name_fixes_dtype_and_shape(cls, name):
    cls((2, 3), "i4", name=name)
    found = cls.open(name)
    assert (found.shape, found.dtype) == ((2, 3), "i4")
    with pytest.raises(ValueError, match=r"\[2, 3\].*\[3, 2\]"):
        cls((3, 2), "i4", name=name)
    with pytest.raises(ValueError, match=r"int32.*uint32"):
        cls((2, 3), "u4", name=name)


@both_classes
def test_from_buffer_uses_the_buffer_as_it_is_and_pins_it(cls):
    with mmap.mmap(-1, 8 + cls.buffer_size((2, 3), "i4")) as buffer:
        buffer[8:] = numbered("i4", 6).tobytes()
        assert cls.from_buffer(buffer, 8, dtype="i4").shape == (6,)
        with cls.from_buffer(buffer, 8, (2, 3), "i4") as shared:
            row = shared[1].array
            with pytest.raises(TypeError, match="cannot be pickled"):
                pickle.dumps(shared[1])
        with pytest.raises(BufferError):
            buffer.close()
        assert row.tolist() == [4, 5, 6]
        del row


@both_classes
@pytest.mark.parametrize(
    ("buffer", "offset", "cause"),
    [
        (np.zeros(8), 4, "misaligned"),
        (np.zeros(8), 40, "too short"),
        (np.zeros(8), -8, "negative"),
        (np.zeros(8)[::2], 0, "contiguous"),
        (bytes(64), 0, "read-only"),
    ],
)
def test_bad_buffers(cls, buffer, offset, cause):
    with pytest.raises(ValueError, match=cause):
        cls.from_buffer(buffer, offset, 4, "i8")


@pytest.mark.parametrize("dtype", [object, [("a", "i4"), ("b", "O")], ("O", (2,))], ids=str)
def test_object_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="Python objects"):
        SharedArray(2, dtype)


@both_classes
@pytest.mark.parametrize(
    ("shape", "error", "cause"),
    [
        ((2**40, 2**40), ValueError, "overflows"),
        (2**61, ValueError, "overflows"),
        ((0, 2**70), ValueError, "overflows"),
        ((2, -1), ValueError, "at least 0"),
        ((1,) * 100, ValueError, "dimension"),
        (2.0, TypeError, "integer"),
        (2**55, OSError, "bytes of shared memory are wanted"),
    ],
)
def test_bad_shapes(cls, shape, error, cause):
    with pytest.raises(error, match=cause):
        cls(shape, "i8")


@both_classes
def test_a_closed_handle_raises_and_its_slices_go_on(cls):
    with cls(4, "i8") as shared:
        part = shared[1:]
    for use in np.asarray, pickle.dumps, operator.itemgetter(0), operator.attrgetter("array"):
        with pytest.raises(ValueError, match="closed"):
            use(shared)
    assert part[0] == 0


def test_views_of_every_sort_outlive_their_handle():
    with SharedArray(1000, PADDED) as shared:
        plain, record, exported = np.asarray(shared), shared[7], memoryview(shared["flag"].array)
    del shared
    gc.collect()
    plain[7] = (1, 2.0)
    del plain
    assert record["value"] == 2.0
    del record
    assert exported[7] == 1


def test_views_work_while_the_interpreter_exits():
    output = run_python("""
        import atexit, os, threading
        import atomics

        def scribble(view):
            while True:
                view += 1

        class Late:
            def __del__(self, write=os.write):
                self.view[-1] = 66
                write(1, self.view[-1:].tobytes())

        def last_words():
            late.view[0] = 65
            os.write(1, late.view[:1].tobytes())

        atexit.register(last_words)
        late = Late()
        late.view = atomics.SharedArray(1 << 20, "u1").array
        busy = atomics.SharedArray(1 << 20).array
        threading.Thread(target=scribble, args=(busy,), daemon=True).start()
    """)
    assert output in ("A", "AB")  # a daemon thread may keep the globals from being finalised


def test_comparisons_are_elementwise_so_masks_work():
    shared = SharedArray(4, "int64")
    shared[:] = [0, 1, 0, 2]
    shared[shared != 0] = 9
    shared[shared == 0] = 7
    assert shared.array.tolist() == [7, 9, 7, 9]
    assert (shared > 7).tolist() == [False, True, False, True]
    assert 9 in shared and 1 not in shared and not SharedArray(1)


def test_from_buffer_takes_the_dtype_and_shape_of_an_array():
    floats = np.full((2, 3), 1.5, "float32")
    assert SharedArray.from_buffer(floats).array.tolist() == floats.tolist()
    assert AtomicArray.from_buffer(floats).fetch_add((1, 2), 1) == 1.5
    assert Atomic.from_buffer(floats, 20).load() == 2.5
    raw = AtomicArray.from_buffer(np.zeros(16, "uint8"))
    assert (raw.shape, raw.dtype) == ((2,), "int64")
