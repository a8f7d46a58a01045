"""What an AtomicDict does with its room: when it is full, over a long life, and when it evicts."""

import errno
import random
import time
from contextlib import suppress
from functools import lru_cache
from itertools import count

import pytest

from atomics import AtomicDict

CAPACITY = 1 << 18


def fill(d, value=0, prefix="key", ttl=None):
    for number in count():
        try:
            d.set(f"{prefix}{number:07}", value, ttl)
        except OSError as error:
            assert error.errno == errno.ENOSPC
            return number


def test_a_full_dict_refuses_with_both_sizes_and_changes_nothing():
    d = AtomicDict(capacity_bytes=CAPACITY)
    assert fill(d) == CAPACITY // 64
    before = dict(d)
    for call in d.set, d.setdefault, d.increment:
        with pytest.raises(OSError, match=f"0 bytes of room for an entry of 64, .* {CAPACITY}"):
            call("new", 1)
    with pytest.raises(OSError, match="64 bytes of room for an entry of 1056"):
        d.set("key0000000", bytes(1000))
    assert d == before and d.statistics() == (len(before), CAPACITY, CAPACITY, 0)


def test_a_full_dict_still_takes_values_that_do_not_grow_for_ever():
    d = AtomicDict(capacity_bytes=CAPACITY)
    entries = fill(d, "a" * 100)
    fill(d, prefix="pad")
    for letter in "bcd":
        for number in range(entries):
            d.set(f"key{number:07}", letter * 100)
            with pytest.raises(OSError):
                d.set("new", "a" * 100)
    assert list(d.values()).count("d" * 100) == entries


def test_overwrites_in_pieces_never_use_up_the_reserve():
    d, chance = AtomicDict(capacity_bytes=CAPACITY), random.Random(1)
    with pytest.raises(OSError):
        for key in count():
            d.set(key, bytes(chance.randrange(1500)))
    for key in chance.choices(list(d), k=20_000):
        with suppress(OSError):
            d.set(key, d[key])
    assert d.statistics().used_bytes <= CAPACITY


@pytest.mark.parametrize("size", range(CAPACITY // 2 - 2000, CAPACITY // 2 + 4500, 400))
def test_a_compare_and_set_that_cannot_fit_evicts_nothing(size):
    d = AtomicDict(capacity_bytes=CAPACITY, evict=True)
    for key in range(5000):
        d.set(key, bytes(key % 90))
        d.get(key // 2 * 2)
    d.set("large", bytes(size))
    entries = len(d)
    try:
        assert d.compare_and_set("large", bytes(size), b"a" * size)
    except OSError:
        assert len(d) == entries


def test_listing_is_no_use_of_the_entries():
    d = AtomicDict(capacity_bytes=64 * 100, evict=True)
    for key in range(100):
        d.set(key, 0)
    for _ in range(3):
        d[0], d.copy(), list(d.values())
    d.set("new", 0)
    assert 0 in d and 1 not in d


@pytest.mark.parametrize("key_bytes", range(1, 34, 3))
def test_an_entry_takes_at_most_64_bytes_beyond_its_key_and_value(key_bytes):
    d = AtomicDict(capacity_bytes=4096)
    for value in [0, *map(bytes, range(70))]:
        d.set("k" * key_bytes, value, ttl=100)
        assert d.statistics().used_bytes <= key_bytes + (8 if value == 0 else len(value)) + 64


@pytest.mark.parametrize("largest", [100, 5000, CAPACITY * 2 // 5])
def test_a_dict_that_is_half_full_takes_values_of_changing_sizes_for_ever(largest):
    d, model, chance = AtomicDict(capacity_bytes=CAPACITY), {}, random.Random(1)
    noise, used = chance.randbytes(CAPACITY), 0
    for _ in range(20_000):
        key, size = chance.randrange(3000), int(largest ** chance.random())
        used += size - len(model.pop(key)) if key in model else size + 64
        while used > CAPACITY // 2:
            oldest = next(iter(model))
            used -= len(model[oldest]) + 64
            assert d.pop(oldest) == model.pop(oldest)
        model[key] = noise[key : key + size]
        d.set(key, model[key])
    assert d == model
    d.clear()
    assert fill(d) >= CAPACITY // 64 - 1


def test_a_large_value_fits_in_the_smallest_holes():
    d = AtomicDict(capacity_bytes=CAPACITY)
    for number in range(0, fill(d), 2):
        del d[f"key{number:07}"]
    value = random.Random(1).randbytes(CAPACITY * 2 // 5)
    d.set("k" * 4000, value)
    assert d["k" * 4000] == value and "k" * 4000 in list(d)


@pytest.mark.parametrize("evict", [False, True])
def test_the_largest_value_that_the_error_names_fits(evict):
    d = AtomicDict(capacity_bytes=CAPACITY, evict=evict)
    with pytest.raises(ValueError, match=r"one of \d+ at most") as raised:
        d.set("", bytes(CAPACITY))
    most = int(str(raised.value).split()[-3])
    d.set("", bytes(most - 33))
    assert most > CAPACITY - 512 and len(d) == 1


def test_a_value_keeps_its_room_until_its_successor_is_whole_unless_the_dict_evicts():
    strict, cache = (AtomicDict(capacity_bytes=CAPACITY, evict=each) for each in (False, True))
    first, second = b"a" * (CAPACITY * 3 // 4), b"b" * (CAPACITY * 3 // 4)
    for d in strict, cache:
        d.set("small", 1)
        d.set("large", first)
        with pytest.raises(OSError):
            d.compare_and_set("large", first, second)
    with pytest.raises(OSError):
        strict.set("large", second)
    cache.set("large", second)
    assert strict == {"small": 1, "large": first} and cache == {"small": 1, "large": second}


@pytest.mark.parametrize("evict", [False, True])
def test_expired_entries_go_before_any_other(evict):
    d, entries = AtomicDict(capacity_bytes=CAPACITY, evict=evict), CAPACITY // 64
    for number in range(entries):
        d.set(number, 0, ttl=[None, 1000, 0.01, 0.01][number % 4])
    time.sleep(0.02)
    for number in range(entries, entries + entries // 2):
        d.set(number, 0)
    assert len(d) == entries and d.statistics().evictions == 0


def test_eviction_keeps_what_is_used_and_what_is_new():
    d = AtomicDict(capacity_bytes=CAPACITY, evict=True)
    d.set("read", 0)
    for number in range(20_000):
        d.set(number, 0)
        if number % 500 == 0:
            d["read"], d.increment("counted"), d.set("written", "a")
            assert d.try_increment("refused", limit=1) == (number == 0)
        assert max(number - 1000, 0) in d
    entries, used_bytes, _, evictions = d.statistics()
    assert d["counted"] == 40 and entries + evictions == 20_004 and used_bytes > 0.99 * CAPACITY


def test_eviction_takes_values_of_any_size_and_stays_nearly_full():
    d, chance = AtomicDict(capacity_bytes=CAPACITY, evict=True), random.Random(1)
    noise = chance.randbytes(CAPACITY)
    for number in range(20_000):
        most = CAPACITY - 2000 if number % 1000 == 0 else 2000
        key, value = chance.randrange(2000), noise[: chance.randrange(most)]
        d.set(key, value)
        assert d[key] == value
    assert sum(map(len, d.values())) > 0.85 * CAPACITY


@pytest.mark.parametrize("evict", [False, True])
def test_a_dict_that_is_always_full_does_not_cut_its_entries_into_pieces(evict):
    d, chance = AtomicDict(capacity_bytes=CAPACITY, evict=evict), random.Random(1)
    for key in range(30_000):
        lives = evict or key % 300 == 0 or key > 29_900
        d.set(key, bytes(chance.randrange(1000)), ttl=None if lives else 0)
    whole_bytes = sum((len(value) + 41 + 31) // 32 * 32 for value in d.values())
    assert d.statistics().used_bytes < 1.02 * whole_bytes


@pytest.mark.parametrize("exponent", [0.7, 1.0, 1.3])
@pytest.mark.parametrize("room", [100, 2000])
def test_eviction_misses_no_more_often_than_lru_on_a_zipf_trace(exponent, room):
    weights = [rank**-exponent for rank in range(1, 20_001)]
    d, lru, misses = AtomicDict(capacity_bytes=64 * room, evict=True), lru_cache(room)(abs), 0
    for key in random.Random(1).choices(range(len(weights)), weights, k=100_000):
        lru(key)
        if d.get(key) is None:
            misses += 1
            d.set(key, 0)
    assert len(d) <= room and misses <= lru.cache_info().misses
