"""One place in the pool, and the workers that fill it one after another."""

from __future__ import annotations

import math
import queue
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.context import BaseContext, set_spawning_popen
from multiprocessing.process import BaseProcess
from time import monotonic
from types import SimpleNamespace
from typing import Any, NamedTuple

from .._channels.ring.ring import Ring
from .._codec.message import Parcel, as_parcel, pack
from .._errors import Closed, PeerLost
from .._memory import reclaim, sweep
from .._os.native import lib
from . import functions, worker
from .channels import RING_BYTES, Channels, Link
from .failure import Failure
from .tether import DetachingName, Tether, has_ended
from .transfer import Incoming, Outgoing, empty_out

START_ATTEMPTS = 5  # failures in a row after which a seat stays empty
FIRST_BACKOFF_SECONDS = 0.05  # doubles with each failure
EXIT_STATUS_SECONDS = 1.0  # the longest wait for the status of a worker that has died
_NO_STATUS_FROM_FORKSERVER = 255
# Python forgets this at the script's last line, when there may still be workers to start.
_SCRIPT = getattr(sys.modules["__main__"], "__file__", None)


class Recipe(NamedTuple):
    """How to make a worker."""

    context: BaseContext
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    max_tasks: int | None

    def rehearse(self) -> None:
        """Raise now if the initializer or its arguments could not reach a worker."""
        if self.initializer is not None and self.context.get_start_method() != "fork":
            # multiprocessing pickles its locks and pipes only for a process that it is starting.
            set_spawning_popen(SimpleNamespace(duplicate_for_child=int, DupFd=int))  # type: ignore[arg-type]
            try:
                functions.pack((self.initializer, self.initargs))
            finally:
                set_spawning_popen(None)


class _Setup(tuple[Any, ...]):
    """The initializer and its arguments.

    They are pickled while multiprocessing starts the process, the only time that it lets its own
    locks and queues be. But only their size goes with it, since a large start-up message blocks.
    """

    parcel: Parcel | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        self.parcel = as_parcel(functions.pack(tuple(self)))
        self.parcel.freeze()
        return int, (self.parcel.size,)


@contextmanager
def _script_to_import() -> Iterator[None]:
    """multiprocessing has a new process run the file that __main__.__file__ names."""
    main = vars(sys.modules["__main__"])
    if _SCRIPT is not None:
        main.setdefault("__file__", _SCRIPT)
    hidden = {"__file__": main.pop("__file__")} if main.get("__file__") == "<stdin>" else {}
    try:
        yield
    finally:
        main.update(hidden)


def _discard(process: BaseProcess) -> None:
    if process.pid is not None:
        process.kill()
        process.join()


class Seat:
    def __init__(self, index: int, channels: Channels, recipe: Recipe) -> None:
        self.index = index
        self._recipe = recipe
        rings = Ring(capacity_bytes=RING_BYTES), Ring(capacity_bytes=RING_BYTES)
        self.link = Link(channels, index, *rings, recipe.max_tasks)
        self._process: BaseProcess | None = None
        self._failures = 0
        self.start_at = 0.0
        self.pid = 0
        self.status: int | None = None
        self.failure: Failure | None = None
        self._forget_worker()

    def _forget_worker(self) -> None:
        self._token = self._parent = 0
        self._setup: _Setup | None = None
        self.ready = self.retired = self.killed = False
        self.kill_at = math.inf
        self.outgoing: Outgoing | None = None
        self.incoming: Incoming | None = None

    @property
    def occupied(self) -> bool:
        return self._process is not None

    @property
    def greeted(self) -> bool:
        return bool(self._token)

    @property
    def given_up(self) -> bool:
        return self._failures >= START_ATTEMPTS

    def start(self) -> None:
        recipe, link = self._recipe, self.link
        empty_out(link.inbox)
        empty_out(link.outbox)
        if recipe.initializer is not None:
            self._setup = _Setup((recipe.initializer, recipe.initargs))
        process = recipe.context.Process(  # type: ignore[attr-defined]
            target=worker.main,
            # Packed without pins, which a worker that dies early would leave behind.
            args=(bytearray().join(as_parcel(pack(link)).parts), self._setup),
            name=DetachingName(f"atomics-worker-{self.index}"),
            daemon=False,  # tasks may start processes
        )
        # A worker that is cut off from here, by Ctrl-C or our death, learns it from these ends.
        with ExitStack() as undo:
            self._sender = undo.enter_context(link.inbox.producer())
            self._receiver = undo.enter_context(link.outbox.consumer())
            undo.callback(_discard, process)
            with _script_to_import():
                process.start()
            self._tether, self.pid = Tether(process.pid), process.pid
            self._process, self.failure = process, None
            undo.pop_all()

    def greet(self, token: int, parent: int) -> None:
        """Let the worker begin."""
        self._token, self._parent = token, parent
        self._tether.take_in_group()
        self._sender.put_nowait(b"")
        if self._setup is not None and self._setup.parcel is not None:
            self.outgoing = Outgoing(self._setup.parcel)

    def note_ready(self, failure: Failure | None) -> None:
        self.failure, self._setup = failure, None
        if failure is None:
            self.ready, self._failures = True, 0

    def note_failed_start(self) -> None:
        self.start_at = monotonic() + FIRST_BACKOFF_SECONDS * 2**self._failures
        self._failures += 1

    def pump(self) -> None:
        """Move as much of the large messages under way as the rings allow."""
        with suppress(queue.Full, PeerLost, Closed):  # a death is dealt with elsewhere
            while self.outgoing is not None:
                self.outgoing.step(self._sender, 0)
                if self.outgoing.done:
                    self.outgoing = None
        with suppress(queue.Empty, PeerLost, Closed):
            while self.incoming is not None and not self.incoming.done:
                self.incoming.step(self._receiver, 0)

    def has_died(self) -> bool:
        # Not by exitcode: a fork server that is killed makes all its children look dead.
        if self._token:
            return not lib.at_token_alive(self._token)
        return self._process is not None and has_ended(self.pid)

    def kill(self) -> None:
        self.killed = True
        self._tether.kill()

    def vacate(self) -> None:
        """Clear up after a worker that has died, and keep its `status`."""
        assert self._process is not None
        process, self._process = self._process, None
        if left_in_order := self.retired and not self.killed:
            self._tether.untie()
        else:
            self._tether.cut()
        process.join(EXIT_STATUS_SECONDS)
        self.status = process.exitcode
        by_forkserver = self._recipe.context.get_start_method() == "forkserver"
        if by_forkserver and self.status == _NO_STATUS_FROM_FORKSERVER and has_ended(self._parent):
            self.status = None
        self._sender.close()
        self._receiver.close()
        self.link.channels.board.stop_stopwatch(self.index)
        if self.greeted and not (left_in_order and self.status == 0):
            reclaim.drop_pins(self.link.pin_owner)  # of a result that never arrived
            sweep.sweep()  # whatever only this worker held
        if not self.ready:
            self.note_failed_start()
        self._forget_worker()

    def close(self) -> None:
        if self._process is not None:
            self.kill()
            self.vacate()
        self.link.inbox.close()
        self.link.outbox.close()
