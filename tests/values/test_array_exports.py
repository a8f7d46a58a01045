"""Shared arrays in other libraries' hands."""

import gc
import io
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pytest
from array_kinds import KINDS, assert_same, numbered
from hypothesis import given
from hypothesis.extra import numpy as hnp
from support import run_python, shm_files

from atomics import AtomicArray, SharedArray


class InterfaceUser:
    """Keeps the exporter and its pointer, as that protocol's users do."""

    def __init__(self, exporter):
        self.exporter, self.__array_interface__ = exporter, exporter.__array_interface__


EXPORTS = {
    "asarray": np.asarray,
    "memoryview": lambda x: np.asarray(memoryview(x)),
    "frombuffer": lambda x: np.frombuffer(x, x.dtype),
    "ndarray": lambda x: np.ndarray(x.shape, x.dtype, x),
    "interface": lambda x: np.asarray(InterfaceUser(x)),
    "DLPack": np.from_dlpack,
}
every_export = pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)


@every_export
def test_an_export_is_the_memory_itself_and_survives_closing(export):
    before = shm_files()
    with SharedArray(5000, "i4") as shared:
        view = export(shared)
        shared[4999] = 7
    del shared
    gc.collect()
    assert view[4999] == 7
    del view
    assert shm_files() == before


def test_closing_frees_the_memory_once_its_views_have_gone():
    before = shm_files()
    with SharedArray(3) as shared:
        assert np.asarray(shared).sum() == memoryview(shared)[0] == np.from_dlpack(shared)[0]
    assert shm_files() == before


@every_export
def test_read_only_handles_and_atomic_arrays_export_read_only(export):
    if export is np.from_dlpack and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("DLPack has no read-only flag here")
    for shared in SharedArray(4).readonly(), AtomicArray(4), AtomicArray(4)[1:]:
        with pytest.raises(ValueError, match="read-only"):
            export(shared)[0] = 1


@every_export
def test_a_closed_handle_exports_nothing(export):
    shared = SharedArray(4)
    shared.close()
    with pytest.raises(ValueError, match="closed"):
        export(shared)


@pytest.mark.parametrize("kind", KINDS)
def test_the_bytes_of_any_dtype(kind):
    shared = SharedArray.from_array(KINDS[kind])
    file = io.BytesIO()
    file.write(shared)
    assert len(bytes(shared)) == len(file.getvalue()) == shared.nbytes
    assert_same(np.frombuffer(bytes(shared), shared.dtype).reshape(shared.shape), KINDS[kind])


@given(hnp.nested_dtypes(max_leaves=4, max_itemsize=64), hnp.array_shapes(min_dims=0, max_side=3))
def test_no_export_changes_a_dtype(dtype, shape):
    shared = SharedArray(shape, dtype)
    assert repr(np.asarray(shared).dtype) == repr(shared.array.dtype)
    with suppress(BufferError):
        assert memoryview(shared).nbytes == shared.nbytes


def test_a_memoryview_has_the_format_shape_and_strides():
    shared = SharedArray.from_array(numbered("i2", 3, 4))
    assert memoryview(shared[::-1, 1::2]).tolist() == [[10, 12], [6, 8], [2, 4]]
    assert bytes(shared[:, 0]) == bytes([1, 0, 5, 0, 9, 0])
    assert memoryview(SharedArray(2, "i4,f4")).format == memoryview(np.zeros(2, "i4,f4")).format
    with pytest.raises(BufferError, match=r"memoryview\(x.array\)"):
        memoryview(SharedArray(2, KINDS["titled"].dtype))


@pytest.mark.needs("sysfs")  # Without it, torch complains on stderr.
def test_torch_shares_the_memory():
    """It runs apart, because forking is unsafe once torch has started its threads."""
    if not find_spec("torch"):
        pytest.skip("torch is not installed")
    run_python("""
        import sys, atomics
        shared = atomics.SharedArray((3, 4), "float32")
        assert "torch" not in sys.modules
        import torch
        tensors = torch.from_dlpack(shared), torch.as_tensor(shared), torch.as_tensor(shared[:, 1])
        tensors[0][2, 1] = 5
        shared.close()
        assert tensors[1][2, 1] == tensors[2][2] == 5
    """)


def test_dlpack_refuses_a_reversed_slice_on_which_torch_would_abort():
    image = SharedArray((1, 4, 3), "u1")
    for part in image[..., ::-1], image[:, ::-2]:
        with pytest.raises(BufferError, match="reversed slice"):
            np.from_dlpack(part)
    assert np.from_dlpack(image[::-1]).shape == (1, 4, 3)


def test_pyarrow_shares_the_memory():
    pyarrow = pytest.importorskip("pyarrow")
    with SharedArray(4, "i8") as shared:
        column, buffer = pyarrow.array(shared), pyarrow.py_buffer(shared)
        shared[3] = 9
    assert column.to_pylist() == [0, 0, 0, 9] and buffer[24] == 9


def test_pillow_shares_the_memory():
    image = pytest.importorskip("PIL.Image")
    with SharedArray((4, 6), "u1") as shared:
        picture = image.fromarray(shared)
        shared[1, 2] = 200
        assert image.fromarray(shared[1:, 2:]).getpixel((0, 0)) == 200
    assert picture.getpixel((2, 1)) == 200
