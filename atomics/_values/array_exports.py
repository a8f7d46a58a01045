"""How other libraries take an array's memory without a copy. The buffer protocol is native."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._os.native import core
from .dtypes import identity, is_immutable, unshared

_DLPACK_CPU = (1, 0)


def has_plain_format(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufcSU" and is_immutable(dtype) and dtype.itemsize > 0


def view_of(array: NDArray[Any]) -> NDArray[Any]:
    """A view that can be reshaped, or have its fields renamed, without effect on the array."""
    return array.view() if array.dtype.names is None else array.view(unshared(array.dtype))


def _dtype_through(export: Any, view: NDArray[Any]) -> Hashable:
    """The dtype that NumPy would make of an export of the view, if any."""
    try:
        return identity(np.asarray(export(view)).dtype)
    except (ValueError, TypeError, RuntimeError) as error:
        if error.__cause__ is None or isinstance(error.__cause__, ValueError | NotImplementedError):
            return None
        raise error.__cause__ from None  # NumPy has wrapped a signal handler's exception.


class _Interface:
    def __init__(self, view: NDArray[Any]) -> None:
        self.__array_interface__ = view.__array_interface__


class Exports(core.Array):
    """NumPy tries the buffer, then `__array_interface__`, then `__array__`. The first two are
    refused for a dtype that they would change, such as one with metadata."""

    __slots__ = ()

    def _require_format(self) -> None:
        view = self._own_view
        if _dtype_through(memoryview, view) != identity(view.dtype):
            raise BufferError(
                f"a buffer's format cannot describe dtype {view.dtype} in full: "
                "use memoryview(x.array), or np.frombuffer(x, 'uint8') for the bytes"
            )

    @property
    def __array_interface__(self) -> dict[str, Any]:
        view = self._own_view
        plain = has_plain_format(view.dtype)
        if not plain and _dtype_through(_Interface, view) != identity(view.dtype):
            raise AttributeError(f"__array_interface__ cannot describe dtype {view.dtype} in full")
        return self._lend().__array_interface__  # Its user keeps only this handle.

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        view = view_of(self._own_view)
        return np.asarray(view, dtype) if copy is None else np.array(view, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._own_view.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __arrow_array__(self, type: Any = None) -> Any:
        return sys.modules["pyarrow"].array(self.__array__(), type)

    def tobytes(self) -> bytes:
        """A copy of the elements' bytes, in C order."""
        return self._own_view.tobytes()

    __bytes__ = tobytes
