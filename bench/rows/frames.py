"""Large arrays through a Ring and a Queue."""

import math
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from harness.model import Contender, Limit, Ratio, Row, bandwidth, duration, size
from harness.processes import FORK, scratch_name
from harness.timing import effort, seconds_each, timed
from harness.usage import growth
from numpy.typing import NDArray

from atomics import Ring

from .channels import MP_QUEUE, QUEUE, Channel, Ends, both_ends, ring_ends
from .traffic import stream, streaming

Frame = NDArray[np.uint8]
Shape = tuple[int, ...]

SHAPES = {"4KiB": (64, 64), "1MiB": (1024, 1024), "6MB": (1080, 1920, 3)}
SLOTS = 8  # every bounded channel has room for this many frames
LAST_PIXEL = 2


def _capacity(frame: Frame) -> int:
    return SLOTS * (frame.nbytes + 512)  # with room for each frame's header


def _ring(frame: Frame) -> Ends:
    return ring_ends(Ring(capacity_bytes=_capacity(frame)))


def _ring_and_array(frame: Frame) -> Ends:
    producer, consumer = _ring(frame)
    return producer, lambda: (consumer(), np.empty_like(frame))


def _dejaq(frame: Frame) -> Ends:
    from dejaq import DejaQueue

    return both_ends(DejaQueue(_capacity(frame), name=scratch_name()))


def _global_buffer(frame: Frame) -> Ends:
    """It overwrites when full, so a semaphore holds the writer back."""
    import global_buffer

    name, free = scratch_name(), FORK.Semaphore(SLOTS)
    schema = global_buffer.ArraySpec(dtype=frame.dtype.name, shape=frame.shape)
    writer = global_buffer.create(name=name, schema=schema, capacity=SLOTS)
    reader = global_buffer.attach(name)
    return lambda: (writer, free), lambda: (reader, free, np.empty_like(frame))


COPYING = Channel("Ring", _ring, "tx.put_array(message)", "received = rx.get_array()", "ours")
DEFAULT_RING = replace(COPYING, open=lambda _: ring_ends(Ring()))
INTO = Channel(
    "Ring, out=",
    _ring_and_array,
    "tx.put_array(message)",
    "received = rx[0].get_array(out=rx[1])",
    "ours",
)
BORROWING = replace(
    COPYING, name="Ring, borrowed", receive="with rx.borrow_array() as a: received = a.item(-1)"
)
IN_PLACE = replace(
    BORROWING,
    send="with tx.reserve_array(message.shape, 'uint8') as a: a.flat[-1] = message.item(-1)",
)
DEJAQ = Channel("dejaq", _dejaq, needs="dejaq")
GLOBAL_BUFFER = Channel(
    "global-buffer",
    _global_buffer,
    "tx[1].acquire(); tx[0].write(message)",
    "received = rx[0].next(); rx[1].release()",
    needs="global_buffer",
)
GLOBAL_BUFFER_INTO = replace(
    GLOBAL_BUFFER,
    name="global-buffer, next_into",
    receive="rx[0].next_into(received := rx[2]); rx[1].release()",
)


def _frames(shape: Shape) -> tuple[Frame, Frame]:
    return np.ones(shape, "uint8"), np.full(shape, LAST_PIXEL, "uint8")


def frame_stream(channel: Channel, shape: Shape, expected: Any = None) -> float:
    """Even the first warm-up goes once round the memory, so no page is touched first when timed."""
    return stream(channel, *_frames(shape), expected, least=SLOTS + 1)


def copy(shape: Shape, slots: int) -> float:
    source = np.ones(shape, "uint8")
    targets = [np.zeros_like(source) for _ in range(slots)]

    def work(count: int) -> None:
        for _, target in zip(range(count), cycle(targets)):
            np.copyto(target, source)

    seconds = seconds_each(timed(work), slots)
    assert all(np.array_equal(target, source) for target in targets)
    return seconds


def memory_growth() -> float:
    dropping = replace(COPYING, receive="received = rx.get_array().item(-1)")
    with streaming(dropping, *_frames(SHAPES["1MiB"]), LAST_PIXEL) as send:
        return growth(send, effort.of(100_000))


def in_message(channel: Channel) -> Channel:
    return replace(
        channel,
        send="tx.put({'camera': 1, 'pixels': message})",
        receive="received = rx.get()['pixels']",
    )


def rows_of(label: str) -> list[Row]:
    shape = SHAPES[label]
    unit, name = bandwidth(math.prod(shape)), f"{label[0]} {label[1:]}"
    copying = COPYING, INTO, MP_QUEUE, GLOBAL_BUFFER, GLOBAL_BUFFER_INTO, DEJAQ
    return [
        Row(
            f"frames_copy_{label}",
            f"Ring: {name} frames, copied in and out",
            unit,
            [channel.doing(frame_stream, shape) for channel in copying],
            [
                Ratio(1, ours=INTO.name, headline=label == "6MB"),
                Ratio(1, GLOBAL_BUFFER.name),
                Ratio(15, "mp.Queue"),
            ],
        ),
        Row(
            f"frames_borrow_{label}",
            f"Ring: {name} frames, copied in and borrowed",
            unit,
            [
                BORROWING.doing(frame_stream, shape, LAST_PIXEL),
                Contender("np.copyto", partial(copy, shape, 1), "reference"),
                Contender(f"np.copyto, {SLOTS} slots", partial(copy, shape, SLOTS), "reference"),
            ],
            [Ratio(0.85, "np.copyto")],
        ),
    ]


ROWS = [
    Row(
        "ring_small_array",
        "Ring: 1 KB arrays",
        duration,
        [c.doing(frame_stream, (1024,)) for c in (DEFAULT_RING, MP_QUEUE)],
        [Ratio(15, "mp.Queue")],
    ),
    *rows_of("1MiB"),
    *rows_of("6MB"),
    Row(
        "frames_in_place",
        "Ring: reserve_array to borrow_array, touching one pixel",
        duration,
        [
            replace(IN_PLACE, name=f"{label} frames").doing(frame_stream, shape, LAST_PIXEL)
            for label, shape in reversed(SHAPES.items())
        ],
        [Ratio(1 / 1.25, "4KiB frames")],
    ),
    Row(
        "frames_memory",
        "Memory gained over 100,000 frames of 1 MiB",
        size,
        [Contender("Ring", memory_growth, "ours")],
        [Limit(2 << 20)],
        rounds=1,
    ),
    Row(
        "queue_arrays",
        "Queue: messages holding a 6 MB array",
        bandwidth(math.prod(SHAPES["6MB"])),
        [
            in_message(channel).doing(frame_stream, SHAPES["6MB"])
            for channel in (QUEUE, MP_QUEUE, DEJAQ)
        ],
        [Ratio(8, "mp.Queue")],
    ),
]
