"""Where a message differs from a pickle: arrays, sections and shared objects."""

import copyreg
import multiprocessing

import numpy as np
import pytest
from support import dumps

from atomics import Corrupt, Counter
from atomics._codec.message import loads, pack, pack_viewable
from atomics._os.native import core


@pytest.mark.parametrize("count", [0, 3, 1024, 1025, 50_000])
@pytest.mark.parametrize(
    "dtype",
    ["f4", ">i2", "U3", "M8[ns]", "?", "i1,f8", np.dtype("i4", metadata={"unit": "m"})],
    ids=str,
)
def test_arrays_are_writable_copies(dtype, count):
    array = np.arange(count).astype(dtype)
    array.flags.writeable = False
    for message in [array], [array, array]:
        got = loads(dumps(message))[0]
        assert got.dtype == array.dtype and got.dtype.metadata == array.dtype.metadata
        assert got.flags.writeable and got.flags.aligned and np.array_equal(got, array)


def test_copyreg_has_the_last_word_on_arrays(monkeypatch):
    pack(np.ones(1))
    monkeypatch.setitem(copyreg.dispatch_table, np.ndarray, lambda _: (int, ("2",)))
    assert loads(pack(np.ones(1))) == 2


def test_many_small_arrays_and_bytes():
    for count in 2, 9, 70, 600:
        message = [(np.full(999, n, "i2"), bytes([n % 256]) * 3000) for n in range(count)]
        for (array, data), (got, got_data) in zip(message, loads(dumps(message)), strict=True):
            assert np.array_equal(got, array) and type(got_data) is bytes and got_data == data


def test_a_viewable_message_has_a_section_for_even_a_small_array():
    assert pack_viewable({"a": np.arange(3, dtype="u1")}).parts[-1] == b"\0\1\2"


def test_a_copy_refuses_what_only_one_receiver_can_have():
    with pytest.raises(TypeError, match="send its name"):
        dumps({"a": Counter()})
    near, far = multiprocessing.Pipe()
    with near, far, pytest.raises(TypeError, match="one receiver"):
        dumps([near])


@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_tables_keep_their_data_out_of_the_pickle(library):
    module = pytest.importorskip(library)
    table = getattr(module, "DataFrame" if library == "pandas" else "table")({"a": np.arange(1e5)})
    assert loads(dumps(table)).equals(table)
    assert core.parcel_sections(dumps(table))[1][1] < 10_000


@pytest.mark.parametrize("cut", [1, 7, 20, 70, -1])
def test_a_damaged_parcel_raises_corrupt(cut):
    with pytest.raises(Corrupt):
        loads(dumps(np.ones(9999))[:cut])
