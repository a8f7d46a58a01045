"""A semaphore whose permits come back from the dead. csrc/core/sync/permits.h has the algorithm."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from .._errors import Corrupt
from .._memory.header import Header, Traits
from .._memory.options import integer_from, whole_number
from .._memory.shared import Shared, State
from .._naming import public
from .._os.mutex import SafeEntry
from .._os.native import SYNC_LAYOUT, core, lib
from .._values.abort import AbortFlag
from .._wait.gates import LineBell
from .claim import Claim, ClaimBlock, Forwarded

# How many handles can be inside `with` at once: one for each permit, within these limits. Any
# number of threads and tasks can share a handle.
_FEWEST_HOLDERS, _MOST_HOLDERS = 1024, 32768
_is_holder_count = integer_from(_FEWEST_HOLDERS, _MOST_HOLDERS)


def _holders_in(traits: Traits) -> int:
    return int(traits.get("holders") or _FEWEST_HOLDERS)


class _OwnersBell(LineBell):
    """A `with` may also wait for a place among the holders, which `acquire` does not need."""

    __slots__ = ()

    def line(self) -> Hashable:
        return self._address(), "owned"


@public
class Semaphore(SafeEntry, Shared, core.Semaphore):
    """As multiprocessing.Semaphore. A permit taken by `with` comes back if its process dies.

    One taken by `acquire` has no owner, since another process may release it.
    """

    __slots__ = ()
    _kind = "Semaphore"
    _version = 2
    _trait_rules: ClassVar = {"holders": lambda count: count is None or _is_holder_count(count)}

    def __init__(
        self, value: int = 1, *, name: str | None = None, persist: bool | None = None
    ) -> None:
        value = whole_number(value, "value", 0, 2**63)
        traits = {"holders": min(value, _MOST_HOLDERS)} if value > _FEWEST_HOLDERS else {}
        self._create(name, persist, defaults=traits, initial=value.to_bytes(8, "little"))

    @classmethod
    def _size(cls, traits: Traits) -> int:
        layout = SYNC_LAYOUT
        return int(layout.semaphore_bytes + _holders_in(traits) * layout.holder_bytes)

    @classmethod
    def _stored_size(cls, header: Header) -> int:
        """Version 1 is the start of version 2, so the zeroes that extend it are its migration."""
        return int(SYNC_LAYOUT.state_bytes) if header.version == 1 else cls._size(header.traits)

    def _configure(self, traits: Traits) -> None:
        self._holders = _holders_in(traits)

    def _error(self, status: int) -> Exception:
        if status == lib.AT_CORRUPT:
            return Corrupt("this semaphore's count of permits is damaged")
        return ValueError("a semaphore's value cannot move more than 2**39 from where it started")

    def _claim(self, owned: bool) -> Claim:
        bell = _OwnersBell if owned else LineBell
        gate = bell(self, SYNC_LAYOUT.state_bell, rivals=True, spins=True)
        return Claim(partial(self._take, owned), self.__exit__ if owned else self.release, gate)

    def _acquire_slowly(self, block: bool, timeout: float | None, abort: AbortFlag | None) -> bool:
        return self._claim(owned=False).wait(timeout if block else 0, abort)

    def _enter_slowly(self) -> bool:
        return self._claim(owned=True).wait()

    async def acquire_async(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `acquire`."""
        return await self._claim(owned=False).wait_async(timeout if block else 0, abort)

    async def __aenter__(self) -> bool:
        return await self._claim(owned=True).wait_async()

    def permit(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> Permit:
        """Hold a permit for a block, as `with semaphore:` does. Raises TimeoutError on timeout."""
        return Permit(self, timeout, abort)

    permit_async = permit

    def get_value(self) -> int:
        """How many permits are free, counting those of the dead. A snapshot."""
        free, _, of_the_dead = self._census()
        return free + of_the_dead

    def locked(self) -> bool:
        """Whether no permit is free. A snapshot."""
        return not self.get_value()

    def _state(self) -> State:
        if self._memory.size == SYNC_LAYOUT.state_bytes:  # Version 1 has only its count.
            return {"value": memoryview(self._memory).cast("Q")[0]}
        return {"value": self.get_value()}

    def _summary(self) -> str:
        return f"value={self._state()['value']}"


class Permit(ClaimBlock):
    """The block of `permit`."""

    def __init__(
        self, semaphore: Semaphore, timeout: float | None, abort: AbortFlag | None
    ) -> None:
        super().__init__(timeout, abort)
        self._semaphore = semaphore

    def _claim(self, awaited: bool) -> Claim:
        return self._semaphore._claim(owned=True)

    def _begin(self, taken: bool) -> bool:
        if not taken:
            raise TimeoutError(f"no permit came free in {self._timeout} s")
        return True

    if not TYPE_CHECKING:
        __exit__, __aexit__ = Forwarded("_semaphore.__exit__"), Forwarded("_semaphore.__aexit__")
