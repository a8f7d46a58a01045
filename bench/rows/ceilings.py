"""Builds ceilings.c for this processor and times its loops."""

import mmap
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cffi import FFI
from harness.processes import Team
from harness.timing import seconds_each, timed

SOURCE = Path(__file__).resolve().with_suffix(".c")
ROOT = SOURCE.parents[2]
DECLARATIONS = """
    void add_ones(int64_t *cell, uint64_t count);
    void at_stack_offset(size_t offset, void (*function)(void));
    size_t ring_bytes(uint64_t capacity);
    int ring_send(void *ring, uint64_t capacity, char *message, uint64_t count);
    int ring_receive(void *ring, uint64_t capacity, char *message, uint64_t count);
"""


def _build() -> tuple[FFI, Any]:
    library = f"{tempfile.mkdtemp()}/ceilings.so"
    flags = "-std=c11 -O3 -march=native -shared -fPIC -fno-semantic-interposition -I."
    command = shlex.split(
        f"{os.environ.get('CC', 'cc')} {flags} csrc/core/ring/ring.c csrc/os/linux.c"
    )
    subprocess.run([*command, SOURCE, "-o", library], cwd=ROOT, check=True)
    ffi = FFI()
    ffi.cdef(DECLARATIONS)
    return ffi, ffi.dlopen(library)


def at_stack_offset(offset: int, measure: Callable[[], float]) -> float:
    """Processes that the measurement forks keep that alignment of their stack."""
    ffi, lib = _build()
    figures: list[float] = []
    lib.at_stack_offset(offset, ffi.callback("void(void)", lambda: figures.append(measure())))
    return figures[0]


def add() -> float:
    ffi, lib = _build()

    def work(count: int) -> None:
        cell = ffi.new("int64_t *")
        lib.add_ones(cell, count)
        assert cell[0] == count

    return seconds_each(timed(work))


def ring_stream(message: bytes, last: bytes, capacity: int = 1 << 20) -> float:
    ffi, lib = _build()
    ring = ffi.from_buffer(mmap.mmap(-1, lib.ring_bytes(capacity)))

    def send(count: int) -> None:
        assert lib.ring_send(ring, capacity, message, count - 1) == 0
        assert lib.ring_send(ring, capacity, last, 1) == 0

    def receive(count: int) -> None:
        received = bytearray(len(last))
        assert lib.ring_receive(ring, capacity, ffi.from_buffer(received), count) == 0
        assert received == last

    with Team(lambda: send, lambda: receive) as team:
        return seconds_each(lambda count: team.run(count)[0])
