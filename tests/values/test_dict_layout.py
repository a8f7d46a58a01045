"""Every stored byte of an AtomicDict, read without the library; and what nonsense there does."""

import os
import pickle
import random
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import run_python

from atomics import AtomicDict, Corrupt
from atomics._os.folder import own_token

# With a capacity of 10,000: 313 units, a reserve of 256, 3 zones, 20 buckets and 9 pages.
CAPACITY = 10_000
LANES, ZONES, BUCKETS, PAGES, MARKS, ARENA, END = 256, 8448, 8832, 10112, 10368, 11008, 29312


def memory_of(d):
    return memoryview(d._memory)


def stored_entries(memory):
    """By its key's bytes, each entry's chain, hash, type, value and expiry."""
    entries = {}
    for chain in range(20 * 9):
        (unit,) = struct.unpack_from("I", memory, BUCKETS + chain // 9 * 64 + 28 + chain % 9 * 4)
        while unit:
            data = b""
            while unit:
                start = ARENA + 32 * unit
                unit, units = struct.unpack_from("II", memory, start)
                data += memory[start + 8 : start + 32 * units]
            unit, hashed, shape, expiry = struct.unpack_from("IIQQ", data)
            kind, key_end = shape & 0xFF, 24 + (shape >> 8 & 0xFFFF)
            start = key_end + (-key_end % 8 if kind <= 2 else 0)
            value = data[start : start + (shape >> 24)]
            entries[data[24:key_end]] = chain, hashed, kind, value, expiry
    return entries


def test_keys_and_values():
    d = AtomicDict(capacity_bytes=CAPACITY)
    large = random.Random(1).randbytes(9000)
    content = {"é": -2, b"b": 0.5, -2: None, 2**64: False, ("a", (b"",)): True, "large": large}
    for key, value in (content | {"s": "é", "plain": [1], "object": {1}}).items():
        d.set(key, value)
    found = {key: entry[2:4] for key, entry in stored_entries(memory_of(d)).items()}
    for key, kind, value in (b"splain", 9, [1]), (b"sobject", 9, {1}):
        assert (found[key][0], pickle.loads(found.pop(key)[1])) == (kind, value)
    assert found == {
        "sé".encode(): (1, struct.pack("q", -2)),
        b"bb": (2, struct.pack("d", 0.5)),
        b"i" + struct.pack("q", -2): (3, b""),
        b"x0x10000000000000000": (4, b""),
        b"t\2\0sa\4\0t\1\0b": (5, b""),
        b"slarge": (6, large),
        b"ss": (7, "é".encode()),
    }


def test_the_parts_around_the_entries():
    d = AtomicDict(capacity_bytes=CAPACITY)
    memory = memory_of(d)
    assert len(memory) == END + 256 * 4 + 32 * 320 and not any(memory[48:])
    assert struct.unpack_from("4Q", memory, 16) == (0, 0, CAPACITY << 1, 0)
    assert d._origin.header.version == 2 and d._origin.traits == {"home_bytes": CAPACITY}
    d.set("a", 1, ttl=100)
    chain, hashed, _, _, expiry = stored_entries(memory)[b"sa"]
    assert chain == hashed * 180 >> 32 and expiry / 1e9 == pytest.approx(time.time() + 100, abs=20)
    assert struct.unpack_from("16xIIQ", memory, ZONES + 128) == (2, 258, expiry)
    assert struct.unpack_from("QQ", memory, PAGES + 4 * 16) == (0b11, expiry)
    assert memory[MARKS + 256 : MARKS + 258] == b"\1\0"
    link_step = (0, 0, chain, 0, 256, 1, 0, 2, 0)
    assert struct.unpack_from("16xQII4Q5I4x4QI", memory, LANES) == (
        0,
        0,
        0,
        1,
        0,
        2,
        0,
        *link_step,
        1,
    )
    del d["a"]
    assert struct.unpack_from("32x4Q5I", memory, LANES) == (1, 1, 2, 2, 0, 0, 256, 2, 0)
    assert struct.unpack_from("16xQ", memory, BUCKETS + chain // 9 * 64) == (1,)


def test_an_extent(name):
    """The home ends at unit 569, so this has 1024 units from 576 on, and 140 buckets."""
    d = AtomicDict(capacity_bytes=CAPACITY, name=name)
    AtomicDict(capacity_bytes=CAPACITY + 512 * 32, name=name)
    d.set("filler", bytes(CAPACITY - 100))
    d.set("more", None)  # Each write makes some of the splits.
    generation_and_units, splits = struct.unpack_from("QQ", memory_of(d), 16)
    assert generation_and_units == 512 and (splits >> 32, splits % 2**32) == (2, 2 * 10)
    [parts] = d._folder().contents()
    content = Path(*parts).read_bytes()
    pages = 4 * 128 + 140 * 64
    arena = pages + 16 * 16 + 1024
    assert parts[-1] == "0-1.part" and len(content) == arena + 512 * 32
    assert content[arena + 32 : arena + 39] == b"sfiller"


def test_the_slot_of_a_lock():
    d = AtomicDict(capacity_bytes=CAPACITY)
    windows = memory_of(d)[END + 256 * 4 :]
    with d.lock("a"):
        [words] = [words for words in struct.iter_unpack("40Q", windows) if any(words)]
        assert words[0] % 2 and words[8] == own_token() | 1 << 63
    assert not any(words[0] or words[8] for words in struct.iter_unpack("40Q", windows))


def test_the_hand_and_the_count_of_evictions():
    d = AtomicDict(capacity_bytes=CAPACITY, evict=True)
    for key in range(157):
        d.set(key, 0)
    assert struct.unpack_from("QQ", memory_of(d), 128) == (257, 1)


@pytest.mark.skipif(sys.hash_info.algorithm != "siphash13", reason="Python has another hash")
def test_the_hash_is_siphash_1_3():
    d, keys = AtomicDict(capacity_bytes=CAPACITY), [bytes(range(size)) for size in range(26)]
    memory_of(d)[:16] = bytes(16)  # This is the seed that PYTHONHASHSEED=0 gives Python's own.
    d = pickle.loads(pickle.dumps(d))
    for key in keys:
        d.set(key, 0)
    source = f"print(*(hash(b'b' + key) % 2**32 for key in {keys}))"
    theirs = run_python(source, env=os.environ | {"PYTHONHASHSEED": "0"})
    entries = stored_entries(memory_of(d))
    assert [str(entries[b"b" + key][1]) for key in keys] == theirs.split()


def test_keys_that_collide_in_one_dict_do_not_in_another():
    def chains_of(keys):
        d = AtomicDict(capacity_bytes=CAPACITY)
        for key in keys:
            d.set(key, 0)
        return {key: entry[0] for key, entry in stored_entries(memory_of(d)).items()}

    first, second = chains_of(range(150)), chains_of(range(150))
    assert sum(first[key] == second[key] for key in first) < 20


def test_an_entry_that_is_nonsense_raises_corrupt():
    d = AtomicDict(capacity_bytes=CAPACITY)
    d.set("a", "text")
    memory_of(d)[ARENA + 32 * 256 + 34] = 0xFF
    with pytest.raises(Corrupt):
        d.get("a")
    memory_of(d)[ARENA + 32 * 256 + 32] = 0xFF
    with pytest.raises(Corrupt):
        list(d)
    memory_of(d)[BUCKETS:PAGES] = b"\xff" * (PAGES - BUCKETS)
    for call in d.get, d.increment, d.pop, d.__contains__, lambda key: d.set(key, "a"):
        with pytest.raises(Corrupt):
            call("a")


def test_a_damaged_pickle_or_lock_raises_corrupt_and_damaged_padding_is_ignored():
    d = AtomicDict(capacity_bytes=CAPACITY)
    d.set("a", "t")
    d.set("b", "nine bytes")
    d.set("c", [1])
    for unit, offset in (256, 39), (258, 47), (260, 36):
        memory_of(d)[ARENA + 32 * unit + offset] = 0xFF
    assert d.pop("a") == "t" and d.compare_and_set("b", "nine bytes", 1)
    with pytest.raises(Corrupt):
        d.get("c")
    for bucket in range(20):
        struct.pack_into("Q", memory_of(d), BUCKETS + 64 * bucket, 1 << 48)
    with pytest.raises(Corrupt):
        d.increment("b")


def test_stray_writes_never_crash_or_hang():
    chance, corrupt = random.Random(1), 0
    for _ in range(150):
        d = AtomicDict(capacity_bytes=CAPACITY, evict=chance.random() < 0.5)
        for key in range(60):
            d.set((key, "k"), chance.choice([key, "text" * key]), ttl=chance.choice([None, 0, 99]))
        for _ in range(60):
            memory_of(d)[chance.randrange(END)] = chance.getrandbits(8)
        for key in [(key, "k") for key in range(0, 90, 3)]:
            calls = d.get, d.increment, d.pop, lambda k, d=d: d.set(k, bytes(900))
            for call in *calls, lambda _, d=d: (len(d), list(d)):
                try:
                    with suppress(KeyError, TypeError, OSError, OverflowError):
                        call(key)
                except Corrupt:
                    corrupt += 1
    assert corrupt
