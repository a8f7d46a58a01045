"""An array of atomic numbers."""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._codec.array_format import ShapeLike
from .._memory.header import Traits
from .._naming import public
from .._os.native import core, ffi, lib
from .._wait.drivers import run, run_async
from .._wait.gates import Steps
from .abort import AbortFlag
from .add_at import add_at, axes_of
from .cell_types import CELL_TYPES, CellType, cell_type
from .cell_waiting import WaitResult, notify, waiting
from .shared_array import ArrayBase

Index = SupportsIndex | tuple[SupportsIndex, ...]


@public
class AtomicArray(ArrayBase, core.Cells):
    """A zero-filled array with the operations of Atomic, index first: `h.fetch_add(i, 1)`."""

    __slots__ = ("_cell",)
    _kind = "AtomicArray"
    _trait_rules: ClassVar = {**ArrayBase._trait_rules, "dtype": CELL_TYPES.get}
    _usual_dtype = "int64"
    _exports_writable = False

    def __init__(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = "int64",
        *,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        self._create_zeroed(shape, dtype, name, persist)

    @classmethod
    def _traits(cls, shape: ShapeLike, dtype: DTypeLike) -> Traits:
        return super()._traits(shape, cell_type(dtype).name)

    def _configure(self, traits: Traits) -> None:
        super()._configure(traits)
        self._lay_out(cell_type(traits["dtype"]), traits.get("offset", 0))

    def _lay_out(self, cell: CellType, offset: int) -> None:
        self._cell, view = cell, self._own_view
        self._describe(cell.code, offset, tuple(zip(view.shape, view.strides, strict=True)))

    @property
    def array(self) -> NDArray[Any]:
        """A read-only view."""
        return self._own_view.view()

    @property
    def unsafe_array(self) -> NDArray[Any]:
        """A view whose writes are not atomic. It is read-only if this handle is."""
        return self._writable_view()

    @unsafe_array.setter
    def unsafe_array(self, value: Any) -> None:
        self._keep_view(value, "unsafe_array")

    def snapshot(self) -> NDArray[Any]:
        """A copy. Each element is read atomically, but not all at one instant."""
        view = self._own_view
        copy = np.empty(view.shape, view.dtype)
        first, out = (ffi.cast("void *", array.ctypes.data) for array in (view, copy))
        lib.at_cells_snapshot(first, self._cell.code, axes_of(view), view.ndim, out)
        return copy

    def add_at(self, indices: Any, values: ArrayLike = 1) -> None:
        """As np.add.at, with each element updated atomically. Everything is checked first."""
        if self._is_readonly:
            raise ValueError("this AtomicArray is read-only")
        add_at(self._own_view, indices, values)

    def __getitem__(self, index: Any) -> Any:
        """An element's value, loaded atomically, or an AtomicArray over part of this one."""
        part = core.Array.__getitem__(self, index)
        if isinstance(part, AtomicArray):
            part._lay_out(self._cell, part._own_view.ctypes.data - part._memory.address)
        return self.load(index) if isinstance(part, np.generic) else part

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise TypeError(
            "assigning to an element, as array[i] += 1 does, would lose updates: "
            "write array.fetch_add(i, 1) or array.store(i, value)"
        )

    def _wrap(self, result: Any) -> Any:
        """Views stay plain and read-only, since their elements may not be whole cells."""
        return result

    def _update(self, operation: object, operand: object) -> NoReturn:
        raise TypeError(
            "an operator such as += would lose updates: "
            "write array.fetch_add(i, 1) or array.add_at(indices, values)"
        )

    def _waiting(self, index: Index, expected: SupportsIndex) -> Steps[WaitResult]:
        offset = self._offset(index)
        return waiting(self, self._cell, offset, lambda: self.load(index), expected)

    def wait(
        self,
        index: Index,
        expected: SupportsIndex,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> WaitResult:
        """Sleep while the element is `expected`. Wake a sleeper by changing it, then `notify`."""
        return run(self._waiting(index, expected), timeout, abort)

    async def wait_async(
        self,
        index: Index,
        expected: SupportsIndex,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> WaitResult:
        """The awaitable twin of `wait`."""
        return await run_async(self._waiting(index, expected), timeout, abort)

    def notify(self, index: Index, count: int | None = None) -> int:
        """Wake up to `count` of the element's sleepers, or all; return how many."""
        return notify(self, self._cell, self._offset(index), count)
