"""Waiting for a key's lock. Taking one that is free, and leaving its block, are native."""

from __future__ import annotations

from collections.abc import Hashable

from .._os.greenlets import refuse_inside_hub
from .._os.native import core, lib
from .._sync.claim import Claim, ClaimBlock
from .._values.abort import AbortFlag
from .._wait.gates import Bell


class _KeyBell(Bell):
    """Keys share bells, and each has a line of its own."""

    __slots__ = ("digest",)
    digest: bytes

    def line(self) -> Hashable:
        return self._address(), self.digest


class KeyWait(ClaimBlock):
    def __init__(
        self,
        target: core.Handle,
        block: core.KeyLock,
        key: object,
        timeout: float | None,
        abort: AbortFlag | None,
    ) -> None:
        super().__init__(timeout, abort)
        self._target, self._block, self._key = target, block, key

    def _refuse_deadlock(self, awaited: bool) -> None:
        holder = self._block._peek()
        if holder == lib.AT_KEY_HELD_BY_CALLER:
            raise RuntimeError(
                f"this thread or task already holds the lock of key {self._key!r}, and would wait "
                "for itself"
            )
        if awaited or self._timeout is not None:
            return
        if holder == lib.AT_KEY_HELD_BY_THREAD:
            raise RuntimeError(
                f"another task of this thread holds the lock of key {self._key!r}, and cannot run "
                "while this call blocks: use the call's awaitable twin"
            )
        if holder == lib.AT_KEY_HELD_BY_PROCESS:
            refuse_inside_hub("a key's lock that this process holds")

    def _claim(self, awaited: bool) -> Claim:
        self._refuse_deadlock(awaited)
        offset, digest = self._block._place()
        gate = _KeyBell(self._target, offset)
        gate.digest = digest
        self._owner_died: list[bool | None] = [None]
        return Claim(self._block._take, self._block._give_back, gate, self._owner_died)

    def _begin(self, taken: bool) -> bool:
        if not taken:
            raise TimeoutError(
                f"another caller still locks, computes or modifies key {self._key!r}"
            )
        return bool(self._owner_died[0])
