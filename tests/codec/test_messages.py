"""Whichever pickler a message takes, it arrives as the real one would have brought it."""

import argparse
import collections
import copyreg
import dataclasses
import functools
import multiprocessing
import pickle
import random
import sys
import typing
from contextlib import suppress

import numpy as np
import pytest

from atomics import Corrupt, Counter
from atomics._codec.message import (
    SharingPacker,
    dumps,
    loads,
    pack,
    pack_viewable,
)
from atomics._os.native import core


@dataclasses.dataclass
class Plain:
    a: object = None
    b: object = None


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: object


@dataclasses.dataclass(slots=True)
class Slotted:
    a: object


@dataclasses.dataclass
class Both(Slotted):
    b: object


@dataclasses.dataclass
class Restored(Plain):
    def __setstate__(self, state):
        vars(self).update(state, b="restored")


@dataclasses.dataclass
class Trimmed(Plain):
    def __getstate__(self):
        return {"a": self.a}


class Point(typing.NamedTuple):
    x: object
    y: object


class Listing(list):
    pass


NATIVE = [Plain(1, [Plain("é")]), Frozen(2), Slotted(3), Both(4, 5), Restored(6), Point(7, (8,))]
OTHERS = [
    Trimmed(1, 2),
    Listing([1]),
    collections.deque([1]),
    ValueError(1),
    functools.partial(int, "1"),
]


@pytest.mark.parametrize("obj", NATIVE + OTHERS, ids=lambda obj: type(obj).__name__)
def test_instances(obj):
    expected = repr(pickle.loads(pickle.dumps(obj)))
    for _ in range(2):  # The first of a class shows whether the native pickler may have the rest.
        assert repr(loads(pack(obj))) == repr(pickle.loads(pack(obj))) == expected
    assert bool(core.pickle_plain(obj, SharingPacker.rules)) == any(obj is each for each in NATIVE)


def test_an_instance_that_occurs_twice_or_holds_itself():
    pack(cycle := Plain())
    cycle.a = cycle
    first, second = loads(pack([cycle, cycle]))
    assert first is second is first.a


def test_a_class_that_changes_after_its_first_message(monkeypatch):
    assert loads(pack(Plain(1))) == loads(pack(Plain(1))) == Plain(1)
    with monkeypatch.context() as patch:
        patch.setitem(copyreg.dispatch_table, Plain, lambda _: (int, ("2",)))
        assert loads(pack(Plain(1))) == 2
    with monkeypatch.context() as patch:
        patch.setattr(Plain, "__getstate__", lambda _: {"a": 3}, raising=False)
        assert loads(pack(Plain(1))) == Plain(3)
    obj, message = Plain(1), pack(Plain(1))
    monkeypatch.delitem(globals(), "Plain")
    with pytest.raises(pickle.PicklingError):
        pack(obj)
    with pytest.raises(AttributeError, match="Plain"):
        loads(message)


@pytest.mark.parametrize("count", [0, 3, 1024, 1025, 50_000])
@pytest.mark.parametrize(
    "dtype",
    ["f4", ">i2", "U3", "M8[ns]", "?", "i1,f8", np.dtype("i4", metadata={"unit": "m"})],
    ids=str,
)
def test_arrays_are_writable_copies(dtype, count):
    array = np.arange(count).astype(dtype)
    array.flags.writeable = False
    for message in [array], [array], [array, {"for the real pickler"}]:
        got = loads(dumps(message))[0]
        assert got.dtype == array.dtype and got.dtype.metadata == array.dtype.metadata
        assert got.flags.writeable and got.flags.aligned and np.array_equal(got, array)


def test_copyreg_has_the_last_word_on_arrays(monkeypatch):
    pack(np.ones(1))
    monkeypatch.setitem(copyreg.dispatch_table, np.ndarray, lambda _: (int, ("2",)))
    assert loads(pack(np.ones(1))) == 2


def test_no_object_is_built_twice_when_a_later_one_needs_an_import(monkeypatch):
    message, built = [Restored(), argparse.Namespace()], []
    pack(message)
    data = core.pickle_plain(message, SharingPacker.rules)
    monkeypatch.setattr(Restored, "__setstate__", lambda *_: built.append(1))
    monkeypatch.delitem(sys.modules, "argparse")
    assert type(loads(data)[1]).__name__ == "Namespace" and built == [1]


def test_many_pieces_that_together_outgrow_the_native_pickler():
    for count in 2, 9, 70, 600:
        message = [(np.full(999, n, "i2"), bytes([n % 256]) * 3000) for n in range(count)]
        for (array, data), (got, got_data) in zip(message, loads(dumps(message)), strict=True):
            assert np.array_equal(got, array) and type(got_data) is bytes and got_data == data


def test_a_viewable_message_has_a_section_for_even_a_small_array():
    assert pack_viewable({"a": np.arange(3, dtype="u1")}).parts[-1] == b"\0\1\2"


def test_a_copy_refuses_what_only_one_receiver_can_have():
    with pytest.raises(TypeError, match="send its name"):
        dumps({"a": Counter()})
    near, far = multiprocessing.Pipe()
    with near, far, pytest.raises(TypeError, match="one receiver"):
        dumps([near])


@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_tables_keep_their_data_out_of_the_pickle(library):
    module = pytest.importorskip(library)
    table = getattr(module, "DataFrame" if library == "pandas" else "table")({"a": np.arange(1e5)})
    assert loads(dumps(table)).equals(table)
    assert core.parcel_sections(dumps(table))[1][1] < 10_000


def outcome(load, data):
    with suppress(Exception):
        return repr(load(data))


def test_the_native_unpickler_takes_damage_as_the_real_one_does():
    whole, chance = pack((1, "ab", [2.5, {b"k": (None, True, 2**40)}], ())), random.Random(0)
    opcodes = b"(.NJGXBtld\x85\x86\x87\x88\x8a\x81\x93\x97Rb\0"
    for _ in range(5000):
        data = bytearray(whole[: chance.randint(3, len(whole))])
        data[chance.randrange(2, len(data))] = chance.choice(opcodes)
        assert outcome(core.unpickle, data) == outcome(pickle.loads, data)
    assert core.unpickle(b"\x80\x05(" + b"N" * 999 + b"l.") == [None] * 999


@pytest.mark.parametrize("cut", [1, 7, 20, 70, -1])
def test_a_damaged_parcel_raises_corrupt(cut):
    with pytest.raises(Corrupt):
        loads(dumps(np.ones(9999))[:cut])
