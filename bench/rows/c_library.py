"""A Ring through the public C header."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cffi import FFI
from harness.model import Contender, Ratio, Row, duration, rate
from harness.processes import Team, scratch_name
from harness.timing import loop, seconds_each

from atomics import Ring
from atomics._cli.config import FOLDER

from . import ceilings
from .channels import RING
from .ring import LAST, MESSAGE
from .traffic import stream

ffi = FFI()
ffi.cdef("""
    int atomics_producer_open(const char *name, double seconds, void **tx);
    int atomics_consumer_open(const char *name, double seconds, void **rx);
    int send_bytes(void *tx, const char *message, size_t size, uint64_t count);
    int receive_bytes(void *rx, char *buffer, size_t size, uint64_t count);
    int send_frames(void *tx, int64_t size, uint64_t count);
    int receive_frames(void *rx, uint64_t count);
""")

Work = Callable[[int], None]
Side = Callable[[Any, Ring], Work]


def _build() -> Any:
    library, source = f"{tempfile.mkdtemp()}/loops.so", Path(__file__).with_suffix(".c")
    flags = ["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{FOLDER}", f"-L{FOLDER}", "-latomics"]
    subprocess.run(["cc", source, "-o", library, *flags], check=True)
    return ffi.dlopen(library)


def _claim(opener: Any, ring: Ring) -> Any:
    end = ffi.new("void **")
    assert opener(str(ring.name).encode(), 0, end) == 0
    return end[0]


def c_sender(lib: Any, ring: Ring) -> Work:
    tx = _claim(lib.atomics_producer_open, ring)

    def send(count: int) -> None:
        assert lib.send_bytes(tx, MESSAGE, len(MESSAGE), count - 1) == 0
        assert lib.send_bytes(tx, LAST, len(LAST), 1) == 0

    return send


def c_receiver(lib: Any, ring: Ring) -> Work:
    rx, received = _claim(lib.atomics_consumer_open, ring), bytearray(len(LAST))

    def receive(count: int) -> None:
        assert lib.receive_bytes(rx, ffi.from_buffer(received), len(received), count) == 0
        assert received == LAST

    return receive


def python_receiver(lib: Any, ring: Ring) -> Work:
    run = loop(RING.receive, rx=ring.consumer())

    def receive(count: int) -> None:
        assert run(count)["received"] == LAST

    return receive


def frame_sender(size: int, lib: Any, ring: Ring) -> Work:
    tx = _claim(lib.atomics_producer_open, ring)

    def send(count: int) -> None:
        assert lib.send_frames(tx, size, count) == 0

    return send


def frame_receiver(lib: Any, ring: Ring) -> Work:
    rx = _claim(lib.atomics_consumer_open, ring)

    def receive(count: int) -> None:
        assert lib.receive_frames(rx, count) == 0

    return receive


def between(sender: Side, receiver: Side, capacity: int | None = None) -> float:
    lib = _build()
    with (
        Ring(capacity_bytes=capacity, name=scratch_name(), persist=False) as ring,
        Team(partial(sender, lib, ring), partial(receiver, lib, ring)) as team,
    ):
        return seconds_each(lambda count: team.run(count)[0])


def frames(size: int) -> float:
    """The ring holds four frames of either size."""
    return between(partial(frame_sender, size), frame_receiver, 4 * (size + 256))


ROWS = [
    Row(
        "c_stream",
        "Ring from C: 64-byte messages",
        rate,
        [
            Contender("C to C", partial(between, c_sender, c_receiver), "ours"),
            Contender("C to Python", partial(between, c_sender, python_receiver), "ours"),
            Contender("core alone", partial(ceilings.ring_stream, MESSAGE, LAST), "reference"),
            Contender("Python to Python", partial(stream, RING, MESSAGE, LAST), "reference"),
        ],
        [Ratio(0.9, "core alone"), Ratio(1, "Python to Python", ours="C to Python")],
    ),
    Row(
        "c_frames_in_place",
        "Ring from C: frames written and read in place",
        duration,
        [
            Contender("6MB frames", partial(frames, 1080 * 1920 * 3), "ours"),
            Contender("4KiB frames", partial(frames, 4096), "reference"),
        ],
        [Ratio(0.8, "4KiB frames")],
    ),
]
