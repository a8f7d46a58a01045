"""A queue behaves as a deque, whichever way its messages travel."""

import pickle
import queue
from collections import deque

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from atomics import Closed, Counter, Queue

CAPACITY = 2048
WRAPPERS = {"bytes": bytes, "array": lambda size: np.zeros(size, "u1"), "shared": Counter}
MESSAGES = st.tuples(
    st.sampled_from(list(WRAPPERS)), st.integers(0, CAPACITY) | st.integers(0, 300_000)
)


class QueueAgainstDeque(RuleBasedStateMachine):
    @initialize(maxsize=st.sampled_from([0, 1, 5]), capacity=st.sampled_from([None, CAPACITY]))
    def create(self, maxsize, capacity):
        self.sender = Queue(maxsize, capacity_bytes=capacity)
        self.receiver = pickle.loads(pickle.dumps(self.sender))
        self.model, self.maxsize, self.shut, self.serial = deque(), maxsize, False, 0

    def teardown(self):
        vars(self).pop("sender", None)
        vars(self).pop("receiver", None)

    def numbered(self, kind, size):
        self.serial += 1
        return self.serial, WRAPPERS[kind](size)

    def note_sent(self, messages):
        assert not (messages and self.shut)
        self.model.extend((serial, repr(body)) for serial, body in messages)

    def check_refusal(self, error):
        assert isinstance(error, Closed) == self.shut
        assert self.shut or self.model, "an empty queue takes any message"
        assert self.shut or self.sender.full()
        if not (self.shut or self.sender.capacity_bytes):
            assert len(self.model) == self.maxsize

    def check_received(self, receive, limit):
        if not self.model:
            with pytest.raises(Closed if self.shut else queue.Empty):
                receive()
            return
        expected = [self.model.popleft() for _ in range(min(limit, len(self.model)))]
        assert [(serial, repr(body)) for serial, body in receive()] == expected

    @rule(recipe=MESSAGES)
    def put(self, recipe):
        message = self.numbered(*recipe)
        try:
            self.sender.put_nowait(message)
        except (queue.Full, Closed) as error:
            self.check_refusal(error)
        else:
            self.note_sent([message])

    @rule(recipes=st.lists(MESSAGES, max_size=6))
    def put_many(self, recipes):
        messages = [self.numbered(*recipe) for recipe in recipes]
        try:
            self.sender.put_many(messages, timeout=0)
        except (queue.Full, Closed) as error:
            self.note_sent(messages[: error.sent])
            self.check_refusal(error)
        else:
            self.note_sent(messages)

    @rule()
    def get(self):
        self.check_received(lambda: [self.receiver.get_nowait()], 1)

    @rule(limit=st.integers(1, 4))
    def get_many(self, limit):
        self.check_received(lambda: self.receiver.get_many(limit, timeout=0), limit)

    @precondition(lambda self: self.serial > 25)
    @rule(immediate=st.booleans())
    def shutdown(self, immediate):
        self.sender.shutdown(immediate)
        self.shut = True
        if immediate:
            self.model.clear()

    @invariant()
    def sizes_agree(self):
        assert self.receiver.qsize() == len(self.model)
        assert self.receiver.empty() == (not self.model)
        if self.maxsize:
            assert len(self.model) <= self.maxsize
            assert self.sender.full() or len(self.model) < self.maxsize


TestQueueAgainstDeque = QueueAgainstDeque.TestCase
