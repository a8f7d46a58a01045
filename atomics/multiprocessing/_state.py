"""Pickling a shared object the way that subclasses of the standard library's classes expect."""

from typing import Any

from .._memory.shared import Shared
from ._mirror import Namesake


class TupleState(Shared, metaclass=Namesake):
    """The state is a tuple, to which a subclass's `__getstate__` may append."""

    __slots__ = ()
    # These objects have no name, and a subclass may use the attributes.
    name, created = None, True

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__()[:2], self.__getstate__()

    def __getstate__(self) -> tuple[Any, ...]:
        state = super().__reduce__()[2]
        parts = state if isinstance(state, tuple) else (state,)
        return ({name: value for part in parts if part for name, value in part.items()},)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        for name, value in state[0].items():
            setattr(self, name, value)
