"""An object whose whole state is one word. Every change is one atomic write and then a ring of its
bell, so there is no lock, and no half-made change, for a killed process to leave."""

from __future__ import annotations

from typing import ClassVar

from .._memory.header import Traits
from .._memory.shared import Shared
from .._os.native import LAYOUT, core, lib
from .._wait.gates import Bell

_BELL = LAYOUT.state_bell


class OneWord(Shared):
    __slots__ = ("_word",)
    _word_type: ClassVar[type[core.Cell]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Its name is what the error says after close().
        cls._word_type = type(cls.__name__, (core.Cell,), {"__slots__": ()})

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(LAYOUT.state_bytes)

    def _configure(self, traits: Traits) -> None:
        self._word = self._word_type()
        self._word._describe(lib.AT_UINT64, 0, ())
        self._word._bind(self._memory)

    def close(self) -> None:
        self._word._unbind()
        super().close()

    def _gate(self, rivals: bool = False) -> Bell:
        return Bell(self, _BELL, rivals, spins=True)

    def _ring_bell(self) -> None:
        core.ring_bell(self._memory, _BELL)
