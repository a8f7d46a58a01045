"""Computing with a handle as with an ndarray. Everything here is done by NumPy, on a view."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from .array_exports import Exports, view_of

Operation = Callable[..., Any]

# Assigning to these writes elements. Assigning to any other attribute would change only a view.
_ELEMENTS = "real", "imag", "flat"


def _plain(operand: Any) -> Any:
    return view_of(operand._own_view) if isinstance(operand, Computes) else operand


def _on_view(operation: Operation) -> Operation:
    return lambda *operands: operation(*map(_plain, operands))


def _arithmetic(operation: Operation, in_place: Operation) -> tuple[Operation, ...]:
    """The operator, its reflection, and its form in place."""
    return (
        _on_view(operation),
        _on_view(lambda view, other: operation(other, view)),
        lambda self, other: self._update(in_place, _plain(other)),
    )


def refusing(name: str, error: type[Exception] = AttributeError) -> Callable[..., NoReturn]:
    def refuse(self: Computes, *args: object, **kwargs: object) -> NoReturn:
        """A shared array cannot do this."""
        raise error(
            f"a shared array's {name} cannot be changed: use reshape(), view() or readonly() for "
            "another handle, or do this to the ndarray that .array gives"
        )

    return refuse


class Computes(Exports):
    """Results are private ndarrays, but `_wrap` makes a handle of a view, so that it travels."""

    __slots__ = ()

    def _update(self, operation: Operation, operand: Any) -> Self:
        operation(self._own_view, operand)
        return self

    def __radd__(self, other: Any) -> Any:
        """Bytes append a buffer."""
        return NotImplemented if isinstance(other, bytes | bytearray) else other + _plain(self)

    def __iter__(self) -> Iterator[Any]:
        """Without this, pandas would take a handle for a scalar."""
        return map(self.__getitem__, range(len(self)))

    def __format__(self, spec: str) -> str:
        return format(self._own_view, spec) if spec else str(self)

    __add__, __iadd__ = _arithmetic(operator.add, operator.iadd)[::2]
    __sub__, __rsub__, __isub__ = _arithmetic(operator.sub, operator.isub)
    __mul__, __rmul__, __imul__ = _arithmetic(operator.mul, operator.imul)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(operator.matmul, operator.imatmul)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(operator.truediv, operator.itruediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(operator.floordiv, operator.ifloordiv)
    __mod__, __rmod__, __imod__ = _arithmetic(operator.mod, operator.imod)
    __pow__, __rpow__, __ipow__ = _arithmetic(pow, operator.ipow)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(operator.lshift, operator.ilshift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(operator.rshift, operator.irshift)
    __and__, __rand__, __iand__ = _arithmetic(operator.and_, operator.iand)
    __or__, __ror__, __ior__ = _arithmetic(operator.or_, operator.ior)
    __xor__, __rxor__, __ixor__ = _arithmetic(operator.xor, operator.ixor)
    __divmod__, __rdivmod__ = _arithmetic(divmod, divmod)[:2]

    __eq__ = _on_view(operator.eq)
    __ne__ = _on_view(operator.ne)
    __lt__ = _on_view(operator.lt)
    __le__ = _on_view(operator.le)
    __gt__ = _on_view(operator.gt)
    __ge__ = _on_view(operator.ge)
    __contains__ = _on_view(operator.contains)
    __neg__ = _on_view(operator.neg)
    __pos__ = _on_view(operator.pos)
    __invert__ = _on_view(operator.invert)
    __abs__ = _on_view(abs)
    __bool__ = _on_view(bool)
    __bytes__ = _on_view(np.ndarray.tobytes)
    __index__ = _on_view(operator.index)
    __int__ = _on_view(int)
    __float__ = _on_view(float)
    __complex__ = _on_view(complex)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        operands, out = [*map(_plain, inputs)], options.get("out", ())
        # NumPy itself would write to a read-only array here.
        if method == "at" and isinstance(inputs[0], Computes) and not operands[0].flags.writeable:
            raise ValueError(f"{ufunc.__name__}.at cannot write to {inputs[0]!r}: it is read-only")
        options = {name: _plain(value) for name, value in options.items()}
        if not out:
            return getattr(ufunc, method)(*operands, **options)
        result = getattr(ufunc, method)(*operands, **options | {"out": (*map(_plain, out),)})
        if len(out) == 1:
            return out[0]
        return tuple(
            new if given is None else given for given, new in zip(out, result, strict=True)
        )

    def __array_function__(
        self, function: Any, types: tuple[type, ...], args: Any, options: dict[str, Any]
    ) -> Any:
        """NumPy's functions give ndarrays, and can write to a handle."""
        types = tuple(np.ndarray if issubclass(each, Computes) else each for each in types)
        options = {name: _plain(value) for name, value in options.items()}
        return self._own_view.__array_function__(function, types, (*map(_plain, args),), options)

    @property
    def flags(self) -> Any:
        """As an ndarray's."""
        return self._own_view.flags

    @property
    def base(self) -> Any:
        """As an ndarray's. It is never a handle, so a chain of bases ends."""
        return self._own_view.base

    def view(self, *args: Any, **options: Any) -> Any:
        """As an ndarray's. Given a type, such as np.ndarray, the result is of that type."""
        result = view_of(self._own_view).view(*args, **options)
        has_type = any(each is np.ndarray for each in (*args, *options.values()))
        return result if has_type else self._wrap(result)

    resize, setflags = refusing("size", ValueError), refusing("flags", ValueError)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _method(name: str) -> Operation:
    def method(self: Computes, *args: Any, **options: Any) -> Any:
        options = {key: _plain(value) for key, value in options.items()}
        return self._wrap(getattr(_plain(self), name)(*map(_plain, args), **options))

    method.__name__, method.__doc__ = name, f"As ndarray.{name}."
    return method


def _attribute(name: str) -> property:
    def write(self: Computes, value: Any) -> None:
        setattr(_plain(self), name, _plain(value))

    return property(
        lambda self: self._wrap(getattr(_plain(self), name)),
        write if name in _ELEMENTS else refusing(name),
        doc=f"As ndarray.{name}.",
    )


# A __getattr__ would slow down every call of an AtomicArray's own methods.
for _name, _member in vars(np.ndarray).items():
    if not _name.startswith("_") and not hasattr(Computes, _name):
        setattr(Computes, _name, _method(_name) if callable(_member) else _attribute(_name))
