"""Taking and leaving things so that an interrupt cannot fall between the deed and its record."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from itertools import starmap
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from .._wait.drivers import Abort, run, run_async
from .._wait.gates import Gate, Steps

T = TypeVar("T")


def record(result: list[T], native: Callable[..., T], *args: Any) -> T:
    """Call a native function. If it returns, `result` holds what it gave, whatever comes next."""
    result[:] = starmap(native, (args,))
    return result[0]


class Forwarded(property):
    """A method that is an attribute's native method, reached without running Python code."""

    def __init__(self, path: str, like: Callable[..., Any] | None = None) -> None:
        """`like` lends its docstring and signature."""
        super().__init__(attrgetter(path))
        if like is not None:
            self.__doc__, self.__wrapped__ = like.__doc__, like

    def __call__(self, instance: object, /, *args: Any, **kwargs: Any) -> Any:
        """ExitStack, for one, takes the method from the class."""
        return self.__get__(instance)(*args, **kwargs)


def current_task() -> Any:
    """The running asyncio task, or None."""
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.current_task()
    except (RuntimeError, AttributeError):  # No loop runs, or asyncio is still being imported.
        return None


class Claim:
    """A wait until `take` gives something other than None, which an exception undoes."""

    __slots__ = ("_gate", "_give_back", "_take", "result")

    def __init__(
        self,
        take: Callable[[], bool | None],
        give_back: Callable[[], object],
        gate: Gate,
        result: list[bool | None] | None = None,
    ) -> None:
        self._take, self._give_back, self._gate = take, give_back, gate
        self.result: list[bool | None] = [None] if result is None else result

    def _taking(self) -> Steps[bool]:
        while record(self.result, self._take) is None:
            if not (yield self._gate):
                return False
        return True

    def undo(self) -> None:
        if self.result[0] is not None:
            self._give_back()
            self.result[0] = None

    def wait(self, timeout: float | None = None, abort: Abort | None = None) -> bool:
        try:
            return run(self._taking(), timeout, abort)
        except BaseException:
            self.undo()
            raise

    async def wait_async(self, timeout: float | None = None, abort: Abort | None = None) -> bool:
        try:
            return await run_async(self._taking(), timeout, abort)
        except BaseException:
            self.undo()
            raise


class ClaimBlock:
    """A block that begins with a claim, for `with` or `async with`. Subclasses leave natively."""

    def __init__(self, timeout: float | None, abort: Abort | None) -> None:
        self._timeout, self._abort = timeout, abort

    def _claim(self, awaited: bool) -> Claim:
        raise NotImplementedError

    def _begin(self, taken: bool) -> bool:
        """Raise if the wait has timed out, and else give the value for `as`."""
        raise NotImplementedError

    def __enter__(self) -> bool:
        claim = self._claim(awaited=False)
        try:
            return self._begin(claim.wait(self._timeout, self._abort))
        except BaseException:
            claim.undo()
            raise

    async def __aenter__(self) -> bool:
        claim = self._claim(awaited=True)
        try:
            return self._begin(await claim.wait_async(self._timeout, self._abort))
        except BaseException:
            claim.undo()
            raise

    if TYPE_CHECKING:

        def __exit__(self, *exc_info: object) -> None: ...
        def __aexit__(self, *exc_info: object) -> Awaitable[None]: ...
