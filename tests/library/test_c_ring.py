"""A ring with one end in C."""

import json
import math
import signal
import time

import numpy as np
import pytest
from c_library import Failed, Opened, call, content, ffi, layout, load, result
from support import PATIENCE, die, wait_until_asleep

from atomics import AbortFlag, Closed, PeerLost, Ring, RoleTaken

NUMBERS = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def ring(name):
    load()
    with Ring(capacity_bytes=4096, name=name) as made:
        yield made


def get(rx, seconds=0, capacity=4096):
    buffer = ffi.new("char[]", capacity)
    return content(result("atomics_message", "get", rx, buffer, capacity, seconds))


def test_a_stream_passes_from_python_through_c_and_back(ring, processes):
    messages = [bytes([n % 251]) * (n * 37 % 2000) for n in range(3000)]
    back = Ring(capacity_bytes=4096, name=f"{ring.name}-back")

    def send():
        with ring.producer() as tx:
            tx.put_many(messages)

    def relay():
        with Opened("consumer", ring.name) as rx, Opened("producer", back.name) as tx:
            for _ in messages:
                message = get(rx, -1)
                call("put", tx, message, len(message), -1)
            with pytest.raises(Failed, match="CLOSED: the producer has closed"):
                get(rx, -1)

    processes.start(send), processes.start(relay)
    with back, back.consumer() as rx:
        assert list(rx) == messages
    processes.join()


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_arrays_from_c_arrive_whole(ring, dtype, shape):
    array = np.arange(math.prod(shape)).reshape(shape).astype(dtype)
    with Opened("producer", ring.name) as tx, ring.consumer() as rx:
        call("put_array", tx, dtype, len(shape), shape, array.tobytes(), 0)
        room = result("void *", "reserve_array", tx, dtype, len(shape), shape, 0)
        assert int(ffi.cast("uintptr_t", room)) % 64 == 0
        ffi.memmove(room, array.tobytes(), array.nbytes)
        call("commit", tx)
        for _ in range(2):
            np.testing.assert_array_equal(rx.get_array(0), array, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "complex128", ">u2", "<U3", "<M8[ns]", "i2,f8"])
@pytest.mark.parametrize("order", "CF")
def test_c_is_told_what_an_array_is_like(ring, dtype, order):
    array = np.asarray(np.arange(6).reshape(2, 3).astype(dtype), order=order)
    with ring.producer() as tx, Opened("consumer", ring.name) as rx:
        tx.put_array(array)
        tx.put(b"bytes")
        message = result("atomics_message", "borrow", rx, 0)
        told, shape = layout(message)
        assert json.loads(told)["names"] == ["f0", "f1"] if "," in dtype else told == dtype
        assert (shape, message.fortran_order) == ((2, 3), order == "F")
        assert content(message) == array.tobytes("A")
        call("release", rx)
        assert result("atomics_message", "borrow", rx, 0).dtype == ffi.NULL


def test_what_is_refused_or_left_stays_in_the_ring(ring):
    with ring.producer() as tx:
        tx.put(b"too long")
        with Opened("consumer", ring.name) as rx:
            with pytest.raises(Failed, match=r"TOO_LARGE.* 8 bytes, and the buffer holds 7"):
                get(rx, capacity=7)
            message = ffi.new("atomics_message *")
            with pytest.raises(Failed, match="TOO_LARGE"):
                call("get", rx, ffi.NULL, 0, 0, message)
            assert message.size == 8
            result("atomics_message", "borrow", rx, 0)
            with pytest.raises(Failed, match=r"INVALID.*release it first"):
                get(rx)
        with ring.consumer() as rx:
            assert rx.get_nowait() == b"too long"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("put", bytes(2041), 2041, 0), "TOO_LARGE: a message of 2041 bytes"),
        (("put", b"x", 2**64 - 1, 0), "TOO_LARGE"),
        (("put", ffi.NULL, 1, 0), "INVALID.*null pointer as `data`"),
        (("put", b"x", 1, math.nan), "INVALID.*not a number"),
        (("put_array", "uint9", 1, [1], b"x", 0), "INVALID: 'uint9' is not a dtype"),
        (("put_array", ffi.NULL, 1, [1], b"x", 0), "INVALID: the dtype is a null"),
        (("put_array", "uint8", 1, ffi.NULL, b"x", 0), "INVALID: the shape is a null"),
        (("put_array", "uint8", -1, [1], b"x", 0), "INVALID.*dimensions, not -1"),
        (("put_array", "uint8", 65, [1] * 65, b"x", 0), "INVALID.*dimensions, not 65"),
        (("put_array", "uint8", 2, [1, -2], b"x", 0), "INVALID: dimension 1 .* negative"),
        (("put_array", "int64", 2, [2**62, 2], b"x", 0), "INVALID.*overflows"),
        (("put_array", "uint8", 1, [2**63 - 1], b"x", 0), "TOO_LARGE"),
        (("commit",), "INVALID.*has reserved nothing"),
    ],
)
def test_a_bad_call_says_why_and_sends_nothing(ring, arguments, complaint):
    with Opened("producer", ring.name) as tx, ring.consumer() as rx:
        with pytest.raises(Failed, match=complaint):
            call(arguments[0], tx, *arguments[1:])
        call("put", tx, ffi.NULL, 0, 0)
        assert rx.get_many(5, 0) == [b""]


def test_a_reservation_keeps_other_calls_out_until_it_is_cancelled(ring):
    with Opened("producer", ring.name) as tx, ring.consumer() as rx:
        result("void *", "reserve", tx, 10, 0)
        with pytest.raises(Failed, match="commit or cancel it first"):
            call("put", tx, b"early", 5, 0)
        call("cancel", tx)
        call("put", tx, b"only", 4, 0)
        assert rx.get_many(5, 0) == [b"only"]


def test_a_role_has_one_holder_in_either_language(ring):
    with Opened("producer", ring.name), ring.consumer():
        with pytest.raises(RoleTaken):
            ring.producer()
        with pytest.raises(Failed, match=r"ROLE_TAKEN.*live consumer"):
            Opened("consumer", ring.name)


@pytest.mark.parametrize("ending", ["close", "abandon", "kill"])
def test_python_learns_how_a_c_producer_ended(ring, processes, ending):
    def produce():
        tx = Opened("producer", ring.name).__enter__()
        call("put", tx, b"sent", 4, 0)
        result("void *", "reserve", tx, 10, 0)
        die() if ending == "kill" else call(f"producer_{ending}", tx)

    with ring.consumer() as rx:
        child = processes.start(produce)
        assert rx.get(PATIENCE) == b"sent"
        with pytest.raises(Closed if ending == "close" else PeerLost):
            rx.get(PATIENCE)
    processes.join(child, exitcode=-signal.SIGKILL if ending == "kill" else 0)


def test_a_c_producer_notices_a_dead_reader_and_awaits_the_next(ring, processes):
    def idle():
        with ring.consumer():
            time.sleep(1000)

    with Opened("producer", ring.name) as tx:
        reader = processes.start(idle)
        call("producer_wait_for_peer", tx, PATIENCE)
        for _ in range(2):
            call("put", tx, bytes(2040), 2040, 0)
        with pytest.raises(Failed, match=r"TIMED_OUT.*room in ring"):
            call("put", tx, b"x", 1, 0.01)
        processes.kill(reader)
        with pytest.raises(Failed, match="PEER_LOST: the consumer died"):
            call("put", tx, b"x", 1, PATIENCE)
        with pytest.raises(Failed, match="TIMED_OUT"):
            call("producer_wait_for_peer", tx, 0.01)
        with ring.consumer():
            call("producer_wait_for_peer", tx, 0)


def test_a_flag_aborts_a_sleeping_end_even_after_its_handle_is_closed(ring, processes):
    stop = AbortFlag(name=f"{ring.name}-stop")

    def consume():
        with Opened("consumer", ring.name) as rx:
            with Opened("flag", stop.name) as flag:
                call("consumer_abort_on", rx, flag)
            with pytest.raises(Failed, match="ABORTED: aborted: enough"):
                get(rx, -1)

    with ring.producer() as tx, stop:
        child = processes.start(consume)
        assert tx.wait_for_peer(PATIENCE)
        wait_until_asleep(child.pid)
        stop.set("enough")
        processes.join(child)


def test_a_forked_child_can_neither_use_nor_close_its_parents_end(ring, processes):
    def misuse():
        with pytest.raises(Failed, match=r"INVALID.*inherited by fork"):
            call("put", tx, b"child", 5, 0)
        call("producer_close", tx)

    with Opened("producer", ring.name) as tx, ring.consumer() as rx:
        processes.join(processes.start(misuse))
        call("put", tx, b"parent", 6, 0)
        assert rx.get_many(5, 0) == [b"parent"]
        with pytest.raises(RoleTaken):
            ring.producer()


def test_a_damaged_array_record_is_reported(ring):
    with ring.producer() as tx, Opened("consumer", ring.name) as rx:
        tx.put_array(np.zeros(7, "uint8"))
        memory = memoryview(ring._memory)
        memory[bytes(memory).index(b"[7]") + 1] = ord("9")
        with pytest.raises(Failed, match="CORRUPT"):
            get(rx)
