"""Every byte, file name and lock that a queue stores. Named queues outlast releases."""

import fcntl
import os
import pickle
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from support import FOLDER

from atomics import Counter, Queue
from atomics._channels.queue import growth, transit
from atomics._memory import overflow
from atomics._os import folder

HOME, LINK, PICKLE, PARCEL, PARCEL_WITH_PINS = 640, 6, 7, 8, 9
LEDGER = HOME + (64 << 10)
SEVEN = b"\x80\x05K\x07."


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def box(content=b""):
    return content.ljust(128, b"\0")


def record(kind, payload):
    return words(len(payload) << 8 | kind) + payload


def folder_of(q, stem, tag_offset):
    secret, tag = (struct.unpack_from("<Q", q._memory, offset)[0] for offset in (312, tag_offset))
    return Path(f"{stem}{q._id}.{tag:x}/{secret:x}")


def in_memory(q):
    return folder_of(q, FOLDER / "atomics.folder.", 320)


def test_the_header_and_a_small_message():
    q = Queue(3, capacity_bytes=64)
    header = q._origin.header
    assert (header.kind, header.version, header.traits) == (
        "Queue",
        4,
        {"maxsize": 3, "capacity_bytes": 64, "overflow_prefix": overflow.new_prefix()},
    )
    q.put_many([7, 7])
    q.get()
    q.shutdown()
    rung_by_shutdown = struct.pack("<I", 4)
    assert bytes(q._memory) == (
        box(words(0) + rung_by_shutdown + bytes(4) + words(0, 0, 16))
        + box(words(0) + rung_by_shutdown)
        + box(bytes(24) + rung_by_shutdown * 2)
        + box(words(0, 2 << 1 | 1, *(2, 32, 0, 0, 32), *(1, 16, 0, 0, 16)))
        + box(words(0, 1 << 1, *(0, 0, 0, 0, 0), *(1, 16, 0, 0, 16)))
        + (record(PICKLE, SEVEN).ljust(16, b"\0") * 2).ljust(64 << 10, b"\0")
        + bytes(24 * 128)
    )


def test_a_slot_and_a_dead_letter():
    def word_at(offset, count=1):
        return struct.unpack_from(f"<{count}Q", q._memory, offset)

    q, slot, letters = Queue(), LEDGER + 256, LEDGER + 256 + 32 * 64
    q.put_many([7, 7])
    q.get()
    for deliveries in 1, 2:
        with suppress(KeyError), q.borrow(max_deliveries=2):
            state = 1 << 48 | folder.own_token()
            assert word_at(slot, 8) == (state, 0, 0, 16, 1, deliveries, 2, 16)
            assert (word_at(LEDGER), word_at(128 + 72, 2)) == ((1,), (0, state))
            raise KeyError
        assert word_at(slot) == ((1 << 48 | 2) * (2 - deliveries),)
    assert word_at(LEDGER + 128, 3) == (0, 0, 0)
    _, extent, *_ = word_at(letters + 640, 4)
    table = b"PRCL" + struct.pack("<I", 3) + words(0 << 1 | 1, 5 << 1, 10 << 1 | 1)
    parcel = table.ljust(64, b"\0") + SEVEN.ljust(64, b"\0") + b"2 KeyError"
    assert (in_memory(q) / f"{extent:x}.message").read_bytes().rstrip(b"\0") == record(
        PARCEL, parcel
    )
    assert (q.dead_letters.requeue(), word_at(LEDGER + 144)) == (1, (1,))


def test_new_bounds_and_a_record_with_a_charge(name):
    Queue(capacity_bytes=4096, name=name)
    q = Queue(9, capacity_bytes=64, name=name)
    q.put("a" * 66)
    assert struct.unpack_from("<2Q", q._memory, 104) == (64, 9)
    (header,), (charge,) = (struct.unpack_from("<Q", q._memory, HOME + at) for at in (0, 80))
    assert (header, charge) == (72 << 8 | 0x80 | PICKLE, 24)


def test_an_extent_and_a_parcel():
    q, data = Queue(), b"x" * 70_000
    q.put(data)
    header, extent, start, position = struct.unpack_from("<4Q", q._memory, HOME)
    assert (header, start, position, extent & 1) == (24 << 8 | LINK, 32, 32, 0)
    content = (in_memory(q) / f"{extent:x}.message").read_bytes()
    assert len(content) == (extent >> 1) % 2**28 * 4096
    table = b"PRCL" + struct.pack("<I", 3) + words(0 << 1 | 1, 5 << 1, len(data) << 1 | 1)
    parcel = table.ljust(64, b"\0") + b"\x80\x05\x97\x94.".ljust(64, b"\0") + data
    assert content.rstrip(b"\0") == record(PARCEL, parcel)


def test_an_extent_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(growth, "_choices", lambda least, *_: [(least, True)])
    q = Queue()
    q.put(bytes(70_000))
    (extent,) = struct.unpack_from("<Q", q._memory, HOME + 8)
    own_folder = folder_of(q, prefix := q._origin.traits["overflow_prefix"], 328)
    assert extent & 1 and own_folder.parent.parent == tmp_path
    assert os.listdir(own_folder) == [f"{extent:x}.message"]
    assert (in_memory(q) / "0.overflow").readlink() == Path(prefix + q._id)


def test_a_shared_object_and_the_lock_on_its_way():
    q, counter = Queue(), Counter()
    q.put(counter)
    (pin,) = os.listdir(in_memory(q))
    references = pin.replace(".", " ").encode()
    stored = bytes(q._memory)[HOME:]
    assert pin.endswith(f".{counter._id}") and stored[0] == PARCEL_WITH_PINS
    assert stored[8:24] == b"PRCL" + struct.pack("<IQ", 2, len(references) << 1 | 1)
    assert stored[72:].startswith(references)
    with folder.opened() as fd, folder.opened() as other:
        transit.announce(q, fd)
        probe = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 2**62, 0, 0)
        found = struct.unpack("hhqqi", fcntl.fcntl(other, fcntl.F_OFD_GETLK, probe))
    assert found[:4] == (fcntl.F_RDLCK, 0, 2**62 + zlib.crc32(q._id.encode()), 1)


def test_an_array_names_only_the_stable_module():
    q = Queue()
    for _ in range(2):  # The second goes by the native pickler.
        q.put(np.arange(2, dtype="<i2"))
        data = q._take(0, None, 0)
        assert b"atomics._stable" in data and b"rebuild_array" in data and b"numpy" not in data
        assert pickle.loads(data).tolist() == [0, 1]
