"""Cells and the ring, held against plain Python models by state machines."""

import operator
import queue
from collections import deque
from contextlib import suppress
from copy import copy

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from atomics import Atomic, Closed, Counter, PeerLost, Ring, RoleTaken

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
EDGES = [
    sign * 2**bits + step
    for sign in (1, -1)
    for bits in (7, 8, 15, 16, 31, 32, 63, 64)
    for step in (-1, 0, 1)
]
integers = st.integers(-130, 260) | st.sampled_from(EDGES) | st.integers(-(2**64), 2**64)

COMBINE = {
    "exchange": lambda old, new: new,
    "fetch_add": operator.add,
    "fetch_sub": operator.sub,
    "fetch_and": operator.and_,
    "fetch_or": operator.or_,
    "fetch_xor": operator.xor,
    "fetch_min": min,
    "fetch_max": max,
}


def wrapped(value, limits):
    return (value - limits.min) % 2**limits.bits + limits.min


class IntegerCell(RuleBasedStateMachine):
    @initialize(dtype=st.sampled_from(INTEGERS))
    def place_between_guards(self, dtype):
        self.limits, self.value = np.iinfo(dtype), 0
        self.memory = np.array([85, 0, 85], dtype)
        self.cell = Atomic.from_buffer(self.memory, self.memory.itemsize, dtype)

    @rule(operation=st.sampled_from(list(COMBINE)), operand=integers)
    def apply(self, operation, operand):
        least, most = self.limits.min, self.limits.max
        if operation in ("fetch_add", "fetch_sub"):
            least = least or -most
        if least <= operand <= most:
            assert getattr(self.cell, operation)(operand) == self.value
            self.value = wrapped(COMBINE[operation](self.value, operand), self.limits)
        else:
            with pytest.raises(OverflowError):
                getattr(self.cell, operation)(operand)

    @rule(error=st.sampled_from([0, 0, 1, 2**7, 2**31, 2**32]), new=integers)
    def compare(self, error, new):
        expected, new = wrapped(self.value + error, self.limits), wrapped(new, self.limits)
        if self.limits.bits >= 32:
            outcome = "timed-out" if expected == self.value else "not-equal"
            assert self.cell.wait(expected, 0) == outcome
        assert self.cell.compare_exchange(expected, new) == self.value
        if expected == self.value:
            self.value = new

    @invariant()
    def agrees(self):
        assert self.cell.load() == self.value and self.memory.tolist() == [85, self.value, 85]


FLOAT_COMBINE = {
    "exchange": COMBINE["exchange"],
    "fetch_add": np.add,
    "fetch_sub": np.subtract,
    "fetch_min": np.minimum,
    "fetch_max": np.maximum,
}


class FloatCell(RuleBasedStateMachine):
    @initialize(number=st.sampled_from([np.float32, np.float64]))
    def create(self, number):
        self.number, self.value = number, number(0)
        self.cell = Atomic.from_buffer(bytearray(8), dtype=number)

    @rule(
        operation=st.sampled_from(list(FLOAT_COMBINE)),
        operand=st.floats(-3e38, 3e38) | st.floats(width=32),
    )
    def apply(self, operation, operand):
        previous = getattr(self.cell, operation)(operand)
        assert np.array_equal(previous, self.value, equal_nan=True)
        with np.errstate(all="ignore"):
            self.value = FLOAT_COMBINE[operation](self.value, self.number(operand))

    @invariant()
    def agrees(self):
        assert np.array_equal(self.cell.load(), self.value, equal_nan=True)


INT64 = np.iinfo("int64")
amounts = integers.map(lambda value: wrapped(value, INT64))


class CounterHandles(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.counter, self.value = Counter(), 0

    def add(self, amount):
        self.value = wrapped(self.value + amount, INT64)
        return self.value

    @rule(up=amounts, down=amounts)
    def step(self, up, down):
        assert self.counter.increment(up) == self.add(up)
        self.counter -= down
        self.add(-down)

    @rule(amount=amounts, limit=amounts)
    def try_increment(self, amount, limit):
        fits = INT64.min <= self.value + amount <= limit
        assert self.counter.try_increment(amount, limit=limit) is fits
        self.add(amount * fits)

    @rule()
    def draw_ticket(self):
        assert next(self.counter) == self.value
        self.add(1)

    @rule()
    def reset(self):
        assert self.counter.reset() == self.value
        self.value = 0

    @rule(least=amounts)
    def wait(self, least):
        assert self.counter.wait_at_least(least, 0) is (self.value >= least)

    @rule()
    def change_handle(self):
        with self.counter as old:
            self.counter = copy(old)

    @invariant()
    def agrees(self):
        assert self.counter.value == self.value

    def teardown(self):
        self.counter.close()


CUT = "cut"
sides = st.sampled_from(["producer", "consumer"])


class RingStream(RuleBasedStateMachine):
    """The model is the stream of messages, with a CUT wherever a producer was lost."""

    @initialize(capacity=st.sampled_from([16, 48, 100, 256]))
    def create(self, capacity):
        self.ring = Ring.from_buffer(bytearray(Ring.buffer_size(capacity)))
        self.stream = deque()
        self.ends = {"producer": self.ring.producer(), "consumer": self.ring.consumer()}
        self.gone = {}  # the error that each absent side causes
        self.just_cut = False  # losses with no message between them are one loss

    @rule(side=sides)
    def claim(self, side):
        if side in self.ends:
            with pytest.raises(RoleTaken):
                getattr(self.ring, side)()
        else:
            self.ends[side] = getattr(self.ring, side)()
            del self.gone[side]

    @rule(side=sides, on_purpose=st.booleans(), replaced=st.booleans())
    def leave(self, side, on_purpose, replaced):
        if side in self.ends:
            self.ends.pop(side).__exit__(None if on_purpose else KeyError)
            self.gone[side] = Closed if on_purpose else PeerLost
            if side == "producer" and not on_purpose and not self.just_cut:
                self.stream.append(CUT)
                self.just_cut = True
        if replaced:
            self.claim(side)

    def messages(self):
        return [each for each in self.stream if each is not CUT]

    @precondition(lambda self: "producer" in self.ends)
    @rule(
        batch=st.lists(st.binary(max_size=130), max_size=4),
        how=st.sampled_from(["put", "put_many", "reserve", "abandon"]),
    )
    def send(self, batch, how):
        tx, sent = self.ends["producer"], 0
        try:
            if how == "put_many":
                tx.put_many(batch, 0)
                sent = len(batch)
            for message in batch[sent:]:
                if how == "put":
                    tx.put_nowait(message)
                else:
                    with suppress(KeyError), tx.reserve(len(message), 0) as view:
                        view[:] = message
                        if how == "abandon":
                            raise KeyError
                sent += 1
        except (ValueError, queue.Full, Closed, PeerLost) as error:
            sent = getattr(error, "sent", sent)
            self.check_refusal(error, [] if how == "abandon" else batch[:sent], batch[sent])
        if sent and how != "abandon":
            self.stream += batch[:sent]
            self.just_cut = False

    def check_refusal(self, error, just_sent, refused):
        if len(refused) > self.ring.max_message:
            assert type(error) is ValueError
            return
        assert type(error) is self.gone.get("consumer", queue.Full)
        waiting = self.messages() + just_sent
        needed = sum(len(each) + 15 for each in [*waiting, refused])
        # The end of the ring wastes less than one largest record.
        assert waiting and needed > self.ring.capacity_bytes // 2

    @precondition(lambda self: "consumer" in self.ends)
    @rule(how=st.sampled_from(["get", "get_many", "borrow", "peek"]), limit=st.integers(1, 5))
    def receive(self, how, limit):
        if not self.stream or self.stream[0] is CUT:
            with pytest.raises(PeerLost if self.stream else self.gone.get("producer", queue.Empty)):
                self.take(how, limit)
            if self.stream:
                self.stream.popleft()
            return
        expected = [*self.stream, CUT]
        expected = expected[: min(expected.index(CUT), limit if how == "get_many" else 1)]
        assert self.take(how, limit) == expected
        for _ in expected if how != "peek" else ():
            self.stream.popleft()

    def take(self, how, limit):
        rx = self.ends["consumer"]
        if how == "get":
            return [rx.get_nowait()]
        if how == "get_many":
            return rx.get_many(limit, 0)
        with suppress(KeyError), rx.borrow(0) as view:
            message = bytes(view)
            if how == "peek":
                raise KeyError
        return [message]

    @invariant()
    def counts_agree(self):
        assert self.ring.qsize() == len(self.messages())


TestIntegerCell = IntegerCell.TestCase
TestFloatCell = FloatCell.TestCase
TestCounter = CounterHandles.TestCase
TestRing = RingStream.TestCase
for case in TestIntegerCell, TestFloatCell, TestCounter:
    case.settings = settings(max_examples=30, stateful_step_count=30)
del case
