"""Atomic operations on array elements inside Numba's @njit, also with parallel=True.

Each takes a NumPy array, such as `AtomicArray.unsafe_array` or `SharedArray.array`, and an index:
an integer or a tuple of them. Each compiles to the instruction that AtomicArray uses, so compiled
code and Python processes can work on one array together. They can be called from Python too.

A bad index or operand raises, and never writes. But Numba drops any exception that one of its own
threads raises, with the rest of that thread's iterations: keep indices in range inside `prange`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

try:
    from numba import config, njit, types
except ImportError as error:
    raise ImportError("atomics.numba needs Numba: install this package's 'numba' extra") from error
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.cpython.mathimpl import is_finite
from numba.extending import intrinsic

from ._values import array_elements
from ._values.cell_types import CELL_TYPES

__all__ = ["compare_exchange", "fetch_add", "load", "store"]

_ORDER = "seq_cst"


def _check_types(array: Any, index: Any, operands: tuple[Any, ...], writes: bool) -> None:
    if not isinstance(array, types.Array) or str(array.dtype) not in CELL_TYPES:
        raise TypingError(f"atomics need an array of {', '.join(CELL_TYPES)}, not {array}")
    if writes and not array.mutable:
        raise TypingError("the array is read-only: pass AtomicArray.unsafe_array")
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if len(indices) != array.ndim or not all(isinstance(i, types.Integer) for i in indices):
        raise TypingError(f"an element of this array takes {array.ndim} integer indices")
    lossless: tuple[Any, ...] = (types.Integer, types.Boolean)
    if isinstance(array.dtype, types.Float):
        lossless += (types.Float,)
    for operand in operands:
        if not isinstance(operand, lossless):
            raise TypingError(f"cannot use {operand} on an array of {array.dtype} without loss")


class _Element:
    """Emits the code that finds one element, checks operands and operates on it."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._context, self.builder = context, builder
        self._array_type = signature.args[0]
        self._dtype = self._array_type.dtype
        self._operands = list(zip(arguments[2:], signature.args[2:], strict=True))
        self.is_float = isinstance(self._dtype, types.Float)
        self.size = self._dtype.bitwidth // 8
        self._bits = context.get_value_type(types.Integer.from_bitwidth(self._dtype.bitwidth))
        self.address = self._locate(arguments[0], arguments[1], signature.args[1])

    def _raise_if(self, condition: Any, error: type[Exception], message: str) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self._context.call_conv.return_user_exc(self.builder, error, (message,))

    def _locate(self, array_value: Any, index: Any, index_type: Any) -> Any:
        context, builder = self._context, self.builder
        array = context.make_array(self._array_type)(context, builder, array_value)
        indices = [(index, index_type)]
        if isinstance(index_type, types.BaseTuple):
            indices = list(zip(cgutils.unpack_tuple(builder, index), index_type, strict=True))
        places = []
        for (value, kind), length in zip(
            indices, cgutils.unpack_tuple(builder, array.shape), strict=True
        ):
            place = context.cast(builder, value, kind, types.intp)
            if kind.signed:
                negative = cgutils.is_neg_int(builder, place)
                place = builder.select(negative, builder.add(place, length), place)
            outside = builder.icmp_unsigned(">=", place, length)
            self._raise_if(outside, IndexError, "index is out of range")
            places.append(place)
        address = cgutils.get_item_pointer(context, builder, self._array_type, array, places)
        number = builder.ptrtoint(address, cgutils.intp_t)
        excess = builder.and_(number, number.type(self.size - 1))
        self._raise_if(cgutils.is_not_null(builder, excess), ValueError, "the array is misaligned")
        return address

    def operand(self, place: int, either_sign: bool = False) -> Any:
        value, kind = self._operands[place]
        message = f"the operand does not fit in {self._dtype}"
        if isinstance(kind, types.Integer) and not self.is_float:
            most = self._dtype.maxval
            least = self._dtype.minval or (-most if either_sign else 0)
            compare = self.builder.icmp_signed if kind.signed else self.builder.icmp_unsigned
            if kind.maxval > most:
                self._raise_if(compare(">", value, value.type(most)), OverflowError, message)
            if kind.minval < least:
                self._raise_if(compare("<", value, value.type(least)), OverflowError, message)
        operand = self._context.cast(self.builder, value, kind, self._dtype)
        if isinstance(kind, types.Float) and kind.bitwidth > self._dtype.bitwidth:
            finite = [is_finite(self.builder, number) for number in (value, operand)]
            self._raise_if(self.builder.xor(*finite), OverflowError, message)
        return operand

    def compare_exchange(self) -> Any:
        builder, expected = self.builder, self.operand(0)
        pair = builder.cmpxchg(
            builder.bitcast(self.address, self._bits.as_pointer()),
            builder.bitcast(expected, self._bits),
            builder.bitcast(self.operand(1), self._bits),
            _ORDER,
            _ORDER,
        )
        return builder.bitcast(builder.extract_value(pair, 0), expected.type)

    def fetch_add(self) -> Any:
        operation = "fadd" if self.is_float else "add"
        return self.builder.atomic_rmw(operation, self.address, self.operand(0, True), _ORDER)

    def load(self) -> Any:
        return self.builder.load_atomic(self.address, _ORDER, self.size)

    def store(self) -> Any:
        self.builder.store_atomic(self.operand(0), self.address, _ORDER, self.size)
        return self._context.get_dummy_value()


def _typed(emit: Callable[[_Element], Any], array: Any, index: Any, *operands: Any) -> Any:
    _check_types(array, index, operands, writes=emit is not _Element.load)
    result = types.none if emit is _Element.store else array.dtype
    return result(array, index, *operands), lambda *call: emit(_Element(*call))


@intrinsic
def _load(typing_context: Any, array: Any, index: Any) -> Any:
    return _typed(_Element.load, array, index)


@intrinsic
def _store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    return _typed(_Element.store, array, index, value)


@intrinsic
def _fetch_add(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    return _typed(_Element.fetch_add, array, index, value)


@intrinsic
def _compare_exchange(typing_context: Any, array: Any, index: Any, expected: Any, new: Any) -> Any:
    return _typed(_Element.compare_exchange, array, index, expected, new)


if config.DISABLE_JIT:  # The functions below then stay Python, which cannot call an intrinsic.
    _load, _store = array_elements.load, array_elements.store
    _fetch_add, _compare_exchange = array_elements.fetch_add, array_elements.compare_exchange


# These are inlined, or each call would count a reference to the array, itself a contended atomic.
@njit(inline="always")
def load(array: Any, index: Any) -> Any:
    """Return the element."""
    return _load(array, index)


@njit(inline="always")
def store(array: Any, index: Any, value: Any) -> None:
    """Replace the element."""
    _store(array, index, value)


@njit(inline="always")
def fetch_add(array: Any, index: Any, value: Any) -> Any:
    """Add to the element; return its previous value."""
    return _fetch_add(array, index, value)


@njit(inline="always")
def compare_exchange(array: Any, index: Any, expected: Any, new: Any) -> Any:
    """Store `new` if the element's bits equal `expected`; return its previous value."""
    return _compare_exchange(array, index, expected, new)
