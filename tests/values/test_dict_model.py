"""AtomicDict against dict, in so little room that it is often full, and always growing."""

import errno
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from atomics import AtomicDict
from atomics._dict import atomic_dict
from atomics._os.native import lib, pointer

CAPACITY = 3000
ABSENT = object()

scalars = st.text(max_size=30) | st.binary(max_size=30) | st.integers()
keys = st.sampled_from(["a", b"a", 1, True, ("a", 1), "k" * 70]) | scalars | st.tuples(scalars)
numbers = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e30, 1e30)
values = (
    numbers
    | st.integers(0, CAPACITY // 2).map(lambda size: (bytes(range(251)) * 9)[:size])
    | st.recursive(st.none() | scalars, lambda inner: st.lists(inner, max_size=3), max_leaves=4)
)
# An entry with a ttl of 0 has expired at once, and one of 1000 does not during the test.
ttls = st.sampled_from([None, None, 0, 1000])


class AgainstDict(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        with patch.object(atomic_dict, "HOME_BYTES", 1024):
            self.ours = AtomicDict(capacity_bytes=CAPACITY)
        self.model, self.ttls, self.locks = {}, {}, {}

    def teardown(self):
        self.locks.clear()
        self.ours.close()

    def store(self, key, value, ttl):
        self.model[key], self.ttls[key] = value, ttl
        if ttl == 0:
            del self.model[key]

    @contextmanager
    def unless_full(self):
        try:
            yield
        except OSError as error:
            assert error.errno == errno.ENOSPC
            assert self.ours.statistics().used_bytes > self.ours.capacity_bytes // 3

    @rule(key=keys, value=values, ttl=ttls)
    def set(self, key, value, ttl):
        with self.unless_full():
            self.ours.set(key, value, ttl)
            self.store(key, value, ttl)

    @rule(key=keys, value=values, ttl=ttls)
    def setdefault(self, key, value, ttl):
        with self.unless_full():
            assert self.ours.setdefault(key, value, ttl) == self.model.get(key, value)
            if key not in self.model:
                self.store(key, value, ttl)

    @rule(key=keys, guess=values, knows=st.booleans(), new=values, ttl=ttls)
    def compare_and_set(self, key, guess, knows, new, ttl):
        expected = self.model.get(key, guess) if knows else guess
        with self.unless_full():
            equal = self.model.get(key, ABSENT) == expected
            assert self.ours.compare_and_set(key, expected, new, ttl) is equal
            if equal:
                self.store(key, new, self.ttls[key] if ttl is None else ttl)

    @rule(key=keys, new=values, ttl=ttls)
    def modify(self, key, new, ttl):
        seen = []
        with self.unless_full():
            assert (
                self.ours.modify(key, lambda old: seen.append(old) or new, "absent", ttl=ttl) is new
            )
            assert seen == [self.model.get(key, "absent")]
            self.store(key, new, self.ttls[key] if key in self.model else ttl)

    @rule(key=keys, value=values, ttl=ttls)
    def get_or_compute(self, key, value, ttl):
        with self.unless_full():
            assert self.ours.get_or_compute(key, lambda: value, ttl) == self.model.get(key, value)
            if key not in self.model:
                self.store(key, value, ttl)

    @rule(key=keys)
    def lock_or_unlock(self, key):
        if key in self.locks:
            with pytest.raises(RuntimeError):
                self.ours.lock(key).__enter__()
            self.locks.pop(key).__exit__(None, None, None)
        else:
            self.locks[key] = self.ours.lock(key)
            assert self.locks[key].__enter__() is False

    @rule(capacity=st.integers(CAPACITY, 10 * CAPACITY), count=st.integers(0, 60))
    def change_the_bound_and_fill(self, capacity, count):
        lib.at_dict_set_bounds(pointer(self.ours), capacity, -1)
        for key in range(count):
            self.set(("filler", key), key, None)

    @rule(key=keys, n=numbers, limit=st.none() | st.floats(-1e20, 1e20), ttl=ttls)
    def add(self, key, n, limit, ttl):
        def call():
            if limit is None:
                return self.ours.increment(key, n, ttl)
            return self.ours.try_increment(key, n, limit=limit, ttl=ttl)

        old = self.model.get(key, 0)
        if not isinstance(old, int | float):
            with pytest.raises(TypeError):
                call()
        elif any(isinstance(x, int) and not -(2**63) <= x < 2**63 for x in (old, old + n)):
            with pytest.raises(OverflowError):
                call()
        else:
            with self.unless_full():
                within = limit is None or old + n <= limit
                assert call() == (old + n if limit is None else within)
                if within:
                    self.store(key, old + n, self.ttls[key] if key in self.model else ttl)

    @rule(key=keys)
    def pop(self, key):
        assert self.ours.pop(key, ABSENT) == self.model.pop(key, ABSENT)

    @rule(key=keys)
    def delete(self, key):
        if self.model.pop(key, ABSENT) is ABSENT:
            with pytest.raises(KeyError):
                self.ours.__delitem__(key)
        else:
            del self.ours[key]

    @rule(chance=st.integers(0, 5))
    def sometimes_clear(self, chance):
        if chance == 5:
            self.ours.clear()
            self.model.clear()

    @invariant()
    def agree(self):
        assert self.ours == self.model and len(self.ours) == len(self.model)
        for key, value in self.model.items():
            assert type(self.ours[key]) is type(value)
            assert (self.ours.time_left(key) is None) == (self.ttls[key] is None)


TestAgainstDict = AgainstDict.TestCase
