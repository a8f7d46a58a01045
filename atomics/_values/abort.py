"""A one-way flag that tells every process to stop, and why."""

from __future__ import annotations

import signal as signals
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager, suppress
from typing import Any, Generic, Self, TypeVar

from .._errors import Aborted, Corrupt, summarize
from .._memory.header import Traits
from .._memory.shared import ClosesOnExit, State
from .._naming import public
from .._os import program
from .._os.native import VALUES_LAYOUT, core, ffi, lib, pointer
from .._wait.drivers import run, run_async
from .._wait.gates import Word, until
from .._wait.watcher import Watches

Flag = TypeVar("Flag", bound="AbortFlag")


class _Clear(Word):
    __slots__ = ()

    def line(self) -> int:
        return self._address()


class _SetOnError(ContextDecorator, Generic[Flag]):
    """As a generator, this would take its own collection after an interrupt for an error."""

    def __init__(self, flag: Flag) -> None:
        self._flag = flag

    def __enter__(self) -> Flag:
        self._flag.is_set()  # This raises if the flag is closed.
        return self._flag

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            with suppress(ValueError):  # If it was closed in the block, the real error must show.
                self._flag.set(summarize(error))


@public
class AbortFlag(ClosesOnExit, core.Flag):
    """Set once, never cleared. Pass it as `abort=` to any blocking call."""

    __slots__ = ()
    _kind = "AbortFlag"

    def __init__(self, *, name: str | None = None, persist: bool | None = None) -> None:
        self._create(name, persist)

    @classmethod
    def from_buffer(cls, buffer: Any, offset: int = 0) -> Self:
        """Use `buffer_size()` bytes of your own buffer, aligned to 8. Zeroes are a clear flag."""
        return cls._in_buffer(buffer, offset, {})

    @staticmethod
    def buffer_size() -> int:
        """The bytes that `from_buffer` needs."""
        return int(VALUES_LAYOUT.flag_bytes)

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return cls.buffer_size()

    def set(self, reason: str = "") -> bool:
        """True for the first caller, whose reason stays, cut at 500 bytes of UTF-8."""
        if not isinstance(reason, str):
            raise TypeError(f"reason must be a str, not {type(reason).__name__}")
        text = reason.encode(errors="backslashreplace")
        return bool(lib.at_flag_set(pointer(self), text, len(text)))

    @property
    def reason(self) -> str | None:
        """The first setter's reason; None while the flag is clear."""
        if not self.is_set():
            return None
        text = bytearray(VALUES_LAYOUT.flag_reason_bytes)
        length = lib.at_flag_reason(pointer(self), ffi.from_buffer(text))
        if length > len(text):
            raise Corrupt(f"this flag's reason claims {length} bytes, and {len(text)} is the most")
        return text[:length].decode(errors="ignore")  # The cut may fall inside a character.

    @property
    def signal(self) -> signals.Signals | None:
        """The first signal that `on_signals` caught, in any process."""
        number = lib.at_flag_signal(pointer(self))
        try:
            return signals.Signals(number) if number else None
        except ValueError:
            raise Corrupt(f"this flag names signal {number}, which does not exist") from None

    def check(self) -> None:
        """Raise Aborted, with the reason, if the flag is set."""
        if self.is_set():
            raise Aborted(self.reason or "")

    def _is_ready(self) -> bool:
        return self.is_set()

    def _ready_gate(self) -> Word:
        return _Clear(self, 0, 4, 0)

    def _watches(self) -> Watches:
        return self._ready_gate().arm(False)

    def wait(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> bool:
        """True once the flag is set; False on timeout."""
        return run(until(self.is_set, self._ready_gate()), timeout, abort)

    async def wait_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `wait`."""
        return await run_async(until(self.is_set, self._ready_gate()), timeout, abort)

    def on_error(self) -> _SetOnError[Self]:
        """An exception that leaves the block sets the flag, then goes on up."""
        return _SetOnError(self)

    @contextmanager
    def on_signals(self) -> Iterator[Self]:
        """In the block, the first SIGINT or SIGTERM sets the flag; a second acts as usual.

        Like any signal handler, this can be set up only in the main thread. A child that is
        forked in the block keeps it for SIGINT, but not for SIGTERM, so `terminate()` still works.
        """
        self.is_set()  # This raises if the flag is closed.
        installer = program.getpid()
        usual = {number: signals.getsignal(number) for number in (signals.SIGINT, signals.SIGTERM)}

        def restore() -> None:
            for number, handler in usual.items():
                signals.signal(number, signals.SIG_DFL if handler is None else handler)

        def note(number: int, frame: object) -> None:
            restore()
            if self.closed or (number == signals.SIGTERM and program.getpid() != installer):
                signals.raise_signal(number)
            else:
                lib.at_flag_note_signal(pointer(self), number)
                self.set(signals.Signals(number).name)

        try:
            for number in usual:
                signals.signal(number, note)
            yield self
        finally:
            try:
                restore()
            except BaseException:  # Another signal's handler raised halfway through.
                restore()
                raise

    def _state(self) -> State:
        # Reading the reason finishes the work of a killed setter, which is a write.
        copy = AbortFlag.from_buffer(bytearray(self._memory))
        return {
            "set": copy.is_set(),
            "reason": copy.reason,
            "signal": copy.signal and copy.signal.name,
        }

    def _summary(self) -> str:
        return f"set: {self.reason!r}" if self.is_set() else "clear"
