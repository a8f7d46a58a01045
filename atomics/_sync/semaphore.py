"""The word is the number of free permits."""

from __future__ import annotations

from .._memory.options import whole_number
from .._memory.shared import State
from .._naming import public
from .._values.abort import AbortFlag
from .._wait.drivers import run, run_async
from .._wait.gates import until
from .state import OneWord


@public
class Semaphore(OneWord):
    """As multiprocessing.Semaphore. Permits have no owner, so one dies with its holder."""

    __slots__ = ()
    _kind = "Semaphore"

    def __init__(
        self, value: int = 1, *, name: str | None = None, persist: bool | None = None
    ) -> None:
        self._create(
            name, persist, initial=whole_number(value, "value", 0, 2**63).to_bytes(8, "little")
        )

    def _attempt(self) -> bool:
        while free := self._word.load():
            if self._word.compare_and_set(free, free - 1):
                return True
        return False

    def acquire(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """Take a permit; False if that times out."""
        if timeout is None and abort is None and self._attempt():
            return True
        return run(until(self._attempt, self._gate(rivals=True)), timeout if block else 0, abort)

    async def acquire_async(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        steps = until(self._attempt, self._gate(rivals=True))
        return await run_async(steps, timeout if block else 0, abort)

    def release(self) -> None:
        self._word.fetch_add(1)
        self._ring_bell()

    def get_value(self) -> int:
        """How many permits are free. A snapshot."""
        return int(self._word.load())

    def locked(self) -> bool:
        return not self._word.load()

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    async def __aenter__(self) -> bool:
        return await self.acquire_async()

    async def __aexit__(self, *exc_info: object) -> None:
        self.release()

    def _state(self) -> State:
        return {"value": self.get_value()}

    def _summary(self) -> str:
        return f"value={self.get_value()}"
