"""What a broadcast carries, how it is borrowed, and what it refuses."""

import asyncio
import os
import pickle
import queue
import struct
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomics import Broadcast, Closed, Corrupt, Counter, Publisher, RoleTaken, Subscriber

RECORDS = 4 * 128 + 256 * 128  # where the records start


@pytest.fixture
def channel():
    with Broadcast(capacity_bytes=4 << 20) as made:
        yield made


@pytest.fixture
def tx(channel):
    with channel.publisher() as end:
        yield end


@pytest.fixture
def rx(channel):
    with channel.subscriber() as end:
        yield end


@dataclass
class Shot:
    time: float
    frame: np.ndarray


class Plain:
    def __init__(self, frame):
        self.frame = frame


class Unloadable:
    def __init__(self, padding=None):
        self.padding = padding

    def __reduce__(self):
        return int, ("not a number",), self.padding


def borrowed(rx):
    with rx.borrow(0) as message:
        return pickle.loads(pickle.dumps(message))


MESSAGES = {
    "none": None,
    "empty": b"",
    "bytes that look like a pickle": pickle.dumps(1),
    "long bytes": bytes(range(256)) * 2000,
    "long text": "é" * 100_000,
    "bytearray": bytearray(b"abc"),
    "tuple": (1, 2.5, "three", [b"four"]),
    "set": {1, 2},
    "small array": np.arange(5),
    "scalar array": np.array(2.5),
    "strided": np.arange(60_000).reshape(200, 300)[::2, ::3],
    "fortran": np.asfortranarray(np.arange(60_000).reshape(200, 300)),
    "objects": np.array([{}, "a"], object),
    "batch": {"x": np.ones((64, 1000), "f4"), "y": np.arange(64), "jpeg": bytes(200_000)},
}


@pytest.mark.parametrize("message", MESSAGES.values(), ids=MESSAGES)
def test_every_subscriber_gets_the_message_however_it_reads(channel, tx, message):
    subscribers = [channel.subscriber(latest=latest) for latest in (False, True, False)]
    tx.put(message)
    for got in subscribers[0].get(), subscribers[1].get(), borrowed(subscribers[2]):
        assert type(got) is type(message)
        np.testing.assert_equal(got, message)


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize("size", [3, 100_000])
def test_a_copy_is_the_subscribers_own(channel, tx, latest, size):
    one, other, frame = channel.subscriber(latest=latest), channel.subscriber(), np.zeros(size)
    tx.put(frame)
    frame += 1
    got = one.get()
    got += 2
    assert (got == 2).all() and not other.get().any()


def test_tensors_travel_by_value(channel, tx, rx):
    torch = pytest.importorskip("torch")
    batch, newest = {"x": torch.rand(100, 100)}, channel.subscriber(latest=True)
    tx.put(batch)
    tx.put(batch)
    with rx.borrow() as lent:
        pass
    assert all(torch.equal(got["x"], batch["x"]) for got in (lent, rx.get(), newest.get()))


@given(st.lists(st.one_of(st.integers(0, 192), st.sampled_from("abcj")), max_size=80))
def test_it_behaves_as_a_list_for_each_subscriber(script):
    channel = Broadcast(capacity_bytes=512)
    tx, newest, unseen = channel.publisher(), channel.subscriber(latest=True), []
    owed = {channel.subscriber(): [] for _ in range(2)}
    for number, step in enumerate(script):
        if step == "j":
            leaving = next(iter(owed))
            del owed[leaving]
            leaving.close()
            owed[channel.subscriber()] = []
        elif isinstance(step, int):
            message = bytes([number]) * step
            try:
                tx.put_nowait(message)
            except queue.Full:
                assert any(owed.values())
                continue
            unseen[:] = [message]
            for messages in owed.values():
                messages.append(message)
        else:
            rx, messages = [*owed.items(), (newest, unseen)]["abc".index(step)]
            assert rx._is_ready() == bool(messages)
            if messages:
                assert rx.get_nowait() == messages.pop(0)
            else:
                with pytest.raises(queue.Empty):
                    rx.get_nowait()


def test_with_no_subscriber_put_never_waits_and_a_newcomer_starts_from_now(channel, tx):
    for _ in range(10):
        tx.put_nowait(bytes(channel.max_message))
    rx = channel.subscriber()
    tx.put("first")
    assert rx.get() == "first"


def _stream_back(channel, replies):
    with channel.subscriber() as rx:
        replies.increment(sum(rx))


def test_it_travels_and_iteration_ends_at_closed(processes, start_method):
    channel, total = Broadcast(capacity_bytes=1024), Counter()
    with channel.publisher() as tx:
        for _ in range(2):
            processes.start(_stream_back, channel, total, method=start_method)
        assert tx.wait_for_subscribers(2)
        for number in range(2000):
            tx.put(number)
    processes.join()
    assert total.value == 2 * sum(range(2000))


def test_awaiting(no_rechecks):
    channel = Broadcast(capacity_bytes=1024)

    async def publish():
        with channel.publisher() as tx:
            await tx.wait_for_subscribers_async(2)
            for number in range(200):
                await tx.put_async(number)

    async def collect(latest):
        with channel.subscriber(latest=latest) as rx:
            return [number async for number in rx]

    async def main():
        return await asyncio.gather(publish(), collect(False), collect(True))

    _, every, some = asyncio.run(main())
    assert every == list(range(200)) and some == sorted(set(some)) and some[-1] == 199


def test_threads_may_share_an_end(channel, rx):
    with ThreadPoolExecutor(4) as threads:
        takers = [threads.submit(lambda: [(a.min(), a.max()) for a in rx]) for _ in range(2)]
        with channel.publisher() as tx:
            list(threads.map(lambda number: tx.put(np.full(30_000, number)), range(200)))
        assert sorted(takers[0].result() + takers[1].result()) == [(n, n) for n in range(200)]


@pytest.mark.parametrize("size", [1, 100_000])
def test_borrowed_arrays_are_aligned_read_only_views(tx, rx, size):
    tx.put({"a": np.ones(size), "b": [Shot(1.5, np.ones(size, "u1"))]})
    start = rx._memory.address
    with rx.borrow() as message:
        for array in message["a"], message["b"][0].frame:
            assert array.size == size and array.all() and not array.flags.writeable
            assert 0 < array.ctypes.data - start < rx._memory.size and array.ctypes.data % 64 == 0
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.flags.writeable = True


def test_a_kept_array_never_shows_another_message():
    channel, kept, slices = Broadcast(capacity_bytes=4096), [], []
    with channel, channel.publisher() as tx, channel.subscriber() as rx:
        for number in range(20):
            tx.put([np.full(50, number), Plain(np.full((2, 5), number)), np.array(number)])
            with rx.borrow() as (array, plain, scalar):
                kept.append((array, plain.frame, scalar))
                slices.append(array[1:])
    assert [(a.size, b.size, int(c)) for a, b, c in kept] == [(0, 0, n) for n in range(20)]
    assert sum(each.sum() for each in slices) is not None  # The memory is still mapped.


class Flattening:
    def __init__(self, frame):
        self.frame = frame

    def __setstate__(self, state):
        self.frame = state["frame"].reshape(-1)


def data_frame(number):
    pandas = pytest.importorskip("pandas")
    return pandas.DataFrame({"a": np.full(20, number), f"b{number}": f"text {number}"})


def arrow_table(number):
    return pytest.importorskip("pyarrow").table({"a": [number] * 20})


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda number: Flattening(np.full((4, 5), number)), lambda each: each.frame.sum()),
        (data_frame, lambda each: each["a"].sum()),
        (arrow_table, lambda each: sum(each["a"].to_pylist())),
    ],
)
def test_an_object_that_does_more_than_hold_its_arrays_is_a_copy(make, read):
    channel, kept = Broadcast(capacity_bytes=1 << 14), []
    with channel.publisher() as tx, channel.subscriber() as rx:
        for number in range(50):
            tx.put((make(number), np.ones(9)))
            with rx.borrow() as (opaque, array):
                kept.append(opaque)
                assert not array.flags.writeable
    assert list(map(read, kept)) == [20 * number for number in range(50)]


@dataclass(frozen=True, slots=True)
class Frozen:
    frame: np.ndarray


Pair = namedtuple("Pair", "frame other")


def test_ordinary_holders_get_views(tx, rx):
    holders = [Frozen, Plain, lambda a: Pair(a, 1), lambda a: SimpleNamespace(frame=a)]
    tx.put(OrderedDict(each=[hold(np.ones(9)) for hold in holders]))
    with rx.borrow() as message:
        assert [each.frame.size for each in message["each"]] == [9] * 4
    assert [each.frame.size for each in message["each"]] == [0] * 4


@pytest.mark.parametrize("offset", [8, 144, 256], ids=["cut", "newest", "horizon"])
def test_nonsense_in_the_header_is_corrupt_and_not_a_wait(channel, tx, offset):
    rx = channel.subscriber(latest=True)
    tx.put(1)
    struct.pack_into("<Q", channel._memory, offset, (1 << 40) + 1)
    with pytest.raises(Corrupt):
        rx.get(0)


def test_the_classes_take_a_type():
    assert Broadcast[int](capacity_bytes=256).max_message == 64
    assert Publisher[int].__origin__ is Publisher and Subscriber[int].__args__ == (int,)


def test_a_borrowed_message_holds_its_room_and_an_exception_leaves_it(channel, tx, rx):
    frame = np.ones(channel.max_message - 1000, "u1")
    tx.put(frame)
    tx.put(frame * 2)
    with pytest.raises(KeyError), rx.borrow() as message:
        with pytest.raises(queue.Full):
            tx.put_nowait(frame)
        with pytest.raises(RuntimeError, match="inside a borrow block"):
            rx.get()
        raise KeyError
    with rx.borrow() as message:
        rx.close()
        with pytest.raises(queue.Full):
            tx.put_nowait(frame)
        assert (message == 1).all()
    tx.put_nowait(frame)


@pytest.mark.parametrize("padding", [None, {"array": np.ones(5000)}])
@pytest.mark.parametrize("how", ["get", "latest", "borrow", "next"])
def test_a_message_that_cannot_be_unpickled_fails_one_call(channel, tx, how, padding):
    rx = channel.subscriber(latest=how == "latest")
    read = {"borrow": borrowed, "next": next}.get(how, type(rx).get)
    tx.put(Unloadable(padding))
    with pytest.raises(ValueError, match="not a number"):
        read(rx)
    assert not rx._is_ready()
    tx.put("next")
    assert read(rx) == "next"


def test_what_cannot_be_sent_raises_and_sends_nothing(channel, tx, rx):
    limit = channel.max_message
    for message in bytes(limit + 1), {"frame": np.zeros(limit, "u1")}:
        with pytest.raises(ValueError, match=rf"message of \d+ bytes exceeds .* limit of {limit}"):
            tx.put(message)
    with pytest.raises(TypeError, match=r"Counter.*send its name"):
        tx.put({"hits": Counter()})
    with pytest.raises((pickle.PicklingError, AttributeError)):
        tx.put(lambda: None)
    tx.put(bytes(limit))
    assert len(rx.get()) == limit


def test_a_subscriber_past_the_limit(channel):
    subscribers = [channel.subscriber(latest=index % 2 == 0) for index in range(256)]
    with pytest.raises(RoleTaken, match="256 live subscribers, its limit"):
        channel.subscriber()
    subscribers.pop(100).close()
    subscribers.append(channel.subscriber())
    with channel.publisher() as tx:
        assert tx.wait_for_subscribers(256, 0) and channel.subscribers == 256
        with pytest.raises(ValueError, match="at most 256, not 257"):
            tx.wait_for_subscribers(257)
        tx.put("all")
    assert {rx.get() for rx in subscribers} == {"all"}


def test_other_bad_input(channel, tx, rx):
    with pytest.raises(TypeError, match=r"latest=True cannot borrow.*use get"):
        channel.subscriber(latest=True).borrow()
    with pytest.raises(TypeError, match="latest must be"):
        channel.subscriber(latest="no")
    with pytest.raises(ValueError, match="at least 256, not 0"):
        Broadcast(capacity_bytes=0)
    with pytest.raises(RoleTaken, match="live publisher"):
        channel.publisher()
    for end in tx, rx:
        with pytest.raises(TypeError, match="does not travel"):
            pickle.dumps(end)
    rx.close()
    with pytest.raises(ValueError, match="Subscriber is closed"):
        rx.get()


def test_a_forked_child_leaves_its_parents_ends_alone(processes, channel, tx, rx):
    def child(loan):
        for call in rx.get, lambda: tx.put(1):
            with pytest.raises(RuntimeError, match="inherited by fork"):
                call()
        loan.__exit__(None)
        rx.close()
        tx.close()

    tx.put("one")
    loan = rx.borrow()
    with loan:
        processes.join(processes.start(child, loan))
        assert channel._state()["unread_bytes"] > 0
    assert (channel.subscribers, channel._state()["publisher"]) == (1, "alive")


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize(("offset", "junk"), [(0, b"\7"), (4, b"\1"), (64, b"junk")])
def test_a_damaged_message_raises_corrupt(channel, tx, latest, offset, junk):
    rx = channel.subscriber(latest=latest)
    tx.put(np.ones(100))
    memoryview(channel._memory)[RECORDS + offset :][: len(junk)] = junk
    with pytest.raises(Corrupt):
        rx.get()


def test_every_stored_byte():
    channel = Broadcast(capacity_bytes=256)
    memory = memoryview(channel._memory)
    assert len(memory) == RECORDS + 256 + 128

    def words(offset, count, code="Q"):
        return struct.unpack_from(f"<{count}{code}", memory, offset)

    rx, newest = channel.subscriber(), channel.subscriber(latest=True)
    with pytest.raises(KeyError), channel.publisher() as tx:
        token = words(0, 1)[0] >> 16
        assert words(0, 1) == (token << 16 | 1 << 2 | 1,) and token
        tx.put(b"a" * 17)
        raise KeyError
    with channel.publisher() as tx:
        tx.put(None)
        assert words(RECORDS, 2) == (17 << 16 | 1, 1)
        assert memory[RECORDS + 16 : RECORDS + 33] == b"a" * 17
        assert words(RECORDS + 48, 2) == (4 << 16 | 0x200 | 2, 2)
        assert memory[RECORDS + 64 : RECORDS + 68] == b"\x80\x05N."
        assert words(0, 2) == (token << 16 | 2 << 2 | 1, 48 + 1) and words(16, 1, "I") == (2,)
        assert words(128, 3) == (80, 2, 48 + 1) and words(256, 2) == (256, 0)
        rx.get()
        assert words(512, 2) == (token << 16 | 3, 48) and words(640, 1) == (token << 16 | 2,)
        rx.close()
        assert words(512, 1) == (0,)

        tx.put(b"b" * 64)
        tx.put(b"c" * 64)
        tx.put(b"d" * 8)  # It does not fit in the last 16 bytes.
        assert words(RECORDS + 240, 1) == (0x100,) and words(RECORDS, 2) == (8 << 16 | 1, 5)

        (turns,) = words(384, 1)
        struct.pack_into("<Q", memory, 384, turns + 1)  # A latest subscriber wants a turn.
        tx.put(b"e" * 8)
        assert words(RECORDS + 32, 2) == words(RECORDS + 256, 2) == (8 << 16 | 0x400 | 1, 6)
        assert memory[RECORDS + 272 : RECORDS + 280] == b"e" * 8
        assert words(264, 1) == (288 + 1,) and words(384, 1) == (turns + (1 << 32 | 1 << 16),)
    assert words(0, 1) == (token << 16 | 2 << 2 | 2,)
    newest.close()


def test_closed_carries_the_end_and_holds_until_a_successor(channel, rx):
    channel.publisher().close()
    for _ in range(2):
        with pytest.raises(Closed) as caught:
            rx.get()
        assert caught.value.end is rx
    assert not rx.wait_for_peer(0)
    with channel.publisher() as tx:
        assert rx.wait_for_peer(0)
        tx.put(os.getpid())
        assert rx.get() == os.getpid()


def test_entering_an_open_block_again_raises_and_leaves_it_open():
    async def enter(block):
        async with block:
            pass

    with Broadcast() as channel, channel.publisher() as tx, channel.subscriber() as rx:
        tx.put(np.arange(4))
        tx.put("next")
        with (block := rx.borrow()) as array:
            with pytest.raises(RuntimeError, match="block is in use"), block:
                pass
            with pytest.raises(RuntimeError, match="block is in use"):
                asyncio.run(enter(block))
            assert array.tolist() == [0, 1, 2, 3]
        with block as message:
            assert (message, array.size) == ("next", 0)
