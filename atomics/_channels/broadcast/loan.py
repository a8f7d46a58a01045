"""Reading a message where it lies. csrc/python/broadcast_loan.c ends the block."""

from __future__ import annotations

import gc
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from ..._codec.message import loads_in_place
from ..._os.native import core, lib
from ..._wait.drivers import run, run_async
from ..._wait.gates import Steps

_BYTES = lib.AT_MESSAGE_BYTES
_CONTAINERS = {dict, list, tuple}
_NOT_DATA = (type, ModuleType, FunctionType)


def _inside_shaped_objects(message: object, arrays: list[Any]) -> list[Any]:
    """The arrays that are reached only through an object with a `shape` of its own.

    A data frame or a sparse matrix trusts its arrays to fit that shape, so they cannot be emptied.
    """
    unreached = {id(array): array for array in arrays}
    level, seen = [message], set()
    while level:
        holders = []
        for item in level:
            if unreached.pop(id(item), None) is not None:
                if not unreached:
                    return []
            elif id(item) not in seen and (
                type(item) in _CONTAINERS
                or not (hasattr(type(item), "shape") or isinstance(item, _NOT_DATA))
            ):
                seen.add(id(item))
                holders.append(item)
        level = gc.get_referents(*holders)
    return [*unreached.values()]


class Loan(core.Loan):
    """The block that `Subscriber.borrow` gives."""

    __slots__ = ()

    def _finding(self) -> Steps[tuple[int, core.Memory]]:
        return self._subscriber._finding(partial(self._open, False))  # type: ignore[no-any-return]

    def _load(self, kind: int, payload: core.Memory) -> Any:
        if kind == _BYTES:
            return bytes(payload)
        try:
            message = loads_in_place(memoryview(payload), self._to_empty)
        except Exception:
            self.__exit__(None)  # Left where it is, it would fail every later call too.
            raise
        if self._to_empty and (inside := _inside_shaped_objects(message, self._to_empty)):
            self._to_copy.extend(inside)
            copied = set(map(id, inside))
            self._to_empty[:] = [array for array in self._to_empty if id(array) not in copied]
        return message

    def __enter__(self) -> Any:
        try:
            return self._load(
                *(self._open(True) or run(self._finding(), self._timeout, self._abort))
            )
        except BaseException as error:
            self.__exit__(type(error))
            raise

    async def __aenter__(self) -> Any:
        try:
            return self._load(*await run_async(self._finding(), self._timeout, self._abort))
        except BaseException as error:
            self.__exit__(type(error))
            raise

    async def __aexit__(self, error_type: type[BaseException] | None, *exc_info: object) -> None:
        self.__exit__(error_type)
