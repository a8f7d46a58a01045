"""Arrays into the caller's memory, arrays kept beyond their block, and the records' bytes."""

import asyncio
import json
import struct

import numpy as np
import pytest
from array_kinds import KINDS, POINT, assert_same, numbered
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from atomics import AtomicArray, Closed, PeerLost, Ring, RoleTaken, SharedArray


@pytest.fixture
def ends():
    with Ring(capacity_bytes=8192) as ring, ring.producer() as tx, ring.consumer() as rx:
        yield tx, rx


@pytest.fixture(params=["blocking", "awaited"])
def get_into(request, ends):
    if request.param == "blocking":
        return lambda out: ends[1].get_array(out=out)
    return lambda out: asyncio.run(ends[1].get_array_async(out=out))


@pytest.mark.parametrize("kind", KINDS)
def test_out_is_filled_in_either_order_and_returned(ends, get_into, kind):
    sent = KINDS[kind]
    for order in "CF":
        out = np.zeros(sent.shape, sent.dtype, order)
        ends[0].put_array(sent)
        assert get_into(out) is out
        assert_same(out, sent)


def test_out_may_be_part_of_another_array(ends, get_into):
    batch, shared = np.zeros((3, 4), "i4"), SharedArray((2, 3), "i4")
    for out in batch[:, 1], shared[1]:
        ends[0].put_array(numbered("i4", 3))
        assert get_into(out) is out
    assert batch.tolist() == [[0, n, 0, 0] for n in (1, 2, 3)]
    assert shared.array.tolist() == [[0, 0, 0], [1, 2, 3]]


def test_out_keeps_the_fields_that_it_does_not_select(ends, get_into):
    source, table = np.ones(2, "i4,i4,i4"), np.full(2, 7, "i4,i4,i4")
    ends[0].put_array(source[["f0", "f2"]])
    get_into(table[["f0", "f2"]])
    assert table.tolist() == [(1, 7, 1)] * 2


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: np.zeros((3, 2)), ValueError, r"shape \(3, 2\).*\(2, 3\)"),
        (lambda: np.zeros((1, 2, 3)), ValueError, "shape"),
        (lambda: np.zeros((2, 3), "i8"), TypeError, "dtype int64.*float64"),
        (lambda: np.zeros((2, 3), ">f8"), TypeError, "dtype"),
        (lambda: np.frombuffer(bytes(48)).reshape(2, 3), ValueError, "read-only"),
        (lambda: SharedArray((2, 3)).readonly(), ValueError, "read-only"),
        (lambda: AtomicArray((2, 3), "f8"), ValueError, "read-only"),
        (lambda: np.ma.zeros((2, 3)), TypeError, "mask"),
        (lambda: [[0.0] * 3] * 2, TypeError, "not list"),
    ],
)
def test_a_bad_out_raises_and_leaves_the_message(ends, get_into, make, error, cause):
    ends[0].put_array(numbered("f8", 2, 3))
    out = make()
    with pytest.raises(error, match=cause):
        get_into(out)
    assert not np.any(out)
    assert_same(ends[1].get_array(0), numbered("f8", 2, 3))


@pytest.mark.parametrize("message", [{"pixels": np.zeros(3)}, {1}, None, [object()]], ids=type)
def test_put_array_sends_objects_to_a_queue(ends, message):
    with pytest.raises(TypeError, match="Queue"):
        ends[0].put_array(message)


@pytest.mark.parametrize("shape", [(), (50,), (5, 4)])
def test_the_array_of_a_block_never_shows_another_message(ends, shape):
    (tx, rx), kept = ends, []

    async def awaited(number):
        async with tx.reserve_array_async(shape, "i8") as place:
            place[...] = number
        async with rx.borrow_array_async() as frame:
            kept.extend([(number, place), (number, frame)])

    for number in range(0, 300, 2):
        with tx.reserve_array(shape, "i8") as place:
            place[...] = number
        with pytest.raises(KeyError), rx.borrow_array() as failed:
            raise KeyError
        with rx.borrow_array() as frame:
            kept += [(number, place), (number, failed), (number, frame)]
        if number < 10:
            asyncio.run(awaited(number + 1))
    for number, array in kept:
        assert array.tolist() == ([] if shape else number)
        assert not array.flags.writeable


def test_a_borrowed_array_cannot_be_made_writable(ends):
    ends[0].put_array([1])
    with ends[1].borrow_array() as frame, pytest.raises(ValueError, match="WRITEABLE"):
        frame.flags.writeable = True


def test_renaming_fields_affects_one_array(ends):
    tx, rx = ends
    sent = np.zeros(2, [("x", "i4"), ("inner", [("y", "f8")], (2,))])
    expected = repr(sent.dtype)

    def rename(array):
        assert repr(array.dtype) == expected
        array.dtype["inner"].base.names = ("z",)
        array.dtype.names = ("a", "b")

    for _ in range(2):
        tx.put_array(sent)
        with tx.reserve_array(2, sent.dtype) as place:
            rename(place)
        rename(rx.get_array())
        with rx.borrow_array() as view:
            rename(view)
    rename(sent)
    tx.put_array(sent)
    assert repr(rx.get_array().dtype) == repr(sent.dtype) != expected


def test_fields_renamed_between_two_puts_arrive_so(ends):
    sent = np.zeros(2, [("x", "i4")])
    for name in "xy":
        sent.dtype.names = (name,)
        ends[0].put_array(sent)
        assert ends[1].get_array().dtype.names == (name,)


def test_equal_dtypes_keep_their_own_metadata(ends):
    tx, rx = ends
    for metadata in {"steps": [1]}, None, {"steps": [1]}, {"steps": (1,)}:
        tx.put_array(np.zeros(1, np.dtype("f8", metadata=metadata) if metadata else "f8"))
        got = rx.get_array().dtype.metadata
        assert got == metadata
        if metadata == {"steps": [1]}:
            got["steps"].append(2)


def test_metadata_that_cannot_travel_is_refused(ends):
    with pytest.raises(TypeError, match=r"metadata.*literals"):
        ends[0].put_array(np.zeros(1, np.dtype("f8", metadata={"owner": object()})))


def test_an_array_reshaped_while_its_put_waits_is_not_sent_garbled():
    async def main(tx, rx):
        array = np.zeros(8)
        tx.put_many([bytes(tx_limit)] * 2)
        waiting = asyncio.ensure_future(tx.put_array_async(array))
        await asyncio.sleep(0.01)
        array.resize(2, refcheck=False)
        rx.get_many(2)
        with pytest.raises(ValueError, match="shape"):
            await waiting

    with Ring(capacity_bytes=1024) as ring, ring.producer() as tx, ring.consumer() as rx:
        tx_limit = ring.max_message
        asyncio.run(main(tx, rx))
        assert ring.qsize() == 0


def only_record(sent):
    """Its description, after checking the rest of its bytes."""
    with Ring() as ring, ring.producer() as tx:
        tx.put_array(sent)
        stored = bytes(ring._memory)[Ring.buffer_size(16) - 16 :]
    header, text_bytes = struct.unpack_from("<QI", stored)
    assert header == (4 + text_bytes + 63 + sent.nbytes) << 8 | 2
    data = -(-(12 + text_bytes) // 64) * 64
    assert stored[data : data + sent.nbytes] == sent.tobytes("A")
    return stored[12 : 12 + text_bytes].decode()


@given(hnp.array_shapes(min_dims=0, min_side=0, max_side=12), st.sampled_from("CF"))
def test_the_bytes_of_an_array_record(shape, order):
    sent = numbered("i2", *shape).copy(order)
    assert only_record(sent) == json.dumps(["int16", shape, "F" if sent.flags.fnc else "C"])


def test_the_spelling_of_dtypes():
    def fields(names, formats, offsets, itemsize):
        return {
            "names": names, "formats": formats, "offsets": offsets, "titles": [None] * len(names),
            "itemsize": itemsize, "aligned": False,
        }  # fmt: skip

    tag = fields(["a", "b"], ["|S3", "<M8[s]"], [0, 3], 11)
    halves = fields(["low", "high"], ["int16", "int16"], [0, 2], 4)
    for dtype, spelling in [
        (POINT, fields(["id", "at", "tag"], [">u2", ["float32", [2, 2]], tag], [0, 2, 18], 29)),
        (np.dtype("f4", metadata={"a": (1,)}), ["float32", [], {"metadata": "{'a': (1,)}"}]),
        (np.dtype((np.record, POINT["tag"])), [tag, [], {"record": True}]),
        (KINDS["union"].dtype, ["int32", [], {"union": halves}]),
    ]:
        assert only_record(np.zeros(1, dtype)) == json.dumps([spelling, [1], "C"])


def test_errors_name_their_ring(name):
    buffer = np.zeros(Ring.buffer_size(64), "u1")
    named, unnamed = Ring(name=name), Ring()
    for ring, label in [
        (named, repr(name)),
        (unnamed, unnamed.segment_name),
        (Ring.from_buffer(buffer), hex(buffer.ctypes.data)),
    ]:
        with ring, ring.consumer() as rx:
            with pytest.raises(RoleTaken, match=label):
                ring.consumer()
            ring.producer()
            with pytest.raises(PeerLost, match=label):
                rx.get()
            ring.producer().close()
            with pytest.raises(Closed, match=label):
                rx.get()
