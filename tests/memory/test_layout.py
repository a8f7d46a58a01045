"""Named segments outlast releases, so their bytes are an interface.

If a test of stored bytes fails, the layout has changed, and needs a new AT_LAYOUT_VERSION.
"""

import struct
from pathlib import Path

import pytest
from kinds import KINDS

import atomics
from atomics import AbortFlag, Corrupt, Counter, Ring
from atomics._memory import paths
from atomics._os import files
from atomics._os.folder import own_token

NONCE = 0x0123456789ABCDEF


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def box(content=b""):
    return content.ljust(128, b"\0")


def segment(description, payload):
    text = f"[{NONCE}, {description}]".encode()
    fields = b"atomics\0" + struct.pack("<IIQ", 1, len(text), len(payload))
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


def golden(label):
    traits, payload = stored(label)
    return segment(f'"{label}", {traits}', payload)


@pytest.fixture
def file(name):
    return Path(paths.name_path(name))


@pytest.mark.parametrize("label", KINDS)
def test_the_bytes_that_are_written(label, name, file, monkeypatch):
    monkeypatch.setattr(files, "new_nonce", lambda: NONCE)
    KINDS[label].mark(KINDS[label].make(name=name))
    assert file.read_bytes().hex(" ", -8) == golden(label).hex(" ", -8)


@pytest.mark.parametrize("label", KINDS)
def test_the_bytes_that_are_read(label, name, file):
    file.write_bytes(golden(label))
    assert KINDS[label].is_marked(getattr(atomics, label).open(name))


def test_the_file_names(name, monkeypatch):
    monkeypatch.setattr(files, "new_nonce", lambda: NONCE)
    assert Counter(name=name).segment_name == f"atomics.name.{name}"
    inode = Path("/dev/shm", f"atomics.name.{name}").stat().st_ino
    assert Path("/dev/shm", f"atomics.seg.{NONCE:016x}{inode:x}").exists()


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
