"""AtomicDict in one process: keys, values, expiry and bad input."""

import enum
import gc
import math
import pickle
import sys
import threading
import time
from collections import namedtuple
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pytest
from support import run_python

import atomics
from atomics import AtomicDict


@pytest.fixture
def d():
    with AtomicDict(capacity_bytes=1 << 20) as shared:
        yield shared


class Level(enum.IntEnum):
    LOW = 1


class Colour(enum.StrEnum):
    RED = "red"


class Caseless(str):
    def __hash__(self):
        return hash(self.lower())

    def __eq__(self, other):
        return self.lower() == other.lower()


@dataclass
class Point:
    x: object


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def test_it_is_a_mapping(d):
    assert isinstance(d, Mapping) and not d and d == {}
    d.set("a", 1)
    d.set(key="b", value=[2], ttl=None)
    assert d == {"a": 1, "b": [2]} == dict(d) == d.copy() == {**d} and d.keys() == {"a", "b"}
    assert ("b", [2]) in d.items() and [2] in d.values() and len(d.values()) == 2
    assert (d.get("c"), d.get("c", default=5), "c" in d) == (None, 5, False)
    assert repr(d) == "<AtomicDict len=2>" and AtomicDict[str, int].__origin__ is AtomicDict


def test_a_missing_key_is_in_its_error(d):
    for call in d.__getitem__, d.pop, d.__delitem__, d.time_left:
        with pytest.raises(KeyError) as raised:
            call(("a", 1))
        assert raised.value.args == (("a", 1),)


def test_the_racy_spelling_is_an_error_that_names_the_atomic_one(d):
    d.set("a", 1)
    with pytest.raises(TypeError, match=r"d\.increment\(key\) or d\.set"):
        d["a"] += 1
    assert d["a"] == 1


def test_keys_that_differ_stay_apart_and_come_back_as_they_were(d):
    keys = ["", b"", (), ((),), "1", b"1", 1, (1,), ("a", "b"), ("ab",), (("a",), "b"), "\0"]
    keys += ["é", "\udc80", -1, 2**63 - 1, 2**63, -(2**63) - 1, 2**900, "k" * 4096, b"k" * 4096]
    for number, key in enumerate(keys):
        d.set(key, number)
    assert d == {key: number for number, key in enumerate(keys)}


@pytest.mark.parametrize(
    ("key", "plain"),
    [
        (True, 1),
        (Level.LOW, 1),
        (np.uint8(1), 1),
        (Colour.RED, "red"),
        (np.str_("red"), "red"),
        (namedtuple("Pair", "a b")(True, Colour.RED), (1, "red")),
    ],
)
def test_keys_that_are_equal_in_python_are_one_key(d, key, plain):
    d.set(plain, 1)
    assert d.increment(key) == 2 and repr(list(d)) == repr([plain])


VALUES = [None, True, False, 0, -(2**63), 2**63, -0.0, math.inf, "", "é", "\udc80", b"", Level.LOW]
VALUES += [bytearray(b"a"), {"a": [1, (2, [3])]}, {1}, Point([1]), "é" * 99_999, bytes(200_001)]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value)[:20])
def test_a_value_comes_back_with_its_type(d, value):
    for key in "a", "seven..", "ten......":
        assert d.setdefault(key, value) is value
        assert [repr(d[key]) for _ in range(4)] == [repr(value)] * 4
        assert d.compare_and_set(key, value, value) and repr(d.pop(key)) == repr(value)


def test_every_read_gives_a_copy_of_its_own(d):
    value = {"list": [1, {"deep": []}], "tuple": ([],)}
    d.set("a", value)
    for _ in range(5):
        copy = d["a"]
        assert copy == value
        copy["list"][1]["deep"].append(1)
        copy["tuple"][0].append(1)
        copy["new"] = 1
    d.set("a", {**value, "list": [2, {"deep": []}]})
    assert d["a"]["list"][0] == 2


def test_a_list_that_occurs_twice_stays_one_list(d):
    d.set("a", [[]] * 2)
    assert all(first is second for first, second in (d["a"] for _ in range(5)))


@pytest.mark.parametrize("size", [3, 30_000])
def test_arrays_come_back_as_writable_copies(d, size):
    d.set("a", {"array": np.arange(size)})
    d["a"]["array"][:] = -1
    assert (d.pop("a")["array"] == np.arange(size)).all()


def test_increment_takes_any_kind_of_int_or_float(d):
    assert repr([d.increment("a"), d.increment("a", np.int8(2)), d.increment("a", 0.5)]) == (
        "[1, 3, 3.5]"
    )
    for value in np.int64(1), np.float32(1), Level.LOW, True:
        d.set("b", value, ttl=100)
        assert d.increment("b") == 2 and d.time_left("b") > 0


def test_try_increment_changes_nothing_when_it_refuses(d):
    assert not d.try_increment("a", 3, limit=2) and "a" not in d
    assert [d.try_increment("a", limit=2) for _ in range(3)] == [True, True, False]
    assert not d.try_increment("a", 2**63 - 1, limit=2**63 - 1) and d["a"] == 2
    assert d.try_increment("a", 0.5, limit=2.5) and d.try_increment("a", limit=math.inf)
    d.set("b", 2**53)
    assert not d.try_increment("b", limit=float(2**53))


def test_compare_and_set_compares_by_equality(d):
    assert not d.compare_and_set("a", None, 1) and "a" not in d
    d.set("a", {"x": 1, "y": 2})
    assert not d.compare_and_set("a", {"x": 1}, 0)
    assert d.compare_and_set("a", {"y": 2.0, "x": True}, 5) and d.compare_and_set("a", 5.0, 6)
    assert d["a"] == 6


@pytest.mark.parametrize(("first", "second"), [(1, 2), ("ab", "ba"), ("x" * 99 + "a", "x" * 100)])
def test_compare_and_set_notices_a_write_during_its_comparison(d, first, second):
    class Meddler:
        def __eq__(self, other):
            d.set("a", second)
            return other == first

    d.set("a", first)
    assert not d.compare_and_set("a", Meddler(), "new") and d["a"] == second


def test_an_entry_that_has_expired_is_missing_to_every_call(d):
    for key in "abcdefg":
        d.set(key, 5, ttl=0.02)
    d.set("stays", 5, ttl=math.inf)
    time.sleep(0.03)
    assert d == {"stays": 5} and len(d) == 1 and d.statistics().used_bytes == 64
    assert "a" not in d and d.pop("b", None) is None and not d.compare_and_set("c", 5, 6)
    assert d.increment("d") == 1 and d.setdefault("e", 6) == 6 and d.try_increment("f", limit=1)
    assert [d.time_left(key) for key in "def"] == [None] * 3


def test_a_ttl_starts_with_a_counter_and_is_replaced_with_a_value(d):
    d.increment("a", ttl=100)
    d.increment("a", ttl=9000)
    d.increment("a", 0.5)
    d.setdefault("a", 0, ttl=9000)
    assert 50 < d.time_left("a") <= 100
    d.compare_and_set("a", 2.5, 1.0, ttl=9000)
    assert d.time_left("a") > 100
    d.compare_and_set("a", 1.0, "text")
    assert d.time_left("a") > 100
    d.compare_and_set("a", "text", 1.0, ttl=math.inf)
    assert d.time_left("a") is None
    d.set("a", 1.0, ttl=100)
    d.set("a", 1.0)
    assert d.time_left("a") is None


def test_iteration_is_over_a_snapshot(d):
    for key in range(100):
        d.set(key, key)
    keys, items, values = iter(d), iter(d.items()), iter(d.values())
    d.clear()
    assert sorted(keys) == sorted(values) == sorted(dict(items)) == list(range(100))


def writes(key="n", value=1, ttl=None):
    return [
        lambda d: d.set(key, value, ttl),
        lambda d: d.setdefault("new" if key == "n" else key, value, ttl),
        lambda d: d.compare_and_set(key, 5, value, ttl),
    ]


def additions(key="n", n=1, ttl=None):
    return [
        lambda d: d.increment(key, n, ttl),
        lambda d: d.try_increment(key, n, limit=math.inf, ttl=ttl),
    ]


def uses_of_key(key):
    reads = [lambda d: d[key], lambda d: d.get(key), lambda d: key in d, lambda d: d.pop(key, 0)]
    return [*writes(key), *additions(key), *reads, lambda d: d.__delitem__(key)]


def nested(depth):
    key = ()
    for _ in range(depth):
        key = (key,)
    return key


def with_ttl(ttl):
    return writes(ttl=ttl) + additions(ttl=ttl)


BAD_INPUT = {
    "float key": (uses_of_key(1.0), TypeError, "a key must be .* not float"),
    "None in a key": (uses_of_key((1, None)), TypeError, "not NoneType"),
    "list key": (uses_of_key([1]), TypeError, "not list"),
    "own equality": (uses_of_key(Caseless("A")), TypeError, "Caseless does not compare"),
    "long key": (uses_of_key("é" * 2049), ValueError, "limit of 4096 bytes"),
    "deep key": (uses_of_key(nested(2000)), ValueError, "limit of 4096 bytes"),
    "unpicklable": (writes(value=[threading.Lock()]), TypeError, "cannot pickle"),
    "too large": (writes(value=bytes(1 << 20)), ValueError, r"10486\d\d bytes can never.*1048576"),
    "no number": (additions("text"), TypeError, "must be an int or a float, not str"),
    "inexact": (additions("decimal"), TypeError, "not Decimal"),
    "n no number": (additions(n="1"), TypeError, "n must be an int or a float, not str"),
    "sum too high": (additions(n=2**63 - 5), OverflowError, "int64"),
    "sum too low": (additions("low", -1), OverflowError, "int64"),
    "n too high": (additions(n=2**63), OverflowError, "n does not fit in int64"),
    "value too high": (additions("huge"), OverflowError, "value of this key does not fit"),
    "no limit": ([lambda d: d.try_increment("n")], TypeError, "limit"),
    "NaN limit": ([lambda d: d.try_increment("n", limit=math.nan)], ValueError, "NaN"),
    "NaN ttl": (with_ttl(math.nan), ValueError, "ttl .* nan"),
    "negative ttl": (with_ttl(-1), ValueError, "ttl must not be negative"),
    "text ttl": (with_ttl("1"), TypeError, "ttl must be a number"),
}


@pytest.mark.parametrize(("calls", "error", "words"), BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_input_raises_with_its_cause_and_changes_nothing(calls, error, words):
    d = AtomicDict(capacity_bytes=1 << 20, evict=True)
    content = {"n": 5, "text": "5", "decimal": Decimal(5), "low": -(2**63), "huge": 2**64}
    for key, value in content.items():
        d.set(key, value)
    for call in calls:
        with pytest.raises(error, match=words):
            call(d)
        assert d == content and d.time_left("n") is None


def test_a_shared_object_is_refused_as_a_value(d):
    for value in atomics.Counter(), [Point(d)]:
        with pytest.raises(TypeError, match="send its name"):
            d.set("a", value)
    assert not d


def test_a_value_that_cannot_be_loaded_stays_until_it_is_deleted(d):
    d.set("a", Unloadable())
    for call in d.pop, d.get, lambda _: d.copy(), lambda key: d.modify(key, str):
        with pytest.raises(ValueError, match=r"(?s)no number.*key 'a'.*del d\['a'\]"):
            call("a")
    assert list(d) == ["a"]
    del d["a"]
    assert not d


@pytest.mark.parametrize(
    "options",
    [{"capacity_bytes": 1023}, {"capacity_bytes": 1 << 40}, {"capacity_bytes": 1e6}, {"evict": 1}],
)
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        AtomicDict(**options)


def test_stating_an_option_changes_it_for_all_who_use_the_name(name):
    first = AtomicDict(name=name, capacity_bytes=5000, evict=True)
    first.set("a", 1)
    again = AtomicDict(name=name)
    assert (again, again.capacity_bytes, again.evict) == ({"a": 1}, 5000, True)
    AtomicDict(name=name, evict=False)
    assert (first.capacity_bytes, first.evict) == (5000, False)
    AtomicDict(name=name, capacity_bytes=9000)
    assert (first.capacity_bytes, first.evict) == (9000, False)


def test_only_a_new_cache_has_a_bound_by_default():
    assert AtomicDict().capacity_bytes is AtomicDict().statistics().capacity_bytes is None
    assert AtomicDict(evict=True).capacity_bytes == 16 << 20


def test_closing_in_the_middle_of_a_call_is_safe():
    class Closer:
        def __reduce__(self):
            d.close()
            return int, ()

    d = AtomicDict(capacity_bytes=1024)
    other = pickle.loads(pickle.dumps(d))
    for handle in d, AtomicDict.__new__(AtomicDict):
        for call in [*writes(value=Closer()), *uses_of_key("a"), len, list, AtomicDict.clear]:
            with pytest.raises(ValueError, match="closed"):
                call(handle)
    assert not other


def test_calls_leak_no_objects(d):
    def work():
        for key in "a", ("a", 2**70, np.int8(1)):
            for value in [1.5, "é" * 2000, bytes(3000), {"a": [1]}, Point(1), np.float32(1)]:
                d.set(key, value, 100)
                d[key], d.setdefault(key, 0), d.compare_and_set(key, value, value), list(d.items())
                d.setdefault(key, d.pop(key))
                d.modify(key, lambda old: old), d.get_or_compute(key, int)
            with d.lock(key):
                d.increment(key), d.statistics(), d.time_left(key)

    def blocks_after(times):
        for _ in range(times):
            work()
        gc.collect()
        # The cache of method names is bounded, but takes long to fill.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return sys.getallocatedblocks()

    before = blocks_after(300)
    assert blocks_after(500) - before < 100


@pytest.mark.parametrize("kind", ["AtomicDict", "Broadcast"])
def test_pickle_has_nothing_to_import_in_the_middle_of_a_value(kind):
    run_python(f"""
        import sys, atomics
        atomics.{kind}(capacity_bytes=1 << 16).close()
        assert "atomics._stable" in sys.modules
    """)


def test_compare_and_set_matches_an_unchanged_copy_that_is_not_equal_to_itself():
    d = AtomicDict(capacity_bytes=4096)
    d.set("a", [float("nan"), object()])
    assert not d.compare_and_set("a", [float("nan"), lambda: 0], 1)
    assert not d.compare_and_set("a", [0.0, object()], 1)
    assert d.compare_and_set("a", d["a"], 1)


@pytest.mark.parametrize(
    ("value", "other"),
    [(math.nan, 0.0), (np.arange(3), np.ones(3)), ({"a": np.ones(2)}, {"a": np.zeros(2)})],
)
def test_compare_and_set_takes_one_try_on_values_that_equality_cannot_judge(d, value, other):
    d.set("a", value)
    assert not d.compare_and_set("a", other, 1) and d.compare_and_set("a", d["a"], 1)
