"""A message that is more than one pickle. csrc/core/base/parcel.h frames its sections:

0    the shared objects inside, if any, as "<nonce in hex> <id> <id> ..."
1    the pickle
2... the pickle's out-of-band buffers
"""

from __future__ import annotations

from collections.abc import Sequence
from pickle import PickleBuffer
from typing import Any

from .._errors import Corrupt
from .._memory import pins
from .._memory.segments import Segment, take_over
from .._os import files
from .._os.native import core


def _flat(piece: Any) -> Any:
    """A view also stops a bytearray from being resized once its length is in the table."""
    if type(piece) is bytes:
        return piece
    return piece.raw() if type(piece) is PickleBuffer else memoryview(piece)


class Parcel:
    """A message on its way out. `parts` are flat buffers, which may still be the sender's own."""

    __slots__ = ("has_pins", "loads_once", "nonce", "parts", "segments", "size")

    def __init__(
        self,
        pickle: Any,
        buffers: Sequence[Any] = (),
        segments: Sequence[Segment] = (),
        loads_once: bool = False,
        references: bytes = b"",
    ) -> None:
        """Without `segments`, `references` can name shared objects that are pinned already."""
        self.segments = segments
        # Whether it has connections or the like, which its receiver fetches from the sender.
        self.loads_once = loads_once
        self.nonce = 0
        if segments:
            self.nonce = files.new_nonce()
            references = spell_references(self.nonce, [each.header.id for each in segments])
        self.has_pins = bool(references)
        sections = (references, memoryview(pickle), *map(_flat, buffers))
        self.parts, self.size = core.frame_parcel(sections)

    def __bytes__(self) -> bytes:
        return b"".join(self.parts)

    def freeze(self) -> None:
        """Copy whatever the sender could still change."""
        self.parts = tuple(map(bytes, self.parts))

    def pin(self, home: pins.Folder) -> None:
        """Keep the shared objects inside for as long as the owner lasts, or until delivery."""
        try:
            for segment in self.segments:
                if segment.header.id != home.owner:  # A queue that pinned itself would never go.
                    segment.pin(home, self.nonce)
        except BaseException:
            self.unpin(home)
            raise

    def unpin(self, home: pins.Folder) -> None:
        for segment in self.segments:
            pins.remove(home, pins.filename(self.nonce, segment.header.id))


def spans(content: Any) -> list[tuple[int, int, int]]:
    """Each section's offset and length, and whether it is a bytes object."""
    found = core.parcel_sections(content)
    if found is None or len(found) < 2:
        raise Corrupt("a message's table of sections is damaged: something else wrote over it")
    return found


def split(content: Any) -> list[Any]:
    """A parcel's sections. They are copies, except for a Memory's and a bytearray's large ones."""
    sections: list[Any] = []
    is_mapped = type(content) is core.Memory
    for offset, length, is_bytes in spans(content):
        section = core.Memory(content, offset, length)
        if is_bytes:
            sections.append(bytes(section))
        # A small array that is kept must not keep a large message.
        elif (
            is_mapped
            or len(sections) == 1
            or (type(content) is bytearray and 4 * length >= len(content))
        ):
            sections.append(memoryview(section))
        else:
            sections.append(bytearray(section))
    return sections


def spell_references(nonce: int, identities: list[str]) -> bytes:
    return " ".join([f"{nonce:x}", *identities]).encode()


def parse_references(section: Any) -> tuple[int, list[str]]:
    try:
        nonce, *identities = bytes(section).decode().split() or ["0"]
        if all(map(str.isalnum, identities)):
            return int(nonce, 16), identities
    except ValueError:
        pass
    raise Corrupt("a message's list of shared objects is damaged: something else wrote over it")


def take_over_pins(sections: Sequence[Any], home: pins.Folder) -> list[Segment]:
    """Hold the shared objects inside a parcel, and remove their pins once all are held."""
    nonce, identities = parse_references(sections[0])
    return take_over(home, nonce, identities)


def load_sections(sections: Sequence[Any], by_id: Any = None) -> Any:
    """The caller holds the shared objects inside, or something else keeps them."""
    return core.unpickle(sections[1], list(sections[2:]), by_id)


class Delivery:
    """A parcel that has arrived. It holds the shared objects inside, whose pins are gone."""

    def __init__(self, content: bytearray, home: pins.Folder) -> None:
        self._sections = split(content)
        self._held = take_over_pins(self._sections, home)

    def unpack(self, by_id: Any = None) -> Any:
        return load_sections(self._sections, by_id)
