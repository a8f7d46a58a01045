"""One sender and several receivers, and waiting on many."""

import multiprocessing.connection
import pickle
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from harness.model import Contender, Limit, Ratio, Row, bandwidth, core_share, duration, rate
from harness.processes import FORK, Team, scratch_name
from harness.timing import effort, loop, seconds_each, timed

from atomics import Broadcast, Ring, wait

from .frames import copy

SUBSCRIBERS = 4
SHAPE = (1080, 1920, 3)
SLOTS = 5  # Every channel has room for this many frames, as a default Broadcast does.
SMALL_SLOTS = 1 << 14

# What makes the sender's names, and a receiver's by its index, each in its own process.
Names = dict[str, Any]
Fan = tuple[Callable[[], Names], Callable[[int], Names]]


def broadcast_fan(message: Any, receivers: int) -> Fan:
    channel = Broadcast()
    return lambda: {"tx": channel.publisher()}, lambda _: {"rx": channel.subscriber()}


def _rings(message: Any, receivers: int) -> Fan:
    options = {} if isinstance(message, bytes) else {"capacity_bytes": 32 << 20}
    rings = [Ring(**options) for _ in range(receivers)]
    return (
        lambda: {"ends": [ring.producer() for ring in rings]},
        lambda index: {"rx": rings[index].consumer()},
    )


def pyzmq_fan(message: Any, receivers: int) -> Fan:
    """XPUB with no dropping is its one lossless broadcast."""
    import zmq

    address = f"ipc://{tempfile.mkdtemp()}/socket"
    slots = SLOTS if isinstance(message, dict) else SMALL_SLOTS  # Only a frame comes as a dict.

    def socket_of(kind: int) -> Any:
        socket = zmq.Context.instance().socket(kind)
        socket.hwm, socket.reconnect_ivl = slots, 1
        return socket

    def sender() -> Names:
        tx = socket_of(zmq.XPUB)
        tx.setsockopt(zmq.XPUB_NODROP, 1)
        tx.setsockopt(zmq.XPUB_VERBOSE, 1)
        tx.bind(address)
        for _ in range(receivers):
            tx.recv()
        return {"tx": tx}

    def receiver(index: int) -> Names:
        rx = socket_of(zmq.SUB)
        rx.subscribe(b"")
        rx.connect(address)
        return {"rx": rx}

    return sender, receiver


def _global_buffer(message: Any, receivers: int) -> Fan:
    """It overwrites when full, so a semaphore for each reader holds the writer back."""
    import global_buffer

    is_small = isinstance(message, bytes)
    array = np.frombuffer(message, "uint8") if is_small else message["frame"]
    name, slots = scratch_name(), SMALL_SLOTS if is_small else SLOTS
    schema = global_buffer.ArraySpec(dtype="uint8", shape=array.shape)
    writer = global_buffer.create(name=name, schema=schema, capacity=slots)
    free = [FORK.Semaphore(slots - 1) for _ in range(receivers)]
    return (
        lambda: {"tx": writer, "free": free},
        lambda index: {"rx": global_buffer.attach(name), "free": free[index]},
    )


def fan_out(
    open_fan: Callable[[Any, int], Fan],
    send: str,
    receive: str,
    make_message: Callable[[int], Any],
    receivers: int = SUBSCRIBERS,
) -> float:
    """Only the final message ends in 2, so a loss or a repeat shows with no check in the loop."""
    message, last = make_message(1), make_message(2)
    sender_names, receiver_names = open_fan(message, receivers)
    tools = {"np": np, "dumps": pickle.dumps, "loads": pickle.loads}

    def sender() -> Callable[[int], object]:
        run = loop(send, message=message, **tools, **sender_names())
        return lambda count: run(count - 1) and run(1, message=last) and None

    def receiver(index: int) -> Callable[[int], object]:
        run = loop(receive, **tools, **receiver_names(index))
        return lambda count: int(run(count)["received"][-1])

    def elapsed(count: int) -> float:
        seconds, (_, *endings) = team.run(count)
        assert endings == [2] * receivers
        return seconds

    with Team(sender, *[partial(receiver, index) for index in range(receivers)]) as team:
        if isinstance(message, bytes) and open_fan is broadcast_fan:
            elapsed(effort.of(500_000))  # This goes once round the memory.
        return seconds_each(elapsed, SLOTS + 1)


def small(value: int) -> bytes:
    return bytes([value]) * 64


def shot(value: int) -> dict[str, Any]:
    return {"camera": 1, "time": 0.5, "frame": np.full(SHAPE, value, "uint8")}


def contender(name: str, *work: Any, **options: Any) -> Contender:
    return Contender(name, partial(fan_out, *work), **options)


_PUT, _LAST_PIXEL = "tx.put(message)", "received = [{}.item(-1)]"
_ACQUIRE = "for each in free: each.acquire()\n"

SMALL = [
    contender("Broadcast", broadcast_fan, _PUT, "received = rx.get()", small, role="ours"),
    contender("a Ring for each", _rings, f"for tx in ends: {_PUT}", "received = rx.get()", small),
    contender("pyzmq", pyzmq_fan, "tx.send(message)", "received = rx.recv()", small, needs="zmq"),
    contender(
        "global-buffer",
        _global_buffer,
        f"{_ACQUIRE}tx.write(np.frombuffer(message, 'uint8'))",
        "received = rx.next(); free.release()",
        small,
        needs="global_buffer",
    ),
]


def borrowing(receivers: int) -> Contender:
    receive = "with rx.borrow() as message: " + _LAST_PIXEL.format("message['frame']")
    name = f"Broadcast to {receivers}"
    return contender(name, broadcast_fan, _PUT, receive, shot, receivers, role="ours")


# The peers that carry only arrays are spared the metadata.
COPIED = [
    contender(
        "Broadcast", broadcast_fan, _PUT, _LAST_PIXEL.format("rx.get()['frame']"), shot, role="ours"
    ),
    contender(
        "a Ring for each",
        _rings,
        "for tx in ends: tx.put_array(message['frame'])",
        _LAST_PIXEL.format("rx.get_array()"),
        shot,
    ),
    contender(
        "pyzmq",
        pyzmq_fan,
        "tx.send(message['frame'], copy=False)",
        "received = rx.recv(copy=False).buffer",
        shot,
        needs="zmq",
    ),
    contender(
        "global-buffer",
        _global_buffer,
        f"{_ACQUIRE}tx.write(message['frame'])",
        f"{_LAST_PIXEL.format('rx.next()')}; free.release()",
        shot,
        needs="global_buffer",
    ),
]


def beside_slow_readers(readers: int, make_message: Callable[[int], Any]) -> float:
    """The time of a put, while each reader takes the newest message ten times a second."""
    channel, message = Broadcast(), make_message(1)

    def read(delay: float) -> None:
        with channel.subscriber(latest=True) as rx:
            for _ in rx:
                time.sleep(delay)
                delay = 0.1

    children = [FORK.Process(target=read, args=(0.1 * i / readers,)) for i in range(readers)]
    for child in children:
        child.start()
    with channel.publisher() as tx:
        tx.wait_for_subscribers(readers)
        work = timed(loop(_PUT, tx=tx, message=message))
        work(effort.of(500_000 if isinstance(message, bytes) else 200))
        seconds = seconds_each(work, SLOTS + 1)
    for child in children:
        child.join()
        assert child.exitcode == 0
    return seconds


def latest_row(label: str, make_message: Callable[[int], Any]) -> Row:
    slow = Contender("8 subscribers", partial(beside_slow_readers, 8, make_message), "ours")
    return Row(
        f"broadcast_latest_{label}",
        f"Broadcast: a put of {label} beside slow latest subscribers",
        duration,
        [slow, Contender("none", partial(beside_slow_readers, 0, make_message), "reference")],
        [Ratio(1 / 1.2, "none")],
    )


_GATHER = """
pending = list(ends)
while pending:
    for rx in wait(pending + sentinels):
        total += len(rx.{}())
        pending.remove(rx)
"""
STEP = {"step": 1, "tokens": [1, 2, 3, 4], "temperature": 0.5}


def _time_steps(workers: list[Callable[[], None]], statement: str, **names: Any) -> float:
    children = [FORK.Process(target=worker, daemon=True) for worker in workers]
    for child in children:
        child.start()
    if "tx" in names:
        names["tx"].wait_for_subscribers(len(workers))
    sentinels = [child.sentinel for child in children]
    run = loop(statement, message=STEP, total=0, sentinels=sentinels, **names)

    def work(count: int) -> None:
        assert run(count)["total"] == count * 8 * len(workers)

    return seconds_each(timed(work), effort.of(100))


def our_steps() -> float:
    channel, rings = Broadcast(), [Ring() for _ in range(SUBSCRIBERS)]

    def answer(ring: Ring) -> None:
        with channel.subscriber() as rx, ring.producer() as tx:
            for _ in rx:
                tx.put(b"a result")

    return _time_steps(
        [partial(answer, ring) for ring in rings],
        _PUT + _GATHER.format("get"),
        tx=channel.publisher(),
        ends=[ring.consumer() for ring in rings],
        wait=wait,
    )


def piped_steps() -> float:
    pipes = [(*FORK.Pipe(False), *FORK.Pipe(False)) for _ in range(SUBSCRIBERS)]

    def answer(rx: Any, tx: Any) -> None:
        while pickle.loads(rx.recv_bytes()):
            tx.send_bytes(b"a result")

    return _time_steps(
        [partial(answer, pipe[0], pipe[3]) for pipe in pipes],
        "data = dumps(message)\nfor out in outs: out.send_bytes(data)"
        + _GATHER.format("recv_bytes"),
        outs=[pipe[1] for pipe in pipes],
        ends=[pipe[2] for pipe in pipes],
        wait=multiprocessing.connection.wait,
        dumps=pickle.dumps,
    )


def idle_share(count: int) -> float:
    """Another process holds the producers, so every recheck asks the kernel whether it lives."""
    rings = [Ring(capacity_bytes=64) for _ in range(count)]
    ends = [ring.consumer() for ring in rings]

    def hold() -> Callable[[int], object]:
        producers = [ring.producer() for ring in rings]
        return lambda count: len(producers)

    seconds = 0.1 + effort.share * 0.9
    with Team(hold):
        wait(ends, 0.001)
        start = time.process_time()
        assert wait(ends, seconds) == []
        return (time.process_time() - start) / seconds


_FRAMES = bandwidth(int(np.prod(SHAPE)))
_COPY = Contender("np.copyto", partial(copy, SHAPE, 1), "reference")

ROWS = [
    Row(
        "broadcast_small",
        "Broadcast: 64-byte messages to four subscribers",
        rate,
        SMALL,
        [Ratio(6, "pyzmq", headline=True), Ratio(1, "a Ring for each")],
    ),
    Row(
        "broadcast_borrow",
        "Broadcast: 6 MB frames with metadata, borrowed",
        _FRAMES,
        [
            borrowing(4),
            borrowing(1),
            _COPY,
            replace(_COPY, name=f"np.copyto, {SLOTS} slots", measure=partial(copy, SHAPE, SLOTS)),
        ],
        [Ratio(0.8, "np.copyto"), Ratio(0.8, "np.copyto", "Broadcast to 1")],
    ),
    Row(
        "broadcast_copy",
        "Broadcast: 6 MB frames, copied out by four subscribers",
        _FRAMES,
        COPIED,
        [Ratio(1.3, "a Ring for each")],
    ),
    latest_row("6MB", shot),
    latest_row("64B", small),
    Row(
        "broadcast_steps",
        "A step out to four workers, and their replies back by wait",
        duration,
        [Contender("Broadcast and Rings", our_steps, "ours"), Contender("mp.Pipe", piped_steps)],
        [Ratio(1.5, "mp.Pipe")],
    ),
    Row(
        "wait_idle",
        "wait on idle rings",
        core_share,
        [
            Contender("100 rings", partial(idle_share, 100), "ours"),
            Contender("1,000 rings, a tenth of", lambda: idle_share(1000) / 10, "ours"),
        ],
        [Limit(0.01), Limit(0.01, "1,000 rings, a tenth of")],
        rounds=3,
    ),
]
