"""Small messages through a Ring, and what its reader costs while it waits."""

from dataclasses import replace
from functools import partial

from harness.model import Contender, Limit, Ratio, Row, core_share, duration, rate

from . import ceilings
from .channels import (
    CLOUDTOID,
    CLOUDTOID_BLOCKING,
    FASTER_FIFO,
    MP_QUEUE,
    PIPE,
    PYZMQ,
    RING,
    ZEROQ,
    Channel,
)
from .traffic import reader_share, round_trip, stream

MESSAGE, LAST = b"m" * 64, b"z" * 64
BATCH = 256


def _batched(channel: Channel, send: str, receive_some: str) -> Channel:
    """Here `message` is a batch, and `receive_some` sets `some` to at most `left` messages."""
    receive = f"left = {BATCH}\nwhile left:\n    {receive_some}\n    left -= len(some)\n"
    return replace(
        channel,
        name=f"{channel.name} batches",
        open=lambda batch: channel.open(batch[0]),
        send=send,
        receive=receive + "received = some[-1]",
        role="ours" if channel.role == "ours" else "reference",
    )


def batch_stream(channel: Channel) -> float:
    batch = [MESSAGE] * BATCH
    return stream(channel, batch, [*batch[1:], LAST], LAST) / BATCH


BATCHED = [
    _batched(RING, "tx.put_many(message)", "some = rx.get_many(left)"),
    _batched(FASTER_FIFO, "tx.put_many(message)", "some = rx.get_many(max_messages_to_get=left)"),
    _batched(
        CLOUDTOID,
        "rest = message\nwhile rest: rest = rest[tx.try_send_batch(rest):]",
        "some = [rx.try_receive() or rx.receive() for _ in range(left)]",
    ),
]
SPINNING_CLOUDTOID = replace(
    CLOUDTOID,
    name="cloudtoid, spinning",
    receive="while not (received := rx.try_receive()): pass",
    role="reference",
)
# A process starts with its stack at any of these places in a cache line.
ALIGNED = [
    Contender(
        f"Ring, stack at {offset}",
        partial(ceilings.at_stack_offset, offset, partial(stream, RING, MESSAGE, LAST)),
        "ours",
    )
    for offset in (0, 16, 32, 48)
]
BLOCKING = [RING, PIPE, MP_QUEUE, CLOUDTOID_BLOCKING, FASTER_FIFO, PYZMQ]

ROWS = [
    Row(
        "ring_stream",
        "Ring: 64-byte messages",
        rate,
        [
            *(
                channel.doing(stream, MESSAGE, LAST)
                for channel in (RING, MP_QUEUE, PIPE, ZEROQ, CLOUDTOID, PYZMQ, FASTER_FIFO)
            ),
            *ALIGNED,
            *(channel.doing(batch_stream) for channel in BATCHED),
            Contender("C ring", partial(ceilings.ring_stream, MESSAGE, LAST), "reference"),
        ],
        [
            Ratio(5, headline=True),
            *(Ratio(5, ours=contender.name) for contender in ALIGNED),
            Ratio(5, ours="Ring batches"),
            Ratio(1, "Ring", ours="Ring batches"),
        ],
    ),
    Row(
        "ring_round_trip",
        "Ring: blocking round trip",
        duration,
        [channel.doing(round_trip, MESSAGE) for channel in (*BLOCKING, SPINNING_CLOUDTOID)],
        [Ratio(8, headline=True)],
    ),
    Row(
        "ring_one_cpu",
        "Ring: blocking round trip with both ends on one CPU",
        duration,
        [channel.doing(round_trip, MESSAGE) for channel in (RING, PIPE, CLOUDTOID_BLOCKING)],
        [Ratio(1, "mp.Pipe")],
        cpus=1,
    ),
    Row(
        "ring_reader_blocked",
        "A reader with nothing to read for half a second",
        core_share,
        [channel.doing(reader_share, MESSAGE, 0.5, 1) for channel in (RING, CLOUDTOID_BLOCKING)],
        [Limit(0.005)],
        rounds=3,
    ),
    Row(
        "ring_reader_trickle",
        "A reader given one message every 5 ms",
        core_share,
        [c.doing(reader_share, MESSAGE, 0.005, 100) for c in (RING, PIPE, CLOUDTOID_BLOCKING)],
        [Limit(0.05)],
        rounds=3,
    ),
]
