from typing import Any, Generic

from typing_extensions import TypeVar

from .._codec.packer import Message
from .._values.abort import AbortFlag
from .base import Handle

_T = TypeVar("_T", default=Any)

class Queue(Handle, Generic[_T]):
    _lingering: bool
    def put(
        self,
        obj: _T,
        block: bool = True,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None: ...
    def get(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> _T: ...
    def qsize(self) -> int: ...
    def empty(self) -> bool: ...
    def full(self) -> bool: ...
    def _shape(
        self,
        home_bytes: int,
        capacity: int,
        max_count: int,
        from_version_1: bool,
        folders: tuple[bytes, bytes],
        /,
    ) -> None: ...
    def _measure(self) -> tuple[int, int, int, int, bool, bool]: ...
    def _sent(self) -> int: ...
    def _try_put(self, obj: object, tally: list[int], /) -> Message | None: ...
    def _offer(
        self,
        record: tuple[int, tuple[Any, ...]],
        tally: list[int],
        timeout: float | None,
        abort: AbortFlag | None,
        waiting_since: int,
        chunk_bytes: int,
        on_disk: bool,
        /,
    ) -> int: ...
    def _prepend(
        self,
        records: tuple[tuple[int, tuple[Any, ...]], ...],
        tally: list[int],
        chunk_bytes: int,
        on_disk: bool,
        /,
    ) -> int: ...
    def _take(self, timeout: float | None, ready_up_to: int, /) -> Any: ...
    def _take_into(self, records: list[Any], length: int, /) -> int: ...
    def _let_go(self) -> None: ...
    def _shrink(self, mode: int, /) -> int: ...
