"""Every byte that a semaphore, an RLock and a condition store."""

import asyncio
import struct

from atomics import Condition, RLock, Semaphore
from atomics._os.folder import own_token


def stored(shared):
    header = shared._origin.header
    return header.kind, header.version, header.traits, bytes(shared._memory)


def payload(size, *words_by_offset):
    content = bytearray(size)
    for offset, word in words_by_offset:
        struct.pack_into("<Q", content, offset, word % 2**64)
    return bytes(content)


def test_a_semaphore():
    semaphore = Semaphore(5)
    semaphore.acquire()
    with semaphore:
        words = (0, 5), (16, -2 << 24 | 1), (24, 1), (416, own_token()), (424, 1)
        assert stored(semaphore) == ("Semaphore", 2, {}, payload(416 + 16 * 1024, *words))
    assert stored(semaphore)[3] == payload(416 + 16 * 1024, (0, 5), (16, -1 << 24), (24, 1))


def test_a_semaphores_table_follows_its_first_value():
    for value, holders in (1025, 1025), (10**6, 32768):
        expected = {"holders": holders}, payload(416 + 16 * holders, (0, value))
        assert stored(Semaphore(value))[2:] == expected


def test_a_dead_lanes_record_counts_only_if_its_bit_was_flipped():
    for word, free in (0, 5), (-1 << 24 | 1 << 3, 5), (-1 << 24, 4):
        semaphore = Semaphore(5)
        lane = (32 + 3 * 16, 1), (40 + 3 * 16, 1 << 17 | 1 << 16 | 1)
        content = payload(432, (0, 5), (16, word), (24, 1), *lane, (416, 1))
        memoryview(semaphore._memory)[:432] = content
        assert semaphore.get_value() == free
        assert sum(semaphore.acquire(False) for _ in range(6)) == free


def test_an_rlock():
    lock = RLock()

    async def main():
        async with lock, lock:
            return stored(lock), id(asyncio.current_task())

    found, task = asyncio.run(main())
    thread = struct.unpack_from("<Q", found[3], 16)[0]
    assert thread >> 16 == own_token()
    assert found == (
        "RLock",
        1,
        {},
        payload(40, (0, own_token()), (16, thread), (24, task), (32, 2)),
    )


def test_a_condition():
    condition = Condition(RLock())
    with condition:
        assert [condition._join() for _ in range(2)] == [0, 1]
        condition.notify()
    waiting = own_token() << 1
    words = (40, 8 << 32 | 2), (64, waiting | 1), (72, 2), (80, waiting), (88, 1)
    assert stored(condition) == ("Condition", 1, {}, payload(64 + 16 * 1024, *words))
    with (own := Condition()):
        assert stored(own)[3][:8] == payload(8, (0, own_token()))
