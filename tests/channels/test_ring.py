"""Bytes through a ring."""

import array
import itertools
import queue
import random
import struct
import zlib

import numpy as np
import pytest
from support import PATIENCE

from atomics import AtomicsError, Corrupt, PeerLost, Ring
from atomics._os.native import RING_LAYOUT


def ends(capacity_bytes=256):
    ring = Ring(capacity_bytes=capacity_bytes)
    return ring, ring.producer(), ring.consumer()


def test_any_bytes_like_object_arrives_as_bytes():
    ring, tx, rx = ends()
    messages = [b"", bytearray(b"ab"), memoryview(b"xcdx")[1:3], array.array("H", [1]), np.ones(2)]
    for message in messages:
        tx.put(message)
    assert ring.qsize() == 5
    received = [rx.get() for _ in messages]
    assert received == [bytes(message) for message in messages]
    assert {type(message) for message in received} == {bytes} and ring.qsize() == 0


def test_full_and_empty():
    _, tx, rx = ends(16)
    with pytest.raises(queue.Empty):
        rx.get_nowait()
    tx.put_nowait(b"")
    tx.put_nowait(b"")
    with pytest.raises(queue.Full):
        tx.put_nowait(b"")
    assert rx.get_nowait() == b""
    tx.put_nowait(b"")


@pytest.mark.parametrize(
    ("capacity", "error"),
    [(0, ValueError), (-1, ValueError), (2**60, ValueError), (64.0, TypeError), ("1M", TypeError)],
)
def test_a_bad_capacity(capacity, error):
    with pytest.raises(error, match="capacity_bytes must be"):
        Ring(capacity_bytes=capacity)


def test_the_capacity_is_keyword_only():
    with pytest.raises(TypeError, match="positional"):
        Ring(1024)


@pytest.mark.parametrize("message", ["text", 5, None, [1], memoryview(b"abcd")[::2]])
def test_a_message_of_the_wrong_type_sends_nothing(message):
    ring, tx, _ = ends()
    for put in tx.put, tx.put_nowait, lambda each: tx.put_many([each]):
        with pytest.raises((TypeError, BufferError), match=r"bytes-like|contiguous"):
            put(message)
    assert ring.qsize() == 0


def test_a_message_that_can_never_fit_raises_at_once_with_both_sizes():
    ring, tx, _ = ends()
    tx.put_many([bytes(120)] * 2)
    large = bytes(ring.max_message + 1)
    for put in tx.put, lambda m: tx.put_many([m]), lambda m: tx.reserve(len(m)).__enter__():
        with pytest.raises(ValueError, match="121 bytes exceeds this ring's limit of 120"):
            put(large)
    assert ring.qsize() == 2


@pytest.mark.parametrize("capacity", [16, 100, 256, 1000])
def test_the_largest_message_fits_at_every_offset(capacity):
    for steps in range(capacity // 4 + 2):
        ring = Ring.from_buffer(bytearray(Ring.buffer_size(capacity)))
        tx, rx = ring.producer(), ring.consumer()
        for _ in range(steps):
            tx.put(b"")
            rx.get()
        largest = random.Random(steps).randbytes(ring.max_message)
        tx.put_nowait(largest)
        assert rx.get_nowait() == largest and len(largest) >= capacity // 2 - 8


def test_large_messages_between_processes(processes):
    ring = Ring()
    sizes = [ring.max_message, 1, 128 * 1024, 128 * 1024 - 1, 300_001] * 4
    messages = [random.Random(n).randbytes(size) for n, size in enumerate(sizes)]

    def produce():
        with ring.producer() as tx:
            for message in messages:
                tx.put(message)
            tx.put_many(messages)

    processes.start(produce)
    assert list(ring.consumer()) == messages * 2


def test_the_message_count_wraps():
    memory = bytearray(Ring.buffer_size(256))
    for index in 128, 256:
        struct.pack_into("Q", memory, index, (RING_LAYOUT.max_count - 1) << 36)
    ring = Ring.from_buffer(memory)
    ring.producer().put_many(messages := [b"a", b"b", b"c", b"d"])
    assert ring.qsize() == 4 and ring.consumer().get_many(9) == messages


def test_get_many_returns_what_is_there_up_to_the_limit():
    _, tx, rx = ends()
    tx.put_many(b"%d" % n for n in range(5))
    tx.put_many([])
    assert [rx.get_many(2), rx.get_many(2**70)] == [[b"0", b"1"], [b"2", b"3", b"4"]]
    for limit, error in (0, ValueError), (1.0, TypeError), (None, TypeError):
        with pytest.raises(error, match="limit must be"):
            rx.get_many(limit)


def failing_source():
    yield from (b"a", b"b")
    raise KeyError


@pytest.mark.parametrize(
    ("batch", "error", "sent"),
    [
        (lambda: [bytes(56)] * 9, queue.Full, 4),
        (lambda: itertools.repeat(b""), queue.Full, 32),
        (lambda: [b"a", "text", b"c"], TypeError, 1),
        (lambda: [b"a", b"b", bytes(999)], ValueError, 2),
        (failing_source, KeyError, 2),
        (lambda: None, TypeError, 0),
    ],
)
def test_a_failed_batch_says_how_many_went(batch, error, sent):
    ring, tx, _ = ends()
    with pytest.raises(error) as caught:
        tx.put_many(batch(), timeout=0)
    assert caught.value.sent == ring.qsize() == sent


def test_a_source_may_reuse_its_buffer():
    def source(buffer):
        for buffer[0] in range(3):
            yield buffer

    _, tx, rx = ends()
    tx.put_many(source(bytearray(1)))
    assert rx.get_many(9) == [b"\0", b"\1", b"\2"]


def test_reserve_publishes_on_leaving_the_block_normally():
    ring, tx, rx = ends()
    with pytest.raises(KeyError), tx.reserve(3) as view:
        view[:] = b"bad"
        raise KeyError
    with tx.reserve(4) as view:
        view[:] = b"good"
        assert ring.qsize() == 0
    assert rx.get_many(9) == [b"good"]
    with pytest.raises(ValueError, match="released"):
        view[0] = 0
    for nbytes, error in (-1, ValueError), (2**64, ValueError), (1.0, TypeError):
        with pytest.raises(error, match="nbytes must be"):
            tx.reserve(nbytes)


def test_borrow_consumes_on_leaving_the_block_normally():
    ring, tx, rx = ends()
    tx.put(b"kept")
    with pytest.raises(TypeError, match="read-only"), rx.borrow() as view:
        view[0] = 0
    with rx.borrow() as view:
        assert view == b"kept" and ring.qsize() == 1
    assert ring.qsize() == 0
    with pytest.raises(ValueError, match="released"):
        bytes(view)


def test_a_borrowed_message_is_not_overwritten():
    _, tx, rx = ends()
    tx.put(b"borrowed")
    with rx.borrow() as view:
        with pytest.raises(queue.Full):
            tx.put_many(itertools.repeat(b"overflow"), timeout=0)
        assert view == b"borrowed"


def test_a_slice_of_a_view_outlives_everything():
    ring, tx, rx = ends()
    tx.put(b"kept")
    with ring, tx, rx, rx.borrow() as view:
        part = view[1:]
    assert part == b"ept"


def test_the_wrong_getter_leaves_the_message():
    _, tx, rx = ends(1024)
    tx.put(b"bytes")
    tx.put_array(np.arange(3))
    tx.close()
    with pytest.raises(TypeError, match="is bytes"):
        rx.get_array()
    assert rx.get_many(9) == [b"bytes"]
    for get in rx.get, lambda: rx.get_many(9), rx.borrow().__enter__:
        with pytest.raises(TypeError, match="is an array"):
            get()
    assert [each.tolist() for each in rx] == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("offset", "word"),
    [
        (128, 2**64 - 1),
        (128, 1 << 36 | 4096),
        (128, 9 << 36 | 16),
        (384, 0),
        (384, 2**64 - 255),
        (384, 200 << 8 | 1),
        (384, 5),
    ],
    ids=["tail", "position", "count", "no kind", "huge length", "long length", "skip"],
)
def test_a_scribbled_index_or_record_is_corrupt_and_consumes_nothing(offset, word):
    memory = bytearray(Ring.buffer_size(256))
    ring = Ring.from_buffer(memory)
    tx, rx = ring.producer(), ring.consumer()
    tx.put(b"message")
    intact = memory[offset : offset + 8]
    struct.pack_into("Q", memory, offset, word)
    for get in rx.get, lambda: rx.get_many(2), rx.borrow().__enter__, rx.__next__:
        with pytest.raises(Corrupt, match="damaged"):
            get()
    memory[offset : offset + 8] = intact
    assert rx.get_nowait() == b"message"


def test_random_scribbles_raise_only_our_errors():
    outcomes = set()
    for seed in range(1500):
        rng = random.Random(seed)
        memory = bytearray(Ring.buffer_size(128)) + b"guard"
        ring = Ring.from_buffer(memory)
        tx, rx = ring.producer(), ring.consumer()
        tx.put_many([b"abc", b"", bytes(20)])
        for _ in range(rng.randint(1, 4)):
            word = rng.choice([0, 8, 16, 128, 256, 384, 400, 408])
            memory[word + rng.choice([0, 0, 1, 4, 7])] = rng.choice([0, 1, 8, rng.randrange(256)])
        calls = [rx.get_nowait, ring.qsize, ring.producer, ring.consumer]
        for call in rng.choices([*calls, lambda tx=tx: tx.put_nowait(bytes(40))], k=12):
            try:
                call()
            except (AtomicsError, queue.Empty, queue.Full, TypeError) as error:
                outcomes.add(type(error))
        assert memory.endswith(b"guard")
    assert {Corrupt, PeerLost, queue.Full} <= outcomes


BATCH = 10_000


def numbered_batches(count):
    """How to cut each batch into messages of 8 to 59 bytes: a number, then random filler."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(8, 60, BATCH)
    layout = struct.Struct("".join(f"{size}s" for size in sizes))
    starts = np.cumsum(sizes) - sizes
    number_bytes = starts[:, None] + np.arange(8)
    for first in range(0, count, BATCH):
        content = rng.bit_generator.random_raw(layout.size // 8 + 1).view("uint8")[: layout.size]
        content[number_bytes] = np.arange(first, first + BATCH).view("uint8").reshape(-1, 8)
        yield layout, content


def test_ten_million_messages_arrive_whole_and_in_order(processes):
    count, ring = 10_000_000, Ring(capacity_bytes=100_000)

    def produce():
        with ring.producer() as tx:
            for layout, content in numbered_batches(count):
                tx.put_many(layout.unpack(content))
                tx.put(zlib.crc32(content).to_bytes(4))

    def receive(limit):
        messages = []
        while len(messages) < limit:
            messages += rx.get_many(limit - len(messages), PATIENCE)
        return messages

    processes.start(produce)
    rx = ring.consumer()
    for layout, content in numbered_batches(count):
        *messages, checksum = receive(BATCH + 1)
        assert zlib.crc32(b"".join(messages)).to_bytes(4) == checksum
        same = tuple(messages) == layout.unpack(content)
        assert same
    assert list(rx) == []


@pytest.mark.usefixtures("no_rechecks")
@pytest.mark.parametrize(("capacity", "count"), [(64, 10_000), (4096, 200_000)])
def test_single_messages_lose_no_wake_up(capacity, count, processes):
    ring = Ring(capacity_bytes=capacity)

    def message(number):
        return number.to_bytes(3) * (number % 9)

    def produce():
        with ring.producer() as tx:
            for number in range(count):
                tx.put(message(number))

    processes.start(produce)
    pairs = zip(ring.consumer(), map(message, range(count)), strict=True)
    assert all(received == sent for received, sent in pairs)
