"""Our pickler and unpickler do what `pickle` does."""

import argparse
import builtins
import collections
import copyreg
import dataclasses
import datetime
import decimal
import enum
import functools
import pathlib
import pickle
import pickletools
import random
import sys
import threading
import types
import uuid
from unittest import mock

import numpy as np
import pytest
import zoo
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PATIENCE, run_python

import atomics
from atomics import Queue
from atomics._codec.message import Packer, loads, pack, packing_with
from atomics._os.native import core


class Unaided(Packer):
    """It has no reductions of its own."""

    inline_below = sys.maxsize
    handling = classmethod(lambda cls, kind: False)


dumps, standard_dumps = packing_with(Unaided), functools.partial(pickle.dumps, protocol=5)


def without_frames(data):
    starts = [(op.name, at) for op, _, at in pickletools.genops(data)]
    ends = [at for _, at in starts[1:]] + [len(data)]
    pieces = zip(starts, ends, strict=True)
    return b"".join(data[at:end] for (name, at), end in pieces if name != "FRAME")


def outcome(function, argument):
    """What it gives or raises, and the hooks that it has called. Imports are not counted."""
    zoo.log.clear()
    try:
        result = function(argument)
    except Exception as error:
        result = error
    return result, [each for each in zoo.log if each != "import"]


def assert_alike(ours, theirs):
    (result, steps), (expected, expected_steps) = ours, theirs
    if isinstance(expected, RecursionError):  # The two count their depth differently.
        assert isinstance(result, RecursionError)
    elif isinstance(expected, Exception) and expected.__traceback__:
        assert (type(result), str(result), steps) == (type(expected), str(expected), expected_steps)
    else:
        assert steps == expected_steps
        assert zoo.describe(result, {}) == zoo.describe(expected, {})


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100)])
def test_generated_classes_and_values_while_everything_changes(seeds):
    tally = collections.Counter()
    for seed in seeds:
        with pytest.MonkeyPatch.context() as patch:
            made = zoo.Zoo(chance := random.Random(seed), patch)
            for value in [made.value([]) for _ in range(3)] * 4:
                ours, theirs = outcome(dumps, value), outcome(standard_dumps, value)
                chance.random() < 0.3 and made.change()
                if type(theirs[0]) is bytes:
                    assert type(ours[0]) is bytes and ours[1] == theirs[1], seed
                    assert_alike(outcome(pickle.loads, ours[0]), outcome(pickle.loads, theirs[0]))
                    ours, theirs = outcome(core.unpickle, ours[0]), outcome(pickle.loads, theirs[0])
                assert_alike(ours, theirs)
                tally[getattr(type(theirs[0]), "__name__", "").endswith("Error")] += 1
    assert tally[False] > tally[True] > 50


ATOMS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(zoo.EDGES)
    | st.integers(-(2**2200), 2**2200)
    | st.floats()
    | st.text(st.characters(exclude_categories=()))
    | st.binary().flatmap(lambda data: st.sampled_from([data, bytearray(data)]))
    | st.sets(st.integers())
    | st.frozensets(st.text())
    | st.datetimes(timezones=st.none() | st.just(datetime.UTC))
    | st.decimals()
    | st.uuids()
)
OBJECTS = st.recursive(
    ATOMS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@settings(max_examples=150)
@given(OBJECTS)
def test_the_bytes_are_those_of_pickle(obj):
    assert dumps(obj) == without_frames(standard_dumps(obj))
    assert repr(core.unpickle(dumps(obj))) == repr(pickle.loads(dumps(obj)))


@dataclasses.dataclass(slots=True)
class Slotted:
    class Kind(enum.Enum):
        ONE = 1

    a: object


class Keyed:
    def __new__(cls, *, size):
        return super().__new__(cls)

    def __getnewargs_ex__(self):
        return (), {"size": 1}


def samples():
    words = [f"word {number}" for number in range(2001)]
    knot = ([], 1, 2, 3), ([],)
    knot[0][0].append(knot[0]), knot[1][0].append(knot[1])
    return [
        [words, words[::-1], set(words), dict.fromkeys(words), collections.deque(words)],
        [Slotted(Slotted.Kind.ONE), Keyed(size=1), zoo.Pair(1, 2), *knot, len, Slotted.__init__],
        [pathlib.Path("a/b"), uuid.UUID(int=2**127), decimal.Decimal("1.5"), OSError(2, "no")],
        [collections.OrderedDict(a=1), collections.defaultdict(list, a=[]), "x" * 300, b"y" * 300],
        [pickle.PickleBuffer(b"ab"), pickle.PickleBuffer(bytearray(b"cd")), np.float32(1)],
    ]


@pytest.mark.parametrize("obj", samples(), ids=range(5))
def test_batches_cycles_and_everyday_classes_are_spelled_as_by_pickle(obj):
    assert dumps(obj) == without_frames(standard_dumps(obj))
    expected = zoo.describe(pickle.loads(dumps(obj)), {})
    assert zoo.describe(core.unpickle(dumps(obj)), {}) == expected


def test_an_extension_code():
    copyreg.add_extension(__name__, "Slotted", 240)
    try:
        assert b"Slotted" not in dumps([Slotted(1)] * 2)
        assert core.unpickle(dumps([Slotted(1), Keyed, Slotted])) == [Slotted(1), Keyed, Slotted]
    finally:
        copyreg.remove_extension(__name__, "Slotted", 240)


def test_containers_that_change_while_they_are_pickled():
    class Meddler:
        def __reduce__(self):
            container.clear()
            return int, ()

    for make in list, set, dict.fromkeys:
        results = []
        for function in dumps, standard_dumps:
            container = make([Meddler(), Meddler(), Meddler()])
            results.append(outcome(lambda obj, f=function: pickle.loads(f(obj)), container)[0])
        assert repr(results[0]).lower() == repr(results[1]).lower()


def test_every_length_around_a_buffers_limit_arrives_whole():
    with Queue() as queue:
        for length in (*range(2020, 2060), *range(8160, 8200), 32767, 32768, 200_000):
            queue.put(message := ("x" * length, bytes(length), bytearray(length), 7))
            assert repr(queue.get_nowait()) == repr(message)


def test_short_strings_that_look_alike_stay_apart():
    texts = [stem + end * count for stem in ("", "a", "é") for end in "a\0" for count in range(18)]
    texts += [f"{'':{at}}x{'':{size}}" for at in range(17) for size in range(17)]
    assert [core.unpickle(pack(text)) for text in texts * 2] == texts * 2


def test_damage_is_taken_as_pickle_takes_it():
    """These name only harmless classes, which no damaged pickle can change."""
    chance, shared = random.Random(0), [1.5]
    whole = [
        dumps((1, "ab", [2.5, {b"k": (None, True, 2**40, -(2**70))}], (), {3}, frozenset([4]))),
        dumps([shared, shared, 300, collections.deque([1, 2])]),
        dumps([types.SimpleNamespace(a=bytearray(b"x")), collections.OrderedDict(a=1, b=2)]),
        b"\x80\x05\x8c\x05types\x8c\x0fSimpleNamespace\x93\x94)}\x92N}\x8c\x01ah\x00)\x81s\x86b.",
        b"\x80\x05((K\x01X\x01\x00\x00\x00ad(NNlt.",
    ]
    # Damage to a memo's index or a bytearray's length would only make `pickle` take gigabytes.
    opcodes = [op.code.encode("latin-1") for op in pickletools.opcodes]
    opcodes = [each for each in opcodes if each not in b"rp\x96"] + [b"\0", b"\1", b"\2"]
    loaded = 0
    for _ in range(20_000):
        data = bytearray(chance.choice(whole))
        for _ in range(chance.choice([1, 1, 2, 3])):
            at = chance.randrange(2, len(data))
            data[at : at + chance.randrange(3)] = chance.choice([b"", chance.choice(opcodes)])
        if is_modest(data):
            theirs = outcome(pickle.loads, data)
            assert_alike(outcome(core.unpickle, data), theirs)
            loaded += not isinstance(theirs[0], Exception)
    assert loaded > 500


def is_modest(data):
    try:
        for op, argument, _ in pickletools.genops(bytes(data)):
            if op.name.endswith("PUT") and argument > 255:
                return False
    except Exception as error:
        return "bytearray8" not in str(error) and "bytes" not in str(error)
    return True


@pytest.mark.parametrize("limit", [1000, 10**7])
def test_a_message_that_is_nested_too_deeply_raises(limit):
    source = f"""
        import atomics, pytest, sys, threading, types
        def send():
            for wrap in lambda x: [x], lambda x: (x,), lambda x: {{1: x}}, lambda x: slice(x):
                layers = [None]  # These are freed from the outside, one by one.
                for _ in range(200_000):
                    layers.append(wrap(layers[-1]))
                with pytest.raises(RecursionError):
                    queue.put(layers[-1])
                queue.put(layers[100])
                assert queue.get() == layers[100] and queue.empty()
                while layers:
                    layers.pop()
        queue = atomics.Queue()
        sys.setrecursionlimit({limit})
        send()
        threading.stack_size(512 << 10)
        threading.Thread(target=send).start()
    """
    run_python(source)


@pytest.mark.parametrize("slow", ["package/__init__.py", "package/model.py"])
def test_a_message_waits_for_an_import_in_another_thread(slow, tmp_path, monkeypatch):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text("from . import model\n")
    (tmp_path / "package/model.py").write_text("import sys\nJob = lambda: sys.is_complete\n")
    with (tmp_path / slow).open("a") as file:
        file.write("import sys, time; sys.halfway.set(); time.sleep(0.1); sys.is_complete = True")
    monkeypatch.syspath_prepend(tmp_path)
    for name, value in ("halfway", threading.Event()), ("is_complete", False):
        monkeypatch.setattr(sys, name, value, raising=False)
    (importer := threading.Thread(target=__import__, args=["package"])).start()
    assert sys.halfway.wait(PATIENCE)
    try:
        assert core.unpickle(b"\x80\x05\x8c\x0dpackage.model\x8c\x03Job\x93)R.") is True
    finally:
        importer.join()
        del sys.modules["package"], sys.modules["package.model"]


def test_a_lazy_module_runs_nothing_before_an_audit_hook_has_agreed():
    source = """
        import pickle, pytest, sys, types
        from atomics._os.native import core
        class Lazy(types.ModuleType):
            __getattr__ = lambda *_: sys.exit("it ran")
        def hook(event, args):
            assert event != "pickle.find_class"
        sys.modules["lazy"] = Lazy("lazy")
        sys.addaudithook(hook)
        pytest.raises(AssertionError, core.unpickle, b"\\x80\\x05\\x8c\\x04lazy\\x8c\\x01a\\x93.")
    """
    run_python(source)


def test_a_mock_in_numpys_place(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", mock.MagicMock())
    assert loads(pack(obj := argparse.Namespace(a=1))) == obj


def test_a_bytearray_is_read_when_it_is_met():
    class Meddler:
        def __reduce__(self):
            data.clear()
            return int, ()

    data = bytearray(100_000)
    message = pack([data, Meddler()])
    assert loads(message) == [bytearray(100_000), 0]


def test_a_hook_on_importing_is_called(monkeypatch):
    monkeypatch.setattr(builtins, "__import__", zoo.noting("hook", builtins.__import__))
    assert outcome(lambda obj: core.unpickle(dumps(obj)), Keyed) == (Keyed, ["hook"] * 2)


def test_an_audit_hook_sees_every_class_and_can_refuse_it():
    source = """
        import atomics, fractions, pytest, sys
        def hook(event, args):
            if event == "pickle.find_class":
                seen.append(args)
                assert len(seen) < 6
        queue, seen = atomics.Queue(), []
        queue.put_many([fractions.Fraction(1, 2)] * 6)
        sys.addaudithook(hook)
        assert [queue.get() for _ in range(5)] == [0.5] * 5
        assert seen == [("fractions", "Fraction")] * 5
        pytest.raises(AssertionError, queue.get)
    """
    run_python(source)


class Counted:
    times = 0

    def __reduce__(self):
        Counted.times += 1
        return Counted, ()


@pytest.mark.parametrize("extra", [None, bytes(100_000), "x" * 100_000], ids=type)
def test_a_message_is_pickled_once(extra):
    message, Counted.times = [Counted(), extra, {1}], 0
    with Queue() as queue, atomics.AtomicDict() as store, atomics.Broadcast() as broadcast:
        queue.put(message), queue.put_many([message]), store.set("key", message)
        with broadcast.publisher() as publisher:
            publisher.put(message), publisher.put(message, timeout=1, abort=atomics.AbortFlag())
    with atomics.ProcessPool(1, "fork") as pool:
        assert pool.submit(len, message).result() == 3
        assert [*pool.map(len, [message])] == [3]
    assert Counted.times == 7


def scalars():
    floats = [np.array([0.1, -0.0, np.inf, 6e-8, np.nan], code) for code in "efdgFD"]
    signalling = np.array([0x7FA00001], "u4").view("f4")
    ints = [np.array([np.iinfo(code).min, np.iinfo(code).max], code) for code in "bBhHiIlLqQ"]
    return [scalar for array in (*floats, signalling, *ints, np.ones(1, "?")) for scalar in array]


def test_numpy_scalars_arrive_as_by_pickle():
    for scalar in scalars():
        got, expected = loads(pack(scalar)), pickle.loads(standard_dumps(scalar))
        assert type(got) is type(expected)
        assert got.tobytes()[:10] == expected.tobytes()[:10]


def test_the_shortcuts_of_the_standard_library_arrive_as_by_pickle(monkeypatch):
    labelled, loop = collections.OrderedDict(b=1, a=2), collections.deque()
    labelled.label = "kept"
    loop.append(loop)
    zones = datetime.UTC, datetime.timezone(datetime.timedelta(hours=-3), "name")
    message = [*zones, labelled, collections.OrderedDict(b=1), collections.deque([1], 5), loop]
    got = loads(pack(message))
    assert repr(got) == repr(message) and got[0] is datetime.UTC and got[2].label == "kept"
    monkeypatch.setitem(copyreg.dispatch_table, collections.deque, lambda _: (int, ("2",)))
    assert loads(pack(loop)) == 2
