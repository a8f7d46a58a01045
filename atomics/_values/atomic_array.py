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
from .cell_types import CELL_TYPES, cell_type
from .cell_waiting import WaitResult, notify, waiting
from .shared_array import ArrayBase, convert

Index = SupportsIndex | tuple[SupportsIndex, ...]


@public
class AtomicArray(ArrayBase, core.Cells):
    """A zero-filled array with the operations of Atomic, index first: `h.fetch_add(i, 1)`."""

    __slots__ = ("_cell", "_dtype")
    _kind = "AtomicArray"
    _trait_rules: ClassVar = {**ArrayBase._trait_rules, "dtype": CELL_TYPES.get}
    _usual_dtype = "int64"

    def __init__(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = "int64",
        *,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        self._create(name, persist, self._traits(shape, dtype))

    @classmethod
    def _traits(cls, shape: ShapeLike, dtype: DTypeLike) -> Traits:
        return super()._traits(shape, cell_type(dtype).name)

    def _configure(self, traits: Traits) -> None:
        super()._configure(traits)
        self._cell = cell_type(traits["dtype"])
        view = self._view()
        axes = tuple(zip(view.shape, view.strides, strict=True))
        self._describe(self._cell.code, traits.get("offset", 0), axes)

    @property
    def array(self) -> NDArray[Any]:
        """A read-only view."""
        view = self._view()
        view.flags.writeable = False
        return view

    @property
    def unsafe_array(self) -> NDArray[Any]:
        """A writable view. Writes through it are not atomic."""
        return self._view()

    @unsafe_array.setter
    def unsafe_array(self, value: Any) -> None:
        self._keep_view(value, "unsafe_array")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return convert(self.array, dtype, copy)

    def snapshot(self) -> NDArray[Any]:
        """A copy. Each element is read atomically, but not all at one instant."""
        view = self._view()
        copy = np.empty(view.shape, view.dtype)
        first, out = (ffi.cast("void *", array.ctypes.data) for array in (view, copy))
        lib.at_cells_snapshot(first, self._cell.code, axes_of(view), view.ndim, out)
        return copy

    def add_at(self, indices: Any, values: ArrayLike = 1) -> None:
        """As np.add.at, with each addition atomic. Everything is checked before any is made."""
        add_at(self._view(), indices, values)

    def __getitem__(self, index: Any) -> Any:
        """An element's value, loaded atomically, or an AtomicArray over part of this one."""
        part = self._part(index)
        return self.load(index) if isinstance(part, np.generic) else part

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise TypeError(
            "assigning to an element, as array[i] += 1 does, would lose updates: "
            "write array.fetch_add(i, 1) or array.store(i, value)"
        )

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
        return await run_async(self._waiting(index, expected), timeout, abort)

    def notify(self, index: Index, count: int | None = None) -> int:
        """Wake up to `count` of the element's sleepers, or all; return how many."""
        return notify(self, self._cell, self._offset(index), count)
