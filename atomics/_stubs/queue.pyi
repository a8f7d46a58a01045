from _typeshed import ReadableBuffer

from .._values.abort import AbortFlag
from .base import Handle

class Queue(Handle):
    def _limit(self, capacity: int, max_count: int, /) -> None: ...
    def _offer(
        self,
        payload: bytes | int | tuple[ReadableBuffer, ...],
        timeout: float | None,
        abort: AbortFlag | None,
        /,
    ) -> bool | None: ...
    def _take(
        self, timeout: float | None, abort: AbortFlag | None, /
    ) -> bytes | bytearray | int | None: ...
