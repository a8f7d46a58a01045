import gc
import queue

import numpy as np
import pytest
from array_kinds import KINDS, assert_same
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import die

from atomics import Corrupt, PeerLost, Ring, SharedArray


@pytest.fixture
def ends():
    with Ring(capacity_bytes=8192) as ring, ring.producer() as tx, ring.consumer() as rx:
        yield tx, rx


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_arrives_as_sent_by_every_route(ends, kind):
    (tx, rx), sent = ends, KINDS[kind]
    tx.put_array(sent)
    tx.put_array(sent)
    with tx.reserve_array(sent.shape, sent.dtype) as place:
        assert place.ctypes.data % 64 == 0
        place[...] = sent

    owned = rx.get_array()
    assert_same(owned, sent)
    assert owned.flags.writeable and owned.flags.owndata and owned.flags.aligned
    assert owned.flags.fnc == sent.flags.fnc
    with rx.borrow_array() as view:
        assert_same(view, sent)
        assert view.ctypes.data % 64 == 0 and not view.flags.writeable
    assert_same(next(rx), sent)


@given(st.lists(hnp.arrays(hnp.nested_dtypes(max_leaves=4, max_itemsize=64), (2,)), max_size=4))
def test_arbitrary_dtypes_arrive_as_sent(arrays):
    with Ring() as ring, ring.producer() as tx, ring.consumer() as rx:
        for sent in arrays:
            tx.put_array(sent)
            got = rx.get_array()
            assert got.dtype == sent.dtype
            assert repr(got) == repr(sent)


def test_a_mixed_stream_wraps_between_processes(processes):
    ring = Ring(capacity_bytes=2048)
    messages = [bytes(n % 50) if n % 3 else np.arange(n % 97) + n for n in range(3000)]

    def produce():
        with ring.producer() as tx:
            for message in messages:
                (tx.put if isinstance(message, bytes) else tx.put_array)(message)

    processes.start(produce)
    with ring.consumer() as rx:
        for got, sent in zip(rx, messages, strict=True):
            assert type(got) is type(sent) and list(got) == list(sent)
    processes.join()


def test_whatever_numpy_can_view_is_sent_by_value(ends):
    tx, rx = ends
    for like in (
        SharedArray(3, "i2"),
        [[1, 2]],
        np.float32(2),
        np.ones(2, "i4,f4").view(np.recarray),
    ):
        tx.put_array(like)
        assert_same(rx.get_array(), np.asarray(like))


def test_the_wrong_getter_leaves_the_message(ends):
    tx, rx = ends
    tx.put_array([1])
    tx.put(b"x")
    for wrong in rx.get, rx.borrow().__enter__, lambda: rx.get_many(2):
        with pytest.raises(TypeError, match="get_array"):
            wrong()
    assert rx.get_array().tolist() == [1]
    for wrong in rx.get_array, rx.borrow_array().__enter__:
        with pytest.raises(TypeError, match=r"get\(\)"):
            wrong()
    assert rx.get() == b"x"


def test_an_exception_in_a_block_leaves_the_ring_as_it_was(ends):
    tx, rx = ends
    with pytest.raises(KeyError), tx.reserve_array(4, "i8"):
        raise KeyError
    tx.put_array([7])
    with pytest.raises(KeyError), rx.borrow_array():
        raise KeyError
    assert rx.get_array(0).tolist() == [7]
    with pytest.raises(queue.Empty):
        rx.get_array(0)


def test_a_producer_killed_inside_a_reservation_sends_no_part_of_it(processes):
    ring = Ring()

    def produce():
        with ring.producer() as tx:
            tx.put_array([1])
            with tx.reserve_array(100, "i8") as place:
                place[:50] = 2
                die()

    with ring.consumer() as rx:
        processes.start(produce)
        assert rx.get_array().tolist() == [1]
        with pytest.raises(PeerLost):
            rx.get_array()


@pytest.mark.parametrize(
    ("array", "error", "cause"),
    [
        (np.array([None]), TypeError, "Python objects"),
        (np.zeros(1, "i4,O"), TypeError, "Python objects"),
        (np.ma.array([1], mask=[1]), TypeError, "mask"),
        (np.zeros(5000, "u1"), ValueError, "5000 bytes.*4088"),
        (np.broadcast_to(0, 2**59), ValueError, "exceeds"),
    ],
    ids=["objects", "object field", "masked", "large", "vast"],
)
def test_a_bad_array_raises_and_sends_nothing(ends, array, error, cause):
    tx, rx = ends
    with pytest.raises(error, match=cause):
        tx.put_array(array)
    tx.put(b"next")
    assert rx.get(0) == b"next"


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "cause"),
    [
        (1, object, TypeError, "Python objects"),
        ((2**40, 2**40), "u1", ValueError, "overflows"),
        (2**63 - 1, "u1", ValueError, "exceeds"),
        (-1, "u1", ValueError, "at least 0"),
    ],
)
def test_a_bad_reservation_raises(ends, shape, dtype, error, cause):
    with pytest.raises(error, match=cause):
        ends[0].reserve_array(shape, dtype).__enter__()


@pytest.mark.parametrize("damage", [b'"int64", [9]', b'"object",[2]', b'"int64", [2}'])
def test_a_scribbled_description_is_corrupt(damage):
    buffer = bytearray(Ring.buffer_size(1024))
    with Ring.from_buffer(buffer) as ring, ring.producer() as tx, ring.consumer() as rx:
        tx.put_array(np.arange(2))
        start = buffer.index(b'"int64", [2]')
        buffer[start : start + len(damage)] = damage
        with pytest.raises(Corrupt):
            rx.get_array()


def test_views_kept_past_their_block_and_their_ring_do_no_harm():
    with Ring() as ring, ring.producer() as tx, ring.consumer() as rx:
        with tx.reserve_array(1000, "i8") as reserved:
            reserved[:] = 3
            derived = reserved[1:]
        with pytest.raises(ValueError, match="read-only"):
            reserved[0] = 4
        with rx.borrow_array() as borrowed:
            flat, exported = borrowed.flat, memoryview(borrowed)
    del ring, tx, rx, reserved
    gc.collect()
    derived[:] = 1
    assert borrowed.size == 0
    del derived
    assert next(flat) == 3 and flat[500] == exported[999] == 1
