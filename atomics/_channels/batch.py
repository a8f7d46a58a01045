"""What the put_many of a ring and of a queue share."""

from typing import Self

# Small messages between two checks of `abort` and chances for an event loop to run.
MESSAGES_PER_TURN = 256


class Progress:
    """Counts messages sent, and notes the count on any exception that leaves the block."""

    __slots__ = ("sent",)

    def __init__(self) -> None:
        self.sent = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            error.sent = self.sent  # type: ignore[attr-defined]
