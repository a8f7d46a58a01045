"""Named segments outlast releases, so their bytes are an interface.

If a test of stored bytes fails, the layout has changed, and that kind needs a new `_version`.
The kinds that are not here have tests of their own.
"""

import fcntl
import json
import os
import pickle
import pickletools
import struct
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from kinds import KINDS
from support import FOLDER, eventually, run_quietly, shm_files, wait_until_asleep

import atomics
from atomics import AbortFlag, Corrupt, Counter, Ring
from atomics._memory import kinds, paths
from atomics._os import files
from atomics._os.folder import own_token

NONCE = 0x0123456789ABCDEF


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def box(content=b""):
    return content.ljust(128, b"\0")


def segment(description, payload, version=1):
    text = f"[{NONCE}, {description}]".encode()
    fields = b"atomics\0" + struct.pack("<IIQ", version, len(text), len(payload))
    checksum = 0xCBF29CE484222325
    for byte in fields + text:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    return box(fields + words(checksum) + text) + payload


def stored(label):
    """The description, and the payload once the object has been marked."""
    closed_first_holder = own_token() << 16 | 1 << 2 | 2
    mark_pickled = b"\x80\x05X\x04\x00\x00\x00mark."
    return {
        "Atomic": ('{"dtype": "int64"}', words(7)),
        "Counter": ("{}", words(7, 0, 0)),
        "AbortFlag": ("{}", struct.pack("<III500s", 2, 0, 4, b"mark")),
        "Ring": (
            '{"capacity_bytes": 64}',
            box(words(64, closed_first_holder))
            + box(words(1 << 36 | 16))
            + box()
            + struct.pack("<Q56s", 4 << 8 | 1, b"mark"),
        ),
        "SharedArray": ('{"dtype": "int16", "shape": [2, 3]}', struct.pack("<6h", *[7] * 6)),
        "AtomicArray": ('{"dtype": "int32", "shape": [3]}', struct.pack("<3i", 0, 0, 7)),
        "Queue": (
            '{"maxsize": 5, "capacity_bytes": 128}',
            box() * 3 + box(words(1 << 36 | 24)) + box() + box(words(12 << 8 | 1) + mark_pickled),
        ),
        "Lock": ("{}", words(own_token(), 0)),
        "Event": ("{}", words(1, 0)),
        "Semaphore": ("{}", words(2, 0)),
        "Barrier": ('{"parties": 2}', words(1 << 16, 0)),
    }[label]


VERSION_1 = (
    "Atomic Counter AbortFlag Ring SharedArray AtomicArray Queue Lock Event Semaphore Barrier"
)
UNCHANGED = [label for label in VERSION_1.split() if getattr(atomics, label)._version == 1]


def golden(label):
    traits, payload = stored(label)
    return segment(f'"{label}", {traits}', payload)


@pytest.fixture
def file(name):
    return Path(paths.name_path(name))


@pytest.mark.parametrize("label", UNCHANGED)
def test_the_bytes_that_are_written(label, name, file, monkeypatch):
    monkeypatch.setattr(paths, "new_segment_nonce", lambda: NONCE)
    KINDS[label].mark(KINDS[label].make(name=name))
    wide = segment('"Counter", {}', box(words(7)) + words(0))
    expected = wide if label == "Counter" else golden(label)
    assert file.read_bytes().hex(" ", -8) == expected.hex(" ", -8)


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_counters_waiter_is_woken_in_either_layout(is_wide, name, file, processes, no_rechecks):
    is_wide or file.write_bytes(golden("Counter"))
    with Counter(7, name=name) as counter:
        waiter, at = processes.start(counter.wait_at_least, 9), 128 if is_wide else 8
        eventually(lambda: bytes(counter._memory)[at : at + 8] == words(2**63 - 9))
        wait_until_asleep(waiter.pid)
        counter += 2
        processes.join(waiter)


@pytest.mark.parametrize("label", VERSION_1.split())
def test_the_bytes_that_are_read(label, name, file):
    file.write_bytes(golden(label))
    assert KINDS[label].is_marked(getattr(atomics, label).open(name))


def test_the_file_names(name, monkeypatch):
    monkeypatch.setattr(paths, "new_segment_nonce", lambda: NONCE)
    assert Counter(name=name).segment_name == f"atomics.name.{name}"
    inode = Path(FOLDER, f"atomics.name.{name}").stat().st_ino
    assert Path(FOLDER, f"atomics.seg.{NONCE:016x}{inode:x}").exists()


def test_an_id_starts_with_its_makers_uid():
    assert Counter()._id.startswith(f"{os.geteuid():08x}")


def test_the_name_of_a_pin(monkeypatch):
    counter = Counter()
    monkeypatch.setattr(files, "new_nonce", lambda: NONCE)
    reference = pickle.dumps(counter)
    pin = f"atomics.pins.p{own_token():x}/{NONCE:x}.{counter._id}"
    assert pin in shm_files() and (FOLDER / pin).samefile(FOLDER / counter.segment_name)
    pickle.loads(reference)


def test_a_name_that_does_not_persist_is_in_the_description(name, file, monkeypatch):
    monkeypatch.setattr(paths, "new_segment_nonce", lambda: NONCE)
    with Counter(name=name, persist=False):
        assert file.read_bytes() == segment(
            f'"Counter", {{"transient_name": "{name}"}}', bytes(136)
        )


def locked_bytes(path, *offsets):
    """Asks as a reader in another language would."""
    fd = os.open(path, os.O_RDONLY)
    try:
        questions = [struct.pack("hhqqi", fcntl.F_WRLCK, 0, offset, 1, 0) for offset in offsets]
        answers = [fcntl.fcntl(fd, fcntl.F_OFD_GETLK, question) for question in questions]
    finally:
        os.close(fd)
    return [struct.unpack_from("h", answer)[0] == fcntl.F_RDLCK for answer in answers]


def test_the_locks(name, file):
    with Counter(name=name):
        assert locked_bytes(file, 0, 1) == [True, False]
    assert locked_bytes(file, 0, 1) == [False, False]
    token = own_token()
    assert token < 2**48 and token % 8 == 4
    assert token >> 36 == (FOLDER.stat().st_dev + (FOLDER.stat().st_ino << 8)) % 4093
    assert locked_bytes(FOLDER, token, token + 1) == [True, False]
    roster = FOLDER / f".atomics.roster.{os.geteuid()}"
    assert locked_bytes(roster, 0, token, token + 1) == [True, True, False]


def test_pickles_name_only_public_classes_and_the_stable_module():
    public = [getattr(atomics, each) for each in atomics.__all__]
    reference = pickle.dumps([[kind.make() for kind in KINDS.values()], public])
    texts = {argument for _, argument, _ in pickletools.genops(reference)}
    pickle.loads(reference)
    assert {text for text in texts if str(text).startswith("atomics")} == {
        "atomics",
        "atomics._stable",
    }


@pytest.mark.parametrize(
    "label", [kind for kind in kinds.MODULES if kinds.class_of(kind)._trait_rules]
)
@pytest.mark.parametrize("value", [None, "x", -16, [-1]])
def test_a_header_whose_traits_are_missing_or_nonsense(label, value, name, file):
    cls = getattr(atomics, label)
    traits = {} if value is None else dict.fromkeys(cls._trait_rules, value)
    if all(passes(rule, value) for rule in cls._trait_rules.values()):
        assert value is None  # Every trait of this kind is optional.
        return
    file.write_bytes(segment(f'"{label}", {json.dumps(traits)}', bytes(4096), cls._version))
    with pytest.raises(Corrupt, match=f"{name}.*without a valid"):
        cls.open(name)


def passes(rule, value):
    with suppress(Exception):
        return rule(value)
    return False


@pytest.mark.parametrize(
    "description", ['"Ring", {}', '"Ring", []', "7, {}", '"Ring"', '"Ring", {']
)
def test_ls_lists_the_rest_beside_a_bad_description(description, name, file):
    file.write_bytes(segment(description, bytes(512)))
    Counter(5, name=name + "-good")
    listing = json.loads(run_quietly([sys.executable, "-m", "atomics", "ls", "--json"]))
    entries = {entry["name"]: entry for entry in listing}
    assert entries[name]["problem"].startswith("damaged")
    assert entries[name + "-good"]["state"] == {"value": 5}


def test_another_layout_version_names_both(name, file):
    content = bytearray(golden("Counter"))
    content[8] = 9
    file.write_bytes(content)
    with pytest.raises(ValueError, match=r"layout version 9.*version 1"):
        Counter(name=name)
    assert file.read_bytes() == content


def test_any_scribbled_byte_of_a_header_is_noticed(name, file):
    intact = golden("Counter")
    for position in range(intact.index(b"]") + 1):
        content = bytearray(intact)
        content[position] ^= 0x41
        file.write_bytes(content)
        with pytest.raises(ValueError if 8 <= position < 12 else Corrupt, match=name):
            Counter(name=name)
        assert file.read_bytes() == content


@pytest.mark.parametrize("length", [0, 1, 31, 32, 128, 151])
def test_a_truncated_segment(length, name, file):
    file.write_bytes(golden("Counter")[:length])
    with pytest.raises(Corrupt, match="damaged header"):
        Counter.open(name)


def test_a_payload_too_small_for_its_description(name, file):
    file.write_bytes(segment('"Ring", {"capacity_bytes": 4096}', bytes(512)))
    with pytest.raises(Corrupt, match="smaller than its header says"):
        Ring.open(name)


def test_a_scribbled_flag():
    flag = AbortFlag.from_buffer(bytearray(struct.pack("<III500x", 2, 999, 501)))
    with pytest.raises(Corrupt, match="501 bytes"):
        _ = flag.reason
    with pytest.raises(Corrupt, match="signal 999"):
        _ = flag.signal
