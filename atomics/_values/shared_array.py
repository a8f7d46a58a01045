"""NumPy arrays in shared memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._codec.array_format import ShapeLike, checked_layout, plain_array
from .._memory.buffers import as_bytes, dtype_in
from .._memory.header import Header, Traits
from .._memory.shared import ClosesOnExit, Origin
from .._naming import public
from .._os.native import core
from .array_exports import has_plain_format, view_of
from .array_math import Computes, refusing
from .dtypes import parse_dtype, spell_as_version_1, spell_dtype, unshared


def _view_in(memory: core.Memory, traits: Traits, writable: bool) -> NDArray[Any]:
    if not writable:  # On read-only memory, NumPy refuses to make the array writable again.
        memory = core.Memory(memoryview(memory).toreadonly(), 0, memory.size)
    dtype, offset = parse_dtype(traits["dtype"]), traits.get("offset", 0)
    return np.ndarray(traits["shape"], dtype, memory, offset, traits.get("strides"))  # type: ignore[arg-type]


class ArrayBase(ClosesOnExit, Computes):
    """An array's traits are its dtype and shape. A handle may add `offset`, `strides` and
    `readonly`, which travel with it and are never stored."""

    __slots__ = ()
    _usual_dtype: ClassVar[str]
    _exports_writable: ClassVar[bool]
    _trait_rules: ClassVar[dict[str, Callable[[Any], object]]] = {
        "dtype": lambda spelling: spelling is not None and parse_dtype(spelling) is not None,
        "shape": lambda shape: list(checked_layout(shape, "uint8")[0]) == shape,
    }

    @classmethod
    def _traits(cls, shape: ShapeLike, dtype: DTypeLike) -> Traits:
        shape, dtype = checked_layout(shape, dtype)
        return {"dtype": spell_dtype(dtype), "shape": list(shape)}

    def _create_zeroed(
        self, shape: ShapeLike, dtype: DTypeLike, name: str | None, persist: bool | None
    ) -> None:
        kind = type(self).__name__
        remedy = f"{kind} takes a shape; to share a copy of data, call {kind}.from_array(data)"
        if getattr(shape, "ndim", 0) or isinstance(shape, bytes | bytearray):
            raise TypeError(f"{remedy}. If this array is a shape, pass it as a tuple")
        try:
            checked_layout(shape, "uint8")
        except (TypeError, ValueError) as error:
            raise type(error)(f"{error}. {remedy}") from None
        self._create(name, persist, self._traits(shape, dtype))

    @classmethod
    def from_array(
        cls, array: ArrayLike, *, name: str | None = None, persist: bool | None = None
    ) -> Self:
        """A shared copy, in C order. Nobody can open its name before the copy is complete.

        If the name exists, with this dtype and shape, that array is attached and keeps its data.
        """
        source = plain_array(array)
        traits = cls._traits(source.shape, source.dtype)

        def fill(memory: core.Memory) -> None:
            _view_in(memory, traits, True)[...] = source

        self = cls.__new__(cls)
        self._create(name, persist, traits, initial=fill)
        return self

    @classmethod
    def _require_match(cls, name: str, stated: Traits, header: Header) -> None:
        if "dtype" in stated:  # Release 0.1 stored less of some dtypes.
            older = spell_as_version_1(parse_dtype(stated["dtype"]))
            if older == header.traits.get("dtype"):
                stated = {**stated, "dtype": older}
        super()._require_match(name, stated, header)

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
        if isinstance(buffer, core.Array):
            buffer = np.asarray(buffer)
        element = np.dtype(dtype_in(buffer, cls._usual_dtype) if dtype is None else dtype)
        is_lent = shape is None and isinstance(buffer, np.ndarray) and not offset
        if is_lent and element == buffer.dtype:
            traits = cls._traits(buffer.shape, element)
            if buffer.flags.fnc:
                traits["strides"] = list(buffer.strides)
        else:
            if shape is None:
                rest = memoryview(as_bytes(buffer)).nbytes - operator.index(offset)
                shape = max(rest, 0) // max(element.itemsize, 1)
            traits = cls._traits(shape, element)
        return cls._in_buffer(buffer, offset, traits, element.alignment)

    @classmethod
    def buffer_size(cls, shape: ShapeLike, dtype: DTypeLike | None = None) -> int:
        """The bytes that `from_buffer` needs for this shape and dtype."""
        return cls._size(cls._traits(shape, cls._usual_dtype if dtype is None else dtype))

    def _configure(self, traits: Traits) -> None:
        readonly = traits.get("readonly", False)
        view = _view_in(self._memory, traits, self._exports_writable and not readonly)
        self._use_view(view, readonly, has_plain_format(view.dtype))

    def _own_origin(self) -> Origin:
        """Indexing is quick because it leaves this until it is needed."""
        if self._is_part:
            view = self._own_view
            traits = {"dtype": spell_dtype(view.dtype), "shape": list(view.shape)}
            if view.size:
                offset = view.ctypes.data - self._memory.address
                traits |= {"offset": offset, "strides": list(view.strides)}
            if self._is_readonly:
                traits["readonly"] = True
            self._origin = self._origin._replace(traits=traits, created=False)
            self._is_part = False
        return self._origin

    def _writable_view(self) -> NDArray[Any]:
        """It is read-only all the same if this handle is."""
        return _view_in(self._memory, self._own_origin().traits, not self._is_readonly)

    def readonly(self) -> Self:
        """A handle on the same memory that cannot write. It and its slices travel so."""
        origin = self._own_origin()
        origin = origin._replace(traits={**origin.traits, "readonly": True}, created=False)
        return type(self).__new__(type(self))._bind_to(self._memory, origin)

    @property
    def created(self) -> bool:
        """Whether making this handle initialised the array."""
        return self._origin.created and not self._is_part

    def close(self) -> None:
        """End this handle. Other handles, views and exports keep the memory."""
        self._own_origin()
        self._end_handle()
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._own_origin()
        return super().__reduce__()

    def _keep_view(self, value: Any, attribute: str) -> None:
        """`shared.array += 1` does its work in place, and then assigns the same view back."""
        if getattr(value, "__array_interface__", None) != self._writable_view().__array_interface__:
            raise AttributeError(f"the view cannot be replaced: write s.{attribute}[...] = x")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The elements' type."""
        if self.closed:
            return parse_dtype(self._origin.traits["dtype"])
        return unshared(self._own_view.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self._origin.traits["shape"]) if self.closed else self._own_view.shape

    if not TYPE_CHECKING:
        dtype, shape = dtype.setter(refusing("dtype")), shape.setter(refusing("shape"))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return self.size * self.dtype.itemsize

    def _summary(self) -> str:
        return f"{self.shape} {self.dtype}{' read-only' if self._is_readonly else ''}"


@public
class SharedArray(ArrayBase):
    """A zero-filled array of any dtype without objects. It and its slices pickle by reference.

    It computes as an ndarray does. Access is plain, not atomic. Views stay valid after `close()`.
    """

    __slots__ = ()
    _kind = "SharedArray"
    _usual_dtype = "float64"
    _exports_writable = True

    def __init__(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = "float64",
        *,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        self._create_zeroed(shape, dtype, name, persist)

    @property
    def array(self) -> NDArray[Any]:
        """A view, which is writable unless this handle is read-only."""
        return view_of(self._own_view)

    @array.setter
    def array(self, value: Any) -> None:
        self._keep_view(value, "array")
