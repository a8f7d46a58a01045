"""What every end of a ring or a broadcast has: its claim, its blocks and the wait for its peer."""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, TypeVar

from .._memory.shared import Native, Shared
from .._os.native import core, lib
from .._values.abort import AbortFlag
from .._wait import watcher
from .._wait.drivers import run, run_async
from .._wait.gates import Gate, Steps, until

ROLE_STATES = {
    lib.AT_WAIT: "unclaimed",
    lib.AT_BUSY: "alive",
    lib.AT_CLOSED: "closed",
    lib.AT_LOST: "lost",
}

View = TypeVar("View")


class End(Native, core.End):
    __slots__ = ()
    _channel_kind: ClassVar[str]

    def __init__(self, channel: Shared, *claim: object) -> None:
        self._bind(channel._memory)
        self._origin = channel._origin
        try:
            self._claim(*claim)  # type: ignore[attr-defined]
        except BaseException:  # An interrupt's traceback would keep this end, and so the role.
            self.__exit__(BaseException)
            raise

    def _after_close(self) -> None:
        watcher.release_dropped_words()

    def __reduce__(self) -> NoReturn:
        role = type(self).__name__.lower()
        raise TypeError(
            f"a {role} does not travel: send the {self._channel_kind}, and call {role}() there"
        )


class EndWithPeer(End):
    """An end that waits for the holder of one role, which is any end but a publisher.

    Its `_reported_peer` is the generation that it last reported as gone.
    """

    __slots__ = ()
    _timed_out: ClassVar[type[Exception]]

    def _gate(self, spins: bool) -> Gate:
        """Where this end waits for its peer to publish."""
        raise NotImplementedError

    def _finding(self, block: core.Block[Any], spin: bool = True) -> Steps[None]:
        """Wait for the next record, or for room for the one that the block has planned."""
        if not (yield from until(block._find, self._gate(spin))):
            raise self._timed_out

    def _await_record(
        self, block: core.Block[Any], spin: bool, timeout: float | None, abort: AbortFlag | None
    ) -> None:
        run(self._finding(block, spin), timeout, abort)

    async def _enter_async(self, block: core.Block[View]) -> View:
        was_open = block._is_open  # Then `_begin` raises, and the block stays open.
        try:
            block._begin()
            await run_async(self._finding(block), block._timeout, block._abort)
            return block._show()
        except BaseException:
            if not was_open:
                block.__exit__(BaseException)
            raise

    def _probe_peer(self) -> tuple[int, int]:
        """The at_status of the peer's role, and its generation."""
        raise NotImplementedError

    def _peer_gate(self) -> Gate:
        """Where a claim of that role wakes this end."""
        raise NotImplementedError

    def _awaiting_peer(self) -> Steps[bool]:
        reported: int = self._reported_peer  # type: ignore[attr-defined]
        known_gone = lib.at_role_known_gone(reported, *self._probe_peer())
        return until(
            lambda: lib.at_role_has_come(known_gone, *self._probe_peer()), self._peer_gate()
        )

    def wait_for_peer(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """True once the other end is claimed, or after Closed or PeerLost, claimed anew."""
        return run(self._awaiting_peer(), timeout, abort)

    async def wait_for_peer_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `wait_for_peer`."""
        return await run_async(self._awaiting_peer(), timeout, abort)
