"""What runs in a worker process."""

from __future__ import annotations

import os
import pickle
import signal
import threading
import traceback
from itertools import islice
from time import monotonic
from typing import Any

from .._codec.message import Delivery, Message
from .._errors import Closed, PeerLost, summarize
from .._naming import public
from .._os.folder import own_token
from .._values.abort import AbortFlag
from . import board as states
from . import channels as said
from .channels import Link, Payload, enclose
from .failure import Failure
from .functions import find_function, initialize, pack
from .transfer import Incoming, Outgoing


class _Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._seat, self._board = link.seat, link.channels.board
        self._reports = link.channels.reports
        self._inbox, self._outbox = link.inbox.consumer(), link.outbox.producer()
        self._running: tuple[int, int] | None = None  # task and slot
        self._flag: tuple[int, AbortFlag] | None = None
        self._flag_lock = threading.Lock()

    def _report(self, kind: int, task: int = 0, detail: object = None) -> None:
        self._reports.put((kind, self._seat, task, detail))

    def _pump(self, transfer: Incoming | Outgoing, end: Any) -> None:
        while not transfer.done:
            transfer.step(end, None)
            self._report(said.MOVED)

    def _receive(self, size: int) -> bytearray:
        incoming = Incoming(size)
        self._pump(incoming, self._inbox)
        return incoming.content

    def start(self, setup: Any) -> bool:
        """`setup` is the initializer and its arguments, or the size of the parcel with them."""
        self._report(said.HELLO, detail=(own_token(), os.getppid()))
        try:
            self._inbox.get()  # only now is this process sure to die with its parent
        except (Closed, PeerLost):
            return False
        try:
            if isinstance(setup, int):
                setup = self._link.open_parcel(self._receive(setup))
            if setup is not None:
                initialize(*setup)
        except BaseException as error:
            self._report(said.READY, detail=Failure.of(error))
            return False
        self._report(said.READY)
        return True

    def serve(self) -> None:
        tickets = self._link.channels.tickets
        tickets._extra_spin_ns = said.EXTRA_SPIN_NS
        for _ in islice(filter(self._attend, tickets), self._link.max_tasks):
            pass
        self._report(said.RETIRING)

    def _attend(self, ticket: tuple[int, int, bool, Payload]) -> bool:
        """False if the ticket's task was not to be had."""
        task, slot, timed, payload = ticket
        board, seat = self._board, self._seat
        if not isinstance(payload, int):
            if not board.claim(slot, task, seat, states.RUNNING):
                return False
        elif board.claim(slot, task, seat, states.CLAIMED):
            self._report(said.WANTS, task)
            payload = self._receive(payload)
            if not board.move(slot, states.CLAIMED, states.RUNNING):  # aborted meanwhile
                self._finish(task, slot, pack(None), None)
                return True
        else:
            return False
        if timed:
            self._report(said.STARTED, task, monotonic())
        board.start_stopwatch(seat)
        self._running = task, slot
        message, failure = self._run(payload)
        self._running = self._flag = None
        board.stop_stopwatch(seat)
        self._finish(task, slot, message, failure)
        return True

    def _run(self, payload: bytes | bytearray) -> tuple[Message, Failure | None]:
        try:
            call: Any
            if type(payload) is bytes:
                call = pickle.loads(payload)
            else:
                call = self._link.open_parcel(payload)  # type: ignore[arg-type]
            function, args, kwargs = call if len(call) == 3 else find_function(*call)
            return pack(function(*args, **kwargs)), None
        except BaseException as error:
            failure = Failure.of(error)
            try:
                return pack(error), failure
            except BaseException as why:
                text = f"the task raised {failure.summary}, which cannot be pickled: "
                return pack(pickle.PicklingError(text + summarize(why))), failure

    def _finish(self, task: int, slot: int, message: Message, failure: Failure | None) -> None:
        move = self._board.move
        if not move(slot, states.RUNNING, states.FINISHED) and not move(
            slot, states.ABORTING, states.FINISHED
        ):
            while True:  # doomed: the kill is on its way, and must not hit another task
                signal.pause()
        payload, parcel = enclose(message)
        if parcel is not None:
            parcel.pin(self._link.pin_owner)
        self._reports.put((said.ENDED, self._seat, task, (payload, failure)))
        if parcel is not None and isinstance(payload, int):
            self._pump(Outgoing(parcel), self._outbox)

    def task_flag(self) -> AbortFlag | None:
        """Made on demand, so that each task has its own and most pay nothing."""
        with self._flag_lock:
            if (running := self._running) is None:
                return None
            task, slot = running
            if (known := self._flag) is not None and known[0] == task and not known[1].closed:
                return known[1]
            flag = AbortFlag()
            self._flag = task, flag
            self._report(said.FLAGGED, task, flag)
            if self._board.state(slot) == states.ABORTING:
                flag.wait(1.0)  # the parent is about to set it
            return flag


_worker: _Worker | None = None


@public
def task_flag() -> AbortFlag:
    """Inside a pool's task: the flag that is set when that task is aborted or times out."""
    flag = None if _worker is None else _worker.task_flag()
    if flag is None:
        raise RuntimeError("task_flag() works only inside a task of a ProcessPool")
    return flag


def main(link_content: bytearray, setup: Any) -> None:
    global _worker
    os.setpgid(0, 0)
    # A forked worker has inherited its parent's ways with signals.
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        _worker = _Worker(Delivery(link_content, "").unpack())
        if _worker.start(setup):
            _worker.serve()
    except BaseException:
        try:
            traceback.print_exc()
        finally:
            os._exit(1)  # a thread left by a task must not keep alive a worker that serves no more
