"""How other libraries take an array's memory without a copy. The buffer protocol is native."""

from __future__ import annotations

import sys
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


class Exports(core.Array):
    """NumPy tries the buffer, then `__array_interface__`, then `__array__`. The first two are
    refused for a dtype that they would change, such as one with metadata."""

    __slots__ = ()

    def _dtype_survives_export(self) -> bool:
        view: Any = self._own_view
        try:
            return identity(np.asarray(memoryview(view)).dtype) == identity(view.dtype)
        except (ValueError, TypeError, RuntimeError) as error:
            if isinstance(error.__cause__, ValueError | NotImplementedError | None):
                return False
            raise error.__cause__ from None  # NumPy has wrapped a signal handler's exception.

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if not (is_immutable(self._own_view.dtype) or self._has_exact_format()):
            raise AttributeError("__array_interface__ cannot describe this dtype in full")
        return self._lend().__array_interface__  # Its user keeps only this handle.

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        view = view_of(self._own_view)
        return np.asarray(view, dtype) if copy is None else np.array(view, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        view = self._own_view
        axes = zip(view.shape, view.strides, strict=True)
        is_reversed = any(length > 1 and stride < 0 for length, stride in axes)
        if is_reversed and view.size and not options.get("copy"):
            # Torch aborts the whole process when DLPack gives it a negative stride.
            raise BufferError("DLPack cannot share a reversed slice: pass x.array.copy()")
        return view.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __arrow_array__(self, type: Any = None) -> Any:
        return sys.modules["pyarrow"].array(self.__array__(), type)
