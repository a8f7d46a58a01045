"""NumPy arrays in shared memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._codec.array_format import ShapeLike, checked_layout, parse_dtype, spell_dtype
from .._memory.buffers import dtype_in
from .._memory.header import Traits
from .._memory.shared import ClosesOnExit
from .._naming import public


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, operand: self._update(operation, operand)


def _on_view(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *operands: operation(self._view(), *operands)


class ArrayBase(ClosesOnExit):
    """An array's traits are its dtype and shape; a slice adds its `offset` and `strides`."""

    __slots__ = ()
    _usual_dtype: ClassVar[str]
    _dtype: np.dtype[Any]
    _trait_rules: ClassVar[dict[str, Callable[[Any], object]]] = {
        "dtype": lambda spelling: spelling is not None and parse_dtype(spelling) is not None,
        "shape": lambda shape: list(checked_layout(shape, "uint8")[0]) == shape,
    }

    @classmethod
    def _traits(cls, shape: ShapeLike, dtype: DTypeLike) -> Traits:
        shape, dtype = checked_layout(shape, dtype)
        return {"dtype": spell_dtype(dtype), "shape": list(shape)}

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(math.prod(traits["shape"]) * parse_dtype(traits["dtype"]).itemsize)

    @classmethod
    def from_buffer(
        cls,
        buffer: Any,
        offset: int = 0,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Use your own buffer as it is. A NumPy array lends its dtype and shape by default;
        otherwise this takes the class's usual dtype, and all the rest of the buffer."""
        element = np.dtype(dtype_in(buffer, cls._usual_dtype) if dtype is None else dtype)
        if shape is None and isinstance(buffer, np.ndarray) and not offset:
            shape = buffer.shape if element == buffer.dtype else None
        if shape is None:
            shape = max(memoryview(buffer).nbytes - offset, 0) // max(element.itemsize, 1)
        return cls._in_buffer(buffer, offset, cls._traits(shape, element), element.alignment)

    @classmethod
    def buffer_size(cls, shape: ShapeLike, dtype: DTypeLike | None = None) -> int:
        return cls._size(cls._traits(shape, cls._usual_dtype if dtype is None else dtype))

    def _configure(self, traits: Traits) -> None:
        self._dtype = parse_dtype(traits["dtype"])

    def _view(self) -> NDArray[Any]:
        traits = self._origin.traits
        offset, strides = traits.get("offset", 0), traits.get("strides")
        return np.ndarray(traits["shape"], self._dtype, self._memory, offset, strides)  # type: ignore[arg-type]

    def _keep_view(self, value: Any, attribute: str) -> None:
        """`shared.array += 1` does its work in place, and then assigns the same view back."""
        if getattr(value, "__array_interface__", None) != self._view().__array_interface__:
            raise AttributeError(f"the view cannot be replaced: write s.{attribute}[...] = x")

    def _update(self, operation: Callable[[Any, Any], Any], operand: Any) -> Self:
        operation(self._view(), operand)
        return self

    # Without these, `shared += array` would quietly rebind the name to a private result.
    __iadd__ = _in_place(operator.iadd)
    __isub__ = _in_place(operator.isub)
    __imul__ = _in_place(operator.imul)
    __imatmul__ = _in_place(operator.imatmul)
    __itruediv__ = _in_place(operator.itruediv)
    __ifloordiv__ = _in_place(operator.ifloordiv)
    __imod__ = _in_place(operator.imod)
    __ipow__ = _in_place(operator.ipow)
    __ilshift__ = _in_place(operator.ilshift)
    __irshift__ = _in_place(operator.irshift)
    __iand__ = _in_place(operator.iand)
    __ior__ = _in_place(operator.ior)
    __ixor__ = _in_place(operator.ixor)

    # Without these, the mask in `shared[shared != 0] = 1` would be a plain True.
    __eq__ = _on_view(operator.eq)
    __ne__ = _on_view(operator.ne)
    __lt__ = _on_view(operator.lt)
    __le__ = _on_view(operator.le)
    __gt__ = _on_view(operator.gt)
    __ge__ = _on_view(operator.ge)
    __contains__ = _on_view(operator.contains)
    __bool__ = _on_view(bool)

    def _part(self, index: Any) -> Any:
        """A handle on the same memory where NumPy would give a view; else what NumPy gives."""
        view = self._view()
        part = view[index]
        if not isinstance(part, np.ndarray) or part.base is not view:
            return part
        offset = part.__array_interface__["data"][0] - self._memory.address
        traits = self._traits(part.shape, part.dtype)
        if part.size:
            traits |= {"offset": offset, "strides": list(part.strides)}
        origin = self._origin._replace(traits=traits, created=False)
        return type(self).__new__(type(self))._bind_to(self._memory, origin)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._origin.traits["shape"])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def __len__(self) -> int:
        return len(self._view())

    def _summary(self) -> str:
        return f"{self.shape} {self._dtype}"


@public
class SharedArray(ArrayBase):
    """A zero-filled array of any dtype without objects. It and its slices pickle by reference.

    Access is plain, not atomic. Views stay valid after the handle is closed.
    """

    __slots__ = ("_dtype",)
    _kind = "SharedArray"
    _usual_dtype = "float64"

    def __init__(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = "float64",
        *,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        self._create(name, persist, self._traits(shape, dtype))

    @property
    def array(self) -> NDArray[Any]:
        """A writable view."""
        return self._view()

    @array.setter
    def array(self, value: Any) -> None:
        self._keep_view(value, "array")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return convert(self._view(), dtype, copy)

    def __getitem__(self, index: Any) -> Any:
        return self._part(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._view()[index] = value


def convert(view: NDArray[Any], dtype: DTypeLike | None, copy: bool | None) -> NDArray[Any]:
    """What __array__ returns."""
    return np.asarray(view, dtype) if copy is None else np.array(view, dtype, copy=copy)
