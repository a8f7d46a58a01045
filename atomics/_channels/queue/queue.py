"""The Queue class. `put`, `get` and the snapshots are native, and call here for what is slow."""

from __future__ import annotations

import errno
import sys
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ..._codec.message import SharingPacker, import_stable, pack
from ..._errors import Closed, Corrupt
from ..._memory import overflow, paths, pins
from ..._memory.header import Header, Traits, map_payload
from ..._memory.options import integer_from, whole_number
from ..._memory.segments import prepare_process
from ..._memory.shared import ClosesOnExit, Origin, State
from ..._memory.shared_folder import NAMES_BYTES, SharedFolder
from ..._naming import public
from ..._os import disk, files, folder
from ..._os.native import core, lib, pointer
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import Bell, Gate, LineBell
from ..ring.capacity import capacity_rule, checked_capacity
from . import burial, discarding, receiving, transit, version_1, version_2
from .dead_letters import DeadLetters
from .fill import Fill, LetterFill
from .receiving import deliver, fill_batch, taking
from .records import Taken
from .sending import frozen, send, sending, sending_all
from .shrinking import shrink_later

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")

HOME_BYTES = 64 << 10
MIN_CAPACITY = 64

_LAYOUT = lib.at_queue_layout
_is_capacity = capacity_rule(MIN_CAPACITY)


class _SideLock(Bell):
    """A queue is not full or empty just because another process is in the middle of a copy."""

    __slots__ = ()
    overtime = 0.25


class _BorrowersBell(LineBell):
    """After a shutdown a borrower may have to wait on, and a getter must not wait behind it."""

    __slots__ = ()

    def line(self) -> Hashable:
        return super().line(), "borrow"


def _is_from_version_1(traits: Traits) -> bool:
    return traits.get("overflow_prefix") is None


def _home_bytes(traits: Traits) -> int:
    if not _is_from_version_1(traits):
        return HOME_BYTES
    if traits.get("capacity_bytes") is None:
        raise Corrupt("a queue has a header without a valid overflow_prefix")
    return int(traits["capacity_bytes"])


def _is_from_a_message(error: Closed) -> bool:
    """If unpickling has raised it, it has been given a note, and is not the end of the queue."""
    return hasattr(error, "__notes__")


@public
class Queue(ClosesOnExit, core.Queue[T]):
    """As multiprocessing.Queue, without a feeder thread.

    It has no bound but the `maxsize` and `capacity_bytes` that are stated, or were last stated for
    its name. It grows and shrinks with its backlog, and overflows to disk.
    """

    __slots__ = ("_letters_handle",)
    _kind = "Queue"
    _version = 4
    _trait_rules: ClassVar = {
        "maxsize": integer_from(0, sys.maxsize),
        "capacity_bytes": lambda value: value is None or _is_capacity(value),
        "overflow_prefix": lambda value: value is None or (value[0] == "/" and "\0" not in value),
    }
    _folders_at = _LAYOUT.folders
    _how_to_discard = "all that waits with clear()"

    def __init__(
        self,
        maxsize: int = 0,
        *,
        capacity_bytes: int | None = None,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        stated: Traits = {}
        if (maxsize := whole_number(maxsize, "maxsize", most=sys.maxsize)) > 0:
            stated["maxsize"] = maxsize
        if capacity_bytes is not None:
            stated["capacity_bytes"] = checked_capacity(capacity_bytes, MIN_CAPACITY)
        defaults = {"maxsize": 0, "capacity_bytes": None, "overflow_prefix": overflow.new_prefix()}
        self._create(name, persist, defaults=defaults | stated)
        if stated and not self.created:
            bounds = stated.get("capacity_bytes", 0), stated.get("maxsize", 0)
            lib.at_queue_set_bounds(pointer(self), *bounds)
        if overflow.needs_early_record(self._overflow_stem):
            overflow.record(self._overflow_stem, self._folder())

    @classmethod
    def _size(cls, traits: Traits) -> int:
        lines = -(-_home_bytes(traits) // _LAYOUT.line)
        return int(_LAYOUT.bytes + lines * _LAYOUT.line + _LAYOUT.ledger_bytes)

    @classmethod
    def _stored_size(cls, header: Header) -> int:
        if header.version < cls._version:
            return int(_LAYOUT.bytes) + _home_bytes(header.traits)
        return cls._size(header.traits)

    @classmethod
    def _migrate(cls, payload: core.Memory, old: Header) -> list[files.Parts]:
        if old.version == 1:
            version_1.migrate(payload, _home_bytes(old.traits))
        queue = cls.__new__(cls)._bind_to(payload, Origin(old.traits, old))
        return version_2.link_files(queue) if old.version <= 2 else []

    def _configure(self, traits: Traits) -> None:
        import_stable()
        stems = disk.fsencode(paths.folder_stem(self._id)), disk.fsencode(self._overflow_stem)
        bounds = traits.get("capacity_bytes") or 0, traits["maxsize"]
        old = _is_from_version_1(traits)
        self._rules = SharingPacker.rules
        self._letters_handle: Queue | None = None
        self._shape(_home_bytes(traits), *bounds, old, stems, self._main_memory)

    @property
    def _main_memory(self) -> core.Memory:
        return self._memory

    def _letters(self) -> Queue:
        """The queue that has the dead letters."""
        if (letters := self._letters_handle) is None:
            letters, size = _Letters.__new__(_Letters), _LAYOUT.letters_bytes
            letters._main_memory = self._memory
            memory = core.Memory(self._memory, self._size(self._origin.traits) - size, size)
            self._letters_handle = letters._bind_to(memory, self._origin)
        return letters

    @property
    def dead_letters(self) -> DeadLetters[T]:
        """The messages that have failed too often, or could not be unpickled."""
        return DeadLetters(self)

    @property
    def maxsize(self) -> int:
        """The most messages that may wait, or 0 for no bound."""
        return self._fill().maxsize

    @property
    def capacity_bytes(self) -> int | None:
        """The most bytes that may wait, or None for no bound."""
        return self._fill().capacity_bytes or None

    @property
    def _overflow_stem(self) -> str:
        prefix = self._origin.traits.get("overflow_prefix") or f"{disk.DEFAULT}/atomics.1."
        return prefix + self._id

    def _folder(self, disk_stem: str = "") -> SharedFolder:
        """Where its pins and extents are."""
        names = core.Memory(self._main_memory, _LAYOUT.folders, NAMES_BYTES)
        return SharedFolder(self._id, names, disk_stem)

    def _folder_on_disk(self) -> SharedFolder:
        return self._folder(self._overflow_stem)

    def _fill(self) -> Fill:
        return Fill(*self._measure())

    def _letter_fill(self) -> LetterFill:
        return LetterFill(*self._measure_letters())

    def _error(self, status: int) -> Exception:
        if status == lib.AT_CLOSED:
            return Closed("the queue has been shut down")
        return Corrupt("the queue's header or next record is damaged: something else wrote over it")

    def _extent_error(self, number: int, on_disk: bool) -> Exception:
        """Why an extent could not be mapped or written. Its messages are still in the queue."""
        reason, home = disk.describe(number), self._folder_on_disk() if on_disk else self._folder()
        if number in folder.SHORTAGES:
            return OSError(number, reason)
        if number in (errno.ENOSPC, errno.EDQUOT):
            return OSError(number, f"the queue's overflow folder is full ({reason})", home.stem)
        if number in folder.REFUSALS or (on_disk and home.was_ever_made()):
            return OSError(
                number,
                f"part of the queue is in {'its overflow' if on_disk else 'a'} folder that this "
                f"process cannot use ({reason}), and its messages stay. Give it access to "
                f"{home.stem}.*, or if they are gone for good, discard {self._how_to_discard}",
                home.stem,
            )
        return Corrupt(f"part of the queue is damaged or gone ({reason}): see {home.stem}.*")

    def _gates(self, side: int, spin: bool = False, borrows: bool = False) -> tuple[Bell, Bell]:
        """Where one side waits for the other, and for its own lock."""
        # Senders are not rivals, because room for one message may not fit another.
        kind = _BorrowersBell if borrows else LineBell
        other = kind(self, _LAYOUT.moved[1 - side], rivals=side == lib.AT_CONSUMER, spins=spin)
        return other, _SideLock(self, _LAYOUT.lock_bell[side], rivals=True)

    def _is_ready(self) -> bool:
        fill = self._fill()
        return fill.messages > 0 or fill.shut

    def _ready_gate(self) -> Gate:
        return Bell(self, _LAYOUT.moved[lib.AT_PRODUCER])

    _shrink_later = shrink_later
    _put_slowly = send

    def put_nowait(self, obj: T) -> None:
        """Send the object, or raise queue.Full if a bound leaves no room."""
        self.put(obj, False)

    async def put_async(
        self,
        obj: T,
        block: bool = True,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        """As `put`."""
        timeout = timeout if block else 0
        await run_async(sending(self, frozen(pack(obj)), [0], timeout), timeout, abort)

    def put_many(
        self, objects: Iterable[T], timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> None:
        """Send them all, in order. If this raises, the error's `sent` says how many went."""
        sent_count = [0]
        try:
            run(sending_all(self, objects, sent_count, timeout, in_thread=True), timeout, abort)
        except BaseException as error:
            error.sent = sent_count[0]  # type: ignore[attr-defined]
            raise

    async def put_many_async(
        self, objects: Iterable[T], timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> None:
        """As `put_many`."""
        sent_count = [0]
        try:
            steps = sending_all(self, objects, sent_count, timeout, in_thread=False)
            await run_async(steps, timeout, abort)
        except BaseException as error:
            error.sent = sent_count[0]  # type: ignore[attr-defined]
            raise

    _refuse, _fail = receiving.refuse, burial.fail

    def _note_burial(self, was_in_hand: bool) -> None:
        """A subclass may count these."""

    def _receive(self, taken: Taken | int, block: core.Hand | None, timeout: Any, abort: Any) -> T:
        """The rest of a `get`, or with a block of a `borrow`, after the first try."""
        if not isinstance(taken, int):
            return deliver(self, block, taken)  # type: ignore[no-any-return]
        hand = block or core.Hand(self, True)
        try:
            obj: T = deliver(self, hand, run(taking(self, hand, bool(block)), timeout, abort))
        except BaseException:
            hand._kept = 0
            raise
        if not block:
            hand._kept = 1
        return obj

    async def _receive_async(self, block: core.Hand | None, timeout: Any, abort: Any) -> T:
        hand = block or core.Hand(self, True)
        try:
            taken = await run_async(taking(self, hand, bool(block)), timeout, abort)
            obj: T = deliver(self, hand, taken)
        except BaseException:
            hand._kept = 0
            raise
        if not block:
            hand._kept = 1
        return obj

    def get_nowait(self) -> T:
        """Return the next object, or raise queue.Empty."""
        return self.get(False)

    async def get_async(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> T:
        """As `get`."""
        return await self._receive_async(None, timeout if block else 0, abort)

    def get_many(
        self, limit: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> list[T]:
        """Wait for one object, then return up to `limit`.

        A batch ends before a message that cannot be unpickled, so the next get raises that error.
        """
        limit, hand = whole_number(limit, "limit", 1), core.Hand(self)
        try:
            first = run(taking(self, hand, True, spin=True), timeout, abort)
            hand._kept = len(objects := fill_batch(self, hand, first, limit))
            return objects
        finally:
            hand._kept = 0

    async def get_many_async(
        self, limit: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> list[T]:
        """As `get_many`."""
        limit, hand = whole_number(limit, "limit", 1), core.Hand(self)
        try:
            first = await run_async(taking(self, hand, True), timeout, abort)
            hand._kept = len(objects := fill_batch(self, hand, first, limit))
            return objects
        finally:
            hand._kept = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return core.Queue.get(self)
        except Closed as error:
            if _is_from_a_message(error):
                raise
        except StopIteration as error:  # It would pass for the end of the queue.
            raise RuntimeError("unpickling a message raised StopIteration") from error
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            return await self._receive_async(None, None, None)
        except Closed as error:
            if _is_from_a_message(error):
                raise
        except StopAsyncIteration as error:
            raise RuntimeError("unpickling a message raised StopAsyncIteration") from error
        raise StopAsyncIteration

    def clear(self) -> int:
        """Discard the messages that wait, and return how many. The queue stays open."""
        return discarding.clear(self)

    def shutdown(self, immediate: bool = False) -> None:
        """Make every put raise Closed, and every get once the queue is empty.

        With `immediate`, the messages that wait are discarded.
        """
        lib.at_queue_shut(pointer(self))
        if immediate:
            discarding.clear(self)

    def close(self) -> None:
        """End this handle. The queue lasts as long as another handle, a pickle or its name."""
        self._letters_handle = None
        self._let_go()
        super().close()

    def join_thread(self) -> None:
        """Does nothing: a message is in the queue when `put` returns."""

    cancel_join_thread = join_thread

    @classmethod
    def _stray_pins(cls, fd: int, header: Header) -> list[pins.Pin]:
        if header.version != cls._version:
            return []
        cls._check(header, "it")
        prepare_process()
        memory = map_payload(fd, header, writable=True)
        queue = cls.__new__(cls)._bind_to(memory, Origin(header.traits, header))
        return transit.strays(queue, files.is_held(fd))

    def _stored_fill(self) -> Fill:
        """As `_fill`, also before a migration."""
        if (header := self._origin.header) is None or header.version > 1:
            return self._fill()
        old = version_1.read_indices(self._memory, _home_bytes(header.traits))
        return Fill(
            old.messages,
            old.used_bytes,
            shut=old.shut,
            maxsize=header.traits["maxsize"],
            capacity_bytes=_home_bytes(header.traits),
        )

    def _is_drained(self) -> bool:
        return not (self._stored_fill().needs_files or self._letter_fill().needs_files)

    def _state(self) -> State:
        fill = self._stored_fill()
        return {
            "maxsize": fill.maxsize,
            "capacity_bytes": fill.capacity_bytes or None,
            "messages": fill.messages,
            "borrowed": fill.borrowed,
            "dead_letters": fill.doomed + self._letter_fill().letters,
            "used_bytes": fill.used_bytes,
            "disk_bytes": overflow.used_bytes(self._overflow_stem, self._id),
            "shut_down": fill.shut,
        }

    def _summary(self) -> str:
        return f"maxsize={self.maxsize} capacity_bytes={self.capacity_bytes}"


class _Letters(Queue):
    """Its files lie among those of the main queue."""

    __slots__ = ("_main_memory",)
    _main_memory: core.Memory
    _how_to_discard = "the dead letters with dead_letters.clear()"
