"""Reading a message where it lies. csrc/python/ends/broadcast_loan.c ends the block."""

from __future__ import annotations

from functools import partial
from typing import Any, Generic

from ..._os.native import core, lib
from ..._wait.drivers import run, run_async
from ..._wait.gates import Steps
from .end import T
from .lending import load_lent

_BYTES, _PICKLE = lib.AT_MESSAGE_BYTES, lib.AT_MESSAGE_PICKLE


class Loan(core.Loan, Generic[T]):
    """The block that `Subscriber.borrow` gives."""

    __slots__ = ()

    def _finding(self) -> Steps[tuple[int, core.Memory]]:
        return self._subscriber._finding(partial(self._open, False))  # type: ignore[no-any-return]

    def _load(self, kind: int, payload: core.Memory) -> Any:
        if kind == _BYTES:
            return bytes(payload)
        try:
            if kind == _PICKLE:
                return core.unpickle(payload)
            return load_lent(memoryview(payload).toreadonly(), self._views)
        except Exception:
            self.__exit__(None)  # Left where it is, it would fail every later call too.
            raise

    def __enter__(self) -> T:
        try:
            return self._load(  # type: ignore[no-any-return]
                *(self._open(True) or run(self._finding(), self._timeout, self._abort))
            )
        except BaseException as error:
            self.__exit__(type(error))
            raise

    async def __aenter__(self) -> T:
        try:
            return self._load(  # type: ignore[no-any-return]
                *await run_async(self._finding(), self._timeout, self._abort)
            )
        except BaseException as error:
            self.__exit__(type(error))
            raise

    async def __aexit__(self, error_type: type[BaseException] | None, *exc_info: object) -> None:
        self.__exit__(error_type)
