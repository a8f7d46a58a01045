"""Queues of layout version 1. Their ring becomes the home extent, and their records stay in it.

index   | 63..36 messages so far | 35..3 position, over twice the capacity | 1 shut | 0 |
parcel  | table's length, 4 bytes | table | pickle | pad to 64 | buffer | pad to 64 | ... |
"""

from __future__ import annotations

import pickle
import struct
from typing import Any, NamedTuple

from ..._codec.old_names import as_sections
from ..._codec.parcel import spell_references
from ..._errors import Corrupt
from ..._memory import pins
from ..._os import files
from ..._os.native import core, lib

_LAYOUT = lib.at_queue_layout
_WORD = struct.Struct("<Q")
# An end's word, which says whether the queue is shut, and the first of its cursors.
_END = struct.Struct("<6Q")
_COUNT_SHIFT, _COUNT_MODULUS, _POSITION, _SHUT = 36, 1 << 28, (1 << 36) - 8, 2
_ALIGNMENT = 64


class Indices(NamedTuple):
    messages: int
    used_bytes: int
    head_position: int
    shut: bool


def read_indices(payload: core.Memory, capacity: int) -> Indices:
    (tail,), (head,) = (_WORD.unpack_from(payload, offset) for offset in _LAYOUT.old_index)
    messages = ((tail >> _COUNT_SHIFT) - (head >> _COUNT_SHIFT)) % _COUNT_MODULUS
    used = ((tail & _POSITION) - (head & _POSITION)) % (2 * capacity)
    if used > capacity or messages * _WORD.size > used:
        raise _damaged()
    return Indices(messages, used, head & _POSITION, bool(tail & _SHUT))


def _damaged() -> Corrupt:
    return Corrupt("the queue's records are damaged: something else wrote over them")


def migrate(payload: core.Memory, capacity: int) -> None:
    """Write the two cursors, in bytes that version 1 does not use."""
    messages, used, start, shut = read_indices(payload, capacity)
    position, counted = start, 0
    while position < start + used:
        offset = position % capacity
        (header,) = _WORD.unpack_from(payload, _LAYOUT.bytes + offset)
        if header == lib.AT_QUEUE_SKIP:
            position += capacity - offset
        else:
            span = _WORD.size + -(-(header >> 8) // _WORD.size) * _WORD.size
            position, counted = position + span, counted + span
    if position != start + used:
        raise _damaged()
    tail, head = _LAYOUT.word
    _END.pack_into(payload, tail, shut, messages, counted, 0, 0, position)
    _END.pack_into(payload, head, 0, 0, 0, 0, 0, start)


def filename(record: bytes) -> str:
    """That of a large message."""
    return pins.filename(int.from_bytes(record[: _WORD.size], "little"), pins.MESSAGE)


def _read_file(home: pins.Folder, record: bytes) -> bytearray:
    name = filename(record)
    try:
        descriptor = files.open_own(f"{home.path()}/{name}", False, maker=0)
    except FileNotFoundError:
        raise Corrupt(f"the file of a large message has been removed: {name}") from None
    with descriptor as fd, open(fd, "rb", closefd=False) as file:
        content = core.blank(files.fstat(fd).st_size)
        file.readinto(content)
    return content


def sections(home: pins.Folder, kind: int, record: Any) -> list[Any]:
    """An old record as the sections of a present-day parcel."""
    if kind == lib.AT_QUEUE_OLD_PICKLE:
        return as_sections(b"", record, [])
    content = _read_file(home, record) if kind == lib.AT_QUEUE_OLD_FILE else record
    start = 4 + int.from_bytes(content[:4], "little")
    nonce, identities, pickle_bytes, sizes = pickle.loads(content[4:start])
    data, start, buffers = content[start : start + pickle_bytes], start + pickle_bytes, []
    for size in sizes:
        start += -start % _ALIGNMENT
        buffers.append(content[start : start + size])
        start += size
    return as_sections(spell_references(nonce, identities), data, buffers)
