"""Small plain objects skip the real pickler, and must arrive just as if they had not."""

import collections
import enum
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from atomics import Queue
from atomics._os.native import core

EDGES = [sign * 2**bits + step for bits in (31, 63) for sign in (1, -1) for step in (-1, 0, 1)]
ATOMS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(EDGES)
    | st.floats()
    | st.text(st.characters(exclude_categories=()))
    | st.binary()
)
OBJECTS = st.recursive(
    ATOMS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(ATOMS, inner),
    max_leaves=12,
)


class Colour(enum.IntEnum):
    RED = 1


Point = collections.namedtuple("Point", "x y")


def through_a_queue(obj):
    with Queue(capacity_bytes=1 << 16) as queue:
        queue.put(obj)
        return queue.get_nowait()


@settings(max_examples=300)
@given(OBJECTS)
def test_any_plain_object_arrives_as_pickle_would_bring_it(obj):
    assert repr(through_a_queue(obj)) == repr(pickle.loads(pickle.dumps(obj)))


def test_the_short_cut_is_taken_for_a_typical_message():
    message = (1, "é", 1.5, b"x", None, True, {"a": [2**40, ()]})
    assert pickle.loads(core.pickle_plain(message)) == message


@pytest.mark.parametrize(
    "obj", [Colour.RED, Point(1, 2), collections.OrderedDict(a=1), bytearray(b"x"), {1}]
)
def test_subclasses_and_lookalikes_keep_their_type(obj):
    (arrived,) = through_a_queue([obj])
    assert (type(arrived), arrived) == (type(obj), obj)


def test_shared_and_cyclic_containers_keep_their_identity():
    shared, cycle = {}, []
    cycle.append(cycle)
    first, second = through_a_queue([shared, (shared,)])
    assert first is second[0]
    arrived = through_a_queue(cycle)
    assert arrived[0] is arrived


def test_short_strings_that_look_alike_stay_apart():
    texts = [stem + "\0" * count for stem in ("", "a", "é") for count in range(18)]
    texts += [f"key {number:11}" for number in range(999)]
    assert [core.unpickle(core.pickle_plain(text)) for text in texts * 2] == texts * 2


def test_every_length_around_the_limit_arrives_whole():
    for length in range(8160, 8200):
        assert through_a_queue(("x" * length, 7)) == ("x" * length, 7)
