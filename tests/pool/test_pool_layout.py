"""The words and the lock that a pool keeps in its board."""

import fcntl
import struct

from pool_support import forked_pool
from support import FOLDER, PATIENCE

from atomics import AbortFlag
from atomics._pool.shared.board import RUNNING, Board, WorkerWords
from atomics._pool.shared.memory import MemoryLimit


def test_the_words_of_the_board():
    board = Board(2)
    words = WorkerWords(board, 1)
    board.note_handled_signals(1 << 15)
    board.post(8, 5)
    board.claim(8, 5, 1, RUNNING)
    MemoryLimit(board, 1, 1).begin_task(9)
    assert board.exchange(8 + 1024 + 2048 + 2047, 0) >> 40 == 9
    words.grant(6, 300)
    words.begin_chunk(7)
    words.clear_records(7, 2)
    assert (words.cut(7), words.cut(6), words.started(7)) == (1, 0, 1)
    found = memoryview(board._memory).cast("q").tolist()
    second = 8 + 1024 + 2048
    assert len(found) == second + 2048
    assert {index: word for index, word in enumerate(found) if word} == {
        0: 1 << 15,
        8: 5 << 20 | 1 << 4 | 3,
        second + 3: 6,
        second + 4: 300,
        second + 8: 7 << 25 | 1 << 24 | 1,
        second + 9: 7 << 25 | 2,
    }
    assert (words.stopwatch, words.addressed, words.own_slot) == (second, second + 1, second + 2)


def test_a_running_pools_journal_and_lifeline():
    reached, go = AbortFlag(), AbortFlag()
    with forked_pool() as pool:
        results = pool.map(lambda n: n or (reached.set() and go.wait()), [7, 0], chunksize=2)
        assert reached.wait(PATIENCE)
        board = pool._manager.dispatcher.board
        journal = bytes(WorkerWords(board, 0).journal())
        with open(FOLDER / board.segment_name, "r+b") as file:
            query = struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 16, 1, 0)
            lock = struct.unpack("hhqqi4x", fcntl.fcntl(file, fcntl.F_OFD_GETLK, query))
        go.set()
        assert list(results) == [7, True]
    started, first, used, length = struct.unpack_from("QQQI", journal)
    assert (started - first, used, journal[28 : 28 + length]) == (2, 9, b"\x80\x05K\7.")
    assert lock[:4] == (fcntl.F_WRLCK, 0, 16, 1)
