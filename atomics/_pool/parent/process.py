"""One place in the pool as the parent sees it, and the processes that fill it one after another."""

from __future__ import annotations

import math
import queue
from contextlib import ExitStack, suppress
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from ..._channels.ring.ring import Ring
from ..._codec.message import Parcel, pack
from ..._errors import Closed, PeerLost
from ..._memory import paths, reclaim, sweep
from ..._os import access, folder, launch
from ..._os import worker as system
from ..functions.catalog import Catalog
from ..shared.protocol import Channels, Link, flatten
from ..shared.transfer import Incoming, Outgoing, empty_out
from ..worker import serving
from .spec import Setup, WorkerSpec

# This is the longest wait for the status of a worker that has died.
_EXIT_STATUS_SECONDS = 1.0
_NO_STATUS_FROM_FORKSERVER = 255


class Origins(NamedTuple):
    """What all of a pool's workers start from."""

    spec: WorkerSpec
    snapshot: launch.Snapshot
    catalog: Catalog
    channels: Channels
    lifeline: system.Lifeline
    setup: Setup | None
    thread_variables: dict[str, str]


def _discard(process: BaseProcess) -> None:
    if process.pid is not None:
        process.kill()
        process.join()


class WorkerProcess:
    def __init__(self, index: int, origins: Origins, ring_bytes: int) -> None:
        self.index, self._origins = index, origins
        spec, rings = origins.spec, [Ring(capacity_bytes=ring_bytes) for _ in range(2)]
        inherits = spec.method in ("fork", "forkserver")
        self.link = Link(
            origins.channels, index, rings[0], rings[1], spec.max_tasks, spec.max_memory,
            origins.thread_variables if inherits else {}, spec.unpicklable_result,
        )  # fmt: skip
        self.memory_limit = self.link.memory_limit()
        self.process: BaseProcess | None = None
        self.pid = 0
        self.status: int | None = None
        self._forget_process()

    def _forget_process(self) -> None:
        self.token = 0
        self._setup: Parcel | None = None
        self.ready = self.retired = self.killed = self._is_orphan = False
        self.leaving_since = self.kill_at = math.inf
        self._outgoing: Outgoing | None = None
        self.incoming: Incoming | None = None

    def start(self) -> None:
        spec, snapshot, catalog, _, lifeline, setup, _ = self._origins
        link = self.link
        if self.pid:
            empty_out(link.inbox)
            empty_out(link.outbox)
        parent_info = lifeline.new_parent_info()
        # The link is packed without pins, which a worker that dies early would leave behind.
        args = parent_info, snapshot.environment, flatten(pack(link)), setup, catalog.inherited
        process = spec.make_process(
            spec.context, serving.main, args, f"atomics-worker-{self.index}"
        )
        with ExitStack() as undo:
            self._sender = undo.enter_context(link.inbox.producer())
            self._receiver = undo.enter_context(link.outbox.consumer())
            undo.callback(_discard, process)
            launch.start(process, spec.method, parent_info, snapshot)
            self.pid, self._lineage = process.pid or 0, parent_info.lineage
            self._setup = None if setup is None else setup.parcel
            self.process = process
            undo.pop_all()

    def greet(self, token: int) -> None:
        self.token, setup, self._setup = token, self._setup, None
        if setup is not None:
            self.hand_over(setup)

    def hand_over(self, parcel: Parcel) -> None:
        """The worker waits for this, and does not know its size."""
        self.answer(b"%d" % parcel.size)
        self.send(parcel)

    def answer(self, message: bytes) -> None:
        """The worker waits for this, and has read everything before it."""
        with suppress(PeerLost, Closed):  # A death is dealt with elsewhere.
            self._sender.put_nowait(message)

    def admit_to(self, segment_id: str, user: int) -> None:
        """The answer is empty, or says why that failed."""
        problem = ""
        try:
            access.let_user_in(paths.segment_path(segment_id), paths.maker_of(segment_id), user)
        except OSError as error:
            problem = str(error.strerror)
        self.answer(problem.encode())

    def send(self, parcel: Parcel) -> None:
        self._outgoing = Outgoing(parcel, self.link.inbox)
        self.pump_out()

    def pump_out(self) -> None:
        """Move as much of a large message as the ring allows."""
        with suppress(queue.Full, PeerLost, Closed):
            while self._outgoing is not None:
                self._outgoing.step(self._sender, 0)
                if self._outgoing.done:
                    self._outgoing = None

    def pump_in(self) -> Incoming | None:
        """Return the large message, once all of it has arrived."""
        if (incoming := self.incoming) is None:
            return None
        try:
            while not incoming.done:
                incoming.step(self._receiver, 0)
        except (queue.Empty, PeerLost, Closed):
            return None
        self.incoming = None
        return incoming

    def has_ended(self) -> bool:
        if self.process is None:
            return False
        status = self.process.exitcode
        if status is None:  # Something else may have reaped it.
            return not system.exists(self.pid)
        if status != _NO_STATUS_FROM_FORKSERVER or self._origins.spec.method != "forkserver":
            return True
        # A fork server that is killed makes all its children look dead.
        lives = folder.token_lives(self.token) if self.token else system.exists(self.pid)
        self._is_orphan |= lives
        return not lives

    def kill(self) -> None:
        self.killed = True
        if self.process is not None and not self.has_ended():
            system.kill(self.pid)

    def reap(self) -> None:
        """Clear up after a process that has ended, and keep its `status`."""
        assert self.process is not None
        process, self.process = self.process, None
        if not (left_in_order := self.retired and not self.killed):
            system.kill_lineage(self._lineage, self.pid)
        process.join(_EXIT_STATUS_SECONDS)
        self.status = None if self._is_orphan else process.exitcode
        self._sender.close()
        self._receiver.close()
        if self.token and not (left_in_order and self.status == 0):
            reclaim.drop_pins(self.link.pin_folder())  # They are those of a result that never came.
            sweep.sweep()  # Nothing else leads to what only this worker held.
        self._forget_process()

    def close(self) -> None:
        if self.process is not None:
            with suppress(PermissionError):  # Without the lifeline it kills itself.
                self.kill()
            self.reap()
        self.link.inbox.close()
        self.link.outbox.close()
