"""Every way to send a message, each spelled as its library runs fastest."""

import os
import pickle
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from harness.model import Contender
from harness.processes import FORK, scratch_name

from atomics import Queue, Ring

PEER_CAPACITY = 1 << 20  # Ring's default
PEER_SLOTS = PEER_CAPACITY // 64

# What makes the sending end and the receiving end, each in the process that uses it.
Ends = tuple[Callable[[], Any], Callable[[], Any]]


@dataclass(frozen=True)
class Channel:
    name: str
    open: Callable[[Any], Ends]
    """Takes a typical message, for the libraries that need its size."""
    send: str = "tx.put(message)"
    receive: str = "received = rx.get()"
    role: Literal["ours", "peer", "reference"] = "peer"
    needs: str | None = None

    def doing(self, workload: Callable[..., float], *args: Any) -> Contender:
        return Contender(self.name, lambda: workload(self, *args), self.role, self.needs)

    def pickling(self) -> "Channel":
        """Objects over a channel of bytes."""
        return replace(
            self,
            open=lambda message: self.open(pickle.dumps(message)),
            send=f"data = dumps(message)\n{self.send.replace('message', 'data')}",
            receive=f"{self.receive}\nreceived = loads(received)",
        )


def both_ends(shared: Any) -> Ends:
    return lambda: shared, lambda: shared


def ring_ends(ring: Ring) -> Ends:
    return ring.producer, ring.consumer


def _pipe(message: bytes) -> Ends:
    rx, tx = FORK.Pipe(duplex=False)
    return lambda: tx, lambda: rx


def _zeroq(message: bytes) -> Ends:
    import zeroq

    return both_ends(zeroq.Queue(scratch_name(), len(message), PEER_SLOTS, create=True))


def _cloudtoid(message: bytes) -> Ends:
    from cloudtoid_interprocess import Publisher, Subscriber

    name = scratch_name()
    os.mkdir(folder := f"/dev/shm/{name}")
    place = name, PEER_CAPACITY, folder
    return lambda: Publisher(*place), lambda: Subscriber(*place)


def _pyzmq(message: bytes) -> Ends:
    import zmq

    address = f"ipc://{tempfile.mkdtemp()}/socket"

    def end(kind: int, attach: Callable[[Any, str], object]) -> Any:
        socket = zmq.Context.instance().socket(kind)
        socket.hwm, socket.reconnect_ivl = PEER_SLOTS, 1
        attach(socket, address)
        return socket

    return lambda: end(zmq.PUSH, zmq.Socket.connect), lambda: end(zmq.PULL, zmq.Socket.bind)


def _faster_fifo(message: Any) -> Ends:
    import faster_fifo

    unpickled = {"dumps": bytes, "loads": bytes} if isinstance(message, bytes) else {}
    return both_ends(faster_fifo.Queue(PEER_CAPACITY, **unpickled))


RING = Channel("Ring", lambda _: ring_ends(Ring()), role="ours")
QUEUE = Channel("Queue", lambda _: both_ends(Queue()), role="ours")
MP_QUEUE = Channel("mp.Queue", lambda _: both_ends(FORK.Queue()))
PIPE = Channel("mp.Pipe", _pipe, "tx.send_bytes(message)", "received = rx.recv_bytes()")
ZEROQ = Channel("zeroq", _zeroq, needs="zeroq")
PYZMQ = Channel("pyzmq", _pyzmq, "tx.send(message)", "received = rx.recv()", needs="zmq")
FASTER_FIFO = Channel("faster-fifo", _faster_fifo, needs="faster_fifo")
CLOUDTOID = Channel(
    "cloudtoid",
    _cloudtoid,
    "while not tx.try_send(message): pass",
    "received = rx.try_receive() or rx.receive()",
    needs="cloudtoid_interprocess",
)
CLOUDTOID_BLOCKING = replace(CLOUDTOID, receive="received = rx.receive()")
