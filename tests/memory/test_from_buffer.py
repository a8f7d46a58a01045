"""Objects that live in the user's own memory."""

import mmap
import pickle
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from kinds import KINDS
from support import run_python

from atomics import AbortFlag, Atomic, AtomicArray, Corrupt, Counter, Ring

# The class, its options for from_buffer, and its size.
HOMES = {
    "Atomic": (Atomic, {}, Atomic.buffer_size()),
    "Counter": (Counter, {}, Counter.buffer_size()),
    "AbortFlag": (AbortFlag, {}, AbortFlag.buffer_size()),
    "Ring": (Ring, {"capacity_bytes": 64}, Ring.buffer_size(64)),
    "AtomicArray": (AtomicArray, {"shape": 3}, AtomicArray.buffer_size(3)),
}


class Home:
    def __init__(self, label):
        self.cls, self.options, self.size = HOMES[label]
        self.kind = KINDS[label]

    def place(self, buffer, offset=0):
        return self.cls.from_buffer(buffer, offset, **self.options)


@pytest.fixture(params=HOMES)
def home(request):
    return Home(request.param)


def test_zeroes_are_fresh_and_only_the_stated_bytes_are_used(home):
    buffer = bytearray(b"\xff" * 64 + bytes(home.size) + b"\xff" * 64)
    first, second = home.place(buffer, 64), home.place(buffer, 64)
    assert not home.kind.is_marked(second)
    home.kind.mark(first)
    assert home.kind.is_marked(second)
    assert buffer[:64] == buffer[-64:] == b"\xff" * 64
    assert (first.name, first.segment_name, first.created) == (None, None, False)


def mark_in_block(block_name):
    block = SharedMemory(block_name)
    for index, label in enumerate(HOMES):
        with Home(label).place(block.buf, 1024 * index) as shared:
            KINDS[label].mark(shared)
    block.close()


def test_in_shared_memory_between_processes(processes):
    block = SharedMemory(create=True, size=1024 * len(HOMES))
    try:
        processes.join(processes.start(mark_in_block, block.name, method="spawn"))
        for index, label in enumerate(HOMES):
            with Home(label).place(block.buf, 1024 * index) as shared:
                assert KINDS[label].is_marked(shared)
        block.close()
    finally:
        block.unlink()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda memory: memory,
        memoryview,
        lambda memory: np.frombuffer(memory, "int64").reshape(2, -1),
        lambda memory: np.ndarray(4096, "uint8", memory)[8:],
    ],
    ids=["mmap", "memoryview", "frombuffer", "ndarray"],
)
def test_a_handle_pins_its_buffer_until_closed(home, wrap):
    memory = mmap.mmap(-1, 4096)
    with home.place(wrap(memory)) as shared:
        with pytest.raises(BufferError):
            memory.close()
        home.kind.mark(shared)
        assert home.kind.is_marked(shared)
    memory.close()


def test_a_rings_end_pins_the_buffer_too():
    memory = mmap.mmap(-1, 4096)
    with Ring.from_buffer(memory) as ring:
        tx = ring.producer()
    with pytest.raises(BufferError):
        memory.close()
    tx.put(b"still mapped")
    tx.close()
    memory.close()


def test_a_handle_left_open_at_exit_does_not_crash():
    source = """
        import atomics, mmap
        ring = atomics.Ring.from_buffer(mmap.mmap(-1, 4096))
        tx = ring.producer()
        print(ring.qsize())
    """
    assert run_python(source) == "0\n"


def test_it_refuses_to_pickle(home):
    with pytest.raises(TypeError, match="call from_buffer on the other side"):
        pickle.dumps(home.place(bytearray(home.size)))


@pytest.mark.parametrize(
    ("offset", "error", "message"),
    [
        (4, ValueError, "misaligned"),
        (4096, ValueError, "too short"),
        (8192, ValueError, "too short"),
        (-8, ValueError, "negative"),
        (8.0, TypeError, "integer"),
    ],
)
def test_a_bad_offset_leaves_the_buffer_unchanged_and_unpinned(home, offset, error, message):
    memory = mmap.mmap(-1, 4096)
    with pytest.raises(error, match=message) as caught:
        home.place(memory, offset)
    assert memory[:] == bytes(4096)
    memory.close()  # while the traceback lives
    assert caught.tb


def test_a_bad_buffer(home):
    for buffer, error, message in [
        (bytearray(home.size - 1), ValueError, "too short"),
        (bytes(4096), ValueError, "read-only"),
        (mmap.mmap(-1, 4096, access=mmap.ACCESS_READ), ValueError, "read-only"),
        (np.zeros(4096)[::2], ValueError, "not contiguous"),
        (np.zeros(4096, object), TypeError, "Python objects"),
        ("text", TypeError, "bytes-like"),
    ]:
        with pytest.raises(error, match=message):
            home.place(buffer)


def test_a_narrow_cell_needs_only_its_own_alignment_and_spares_its_neighbours():
    array = np.array([1, 255, 3], "uint8")
    Atomic.from_buffer(array, 1, "uint8").fetch_add(1)
    assert array.tolist() == [1, 0, 3]


def test_a_rings_capacity_is_that_of_the_ring_there_or_else_what_fits():
    buffer = bytearray(Ring.buffer_size(256) + 15)
    assert Ring.from_buffer(bytearray(buffer)).capacity_bytes == 256
    Ring.from_buffer(buffer, capacity_bytes=64)
    assert Ring.from_buffer(buffer).capacity_bytes == 64
    with pytest.raises(ValueError, match="64, not 128"):
        Ring.from_buffer(buffer, capacity_bytes=128)


def test_a_buffer_that_holds_something_else_is_not_a_ring():
    with pytest.raises(Corrupt, match="neither zeroes nor a ring"):
        Ring.from_buffer(bytearray(b"\xab" * 4096))
