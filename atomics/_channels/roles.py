"""A role's states, and awaiting its holder. csrc/core/ring/role.h says who may hold one."""

from .._os.native import lib
from .._values.abort import AbortFlag
from .._wait.drivers import run, run_async
from .._wait.gates import Gate, Steps, until

ROLE_STATES = {
    lib.AT_WAIT: "unclaimed",
    lib.AT_BUSY: "alive",
    lib.AT_CLOSED: "closed",
    lib.AT_LOST: "lost",
}


class AwaitsPeer:
    """An end whose peer holds a role. Its `_reported_peer` is the generation last reported gone."""

    __slots__ = ()

    def _probe_peer(self) -> tuple[int, int]:
        """The at_status of the peer's role, and its generation."""
        raise NotImplementedError

    def _peer_gate(self) -> Gate:
        """Where a claim of that role wakes this end."""
        raise NotImplementedError

    def _meeting(self) -> Steps[bool]:
        status, generation = self._probe_peer()
        # A peer counts even if it has gone again, unless its going is known already.
        reported: int = self._reported_peer  # type: ignore[attr-defined]
        known = reported or (generation if status == lib.AT_LOST else 0)

        def peer_came() -> bool:
            status, generation = self._probe_peer()
            return bool(status == lib.AT_BUSY or generation != known)

        return until(peer_came, self._peer_gate())

    def wait_for_peer(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """True once the other end is claimed, or after Closed or PeerLost, claimed anew."""
        return run(self._meeting(), timeout, abort)

    async def wait_for_peer_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `wait_for_peer`."""
        return await run_async(self._meeting(), timeout, abort)
