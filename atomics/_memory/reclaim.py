"""Removing segments and pins that nobody needs. No process is in charge: whoever lets go of
something checks whether it was the last, and a sweep finds what killed processes left."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .._errors import Corrupt
from .._os import files
from .._os.native import LAYOUT, ffi, lib
from .header import peek_at_payload, read_header


@contextmanager
def _unheld(fd: int) -> Iterator[bool]:
    """Whether nobody holds the segment. If so, nobody can hold or link it during the block."""
    try:
        yield lib.at_os_lock_byte(fd, files.HOLD_BYTE, lib.AT_EXCLUSIVE, False) >= 0
    finally:
        # Closing would not unlock it if another thread has just forked.
        lib.at_os_lock_byte(fd, files.HOLD_BYTE, lib.AT_UNLOCKED, False)


def reclaim(segment_id: str) -> bool:
    """Remove the segment unless it is held, named or pinned."""
    path = files.segment_path(segment_id)
    try:
        fd = files.open_own(path)
    except OSError:
        return False
    try:
        # The loop covers someone who removed a pin meanwhile and then found the lock taken.
        while os.fstat(fd).st_nlink == 1:
            with _unheld(fd) as unheld:
                if not unheld:
                    return False
                if os.fstat(fd).st_nlink == 1:
                    return files.remove(path)
        return False
    finally:
        os.close(fd)


def let_go(segment_id: str, owns_pins: bool) -> None:
    """To be called when this process has stopped holding, naming or pinning a segment."""
    if reclaim(segment_id) and owns_pins:
        with suppress(OSError):  # left to a sweep
            drop_pins(segment_id)


def drop_pins(*owners: str) -> list[str]:
    """Remove these owners' pins and whatever only they kept; return the files removed."""
    removed = []
    gone = set(owners)
    while gone:  # one listing for each level of queues inside queues
        pins = [pin for pin in files.pins() if pin.owner in gone]
        removed += [pin.filename for pin in pins if files.remove(files.path_of(pin.filename))]
        gone = set(filter(reclaim, {pin.target for pin in pins}))
        removed += [files.SEGMENT + segment_id for segment_id in gone]
    return removed


def _is_gone(owner: str) -> bool:
    if not owner.startswith("p"):
        return not os.path.lexists(files.segment_path(owner))
    try:
        return not lib.at_token_alive(int(owner[1:], 16))
    except (ValueError, OverflowError):
        return False  # not a file of ours


def _seize(segment_id: str, stack: ExitStack) -> int | None:
    """A descriptor of the segment, locked until the stack closes; None if someone holds it."""
    fd = files.open_own(files.segment_path(segment_id))
    stack.callback(os.close, fd)
    return fd if stack.enter_context(_unheld(fd)) else None


def _is_empty_queue(fd: int) -> bool:
    header = read_header(fd, "a queue")
    if header.kind != "Queue":  # a pool's ring owns pins too
        return False
    ring = ffi.from_buffer(memoryview(peek_at_payload(fd, header))[LAYOUT.queue_ring :])
    fill = ffi.new("at_ring_fill *")
    status = lib.at_ring_measure(ring, header.traits["capacity_bytes"], fill)
    return bool(status == lib.AT_OK and not fill.messages)


def _drop_strays(queue: str) -> list[str]:
    """A process killed with a message in hand leaves its pins to the queue. They can be told from
    those still needed when the queue is empty and nobody holds it."""
    with suppress(OSError, ValueError, Corrupt), ExitStack() as stack:
        if (fd := _seize(queue, stack)) is not None and _is_empty_queue(fd):
            return drop_pins(queue)
    return []


def _remove_cycles(suspects: set[str]) -> list[str]:
    """Remove those of these queues that nothing keeps but unread messages in one another."""
    with ExitStack() as stack:
        links = {}
        for queue in suspects:
            with suppress(OSError), ExitStack() as attempt:
                if (fd := _seize(queue, attempt)) is not None:
                    links[queue] = os.fstat(fd).st_nlink
                    stack.push(attempt.pop_all())
        pins = files.pins()
        while True:
            pins = [pin for pin in pins if pin.owner in links and pin.target in links]
            inward = Counter(pin.target for pin in pins)
            enclosed = {queue: n for queue, n in links.items() if n == 1 + inward[queue]}
            if enclosed == links:
                break
            links = enclosed
        doomed = [pin.filename for pin in pins] + [files.SEGMENT + queue for queue in links]
        removed = [filename for filename in doomed if files.remove(files.path_of(filename))]
    # Someone who let go of a suspect meanwhile found it locked, and has left it to us.
    freed = list(filter(reclaim, suspects))
    return removed + [files.SEGMENT + queue for queue in freed] + drop_pins(*links, *freed)


def sweep() -> list[str]:
    """Remove every pin whose owner is gone and every segment that nobody needs; return them."""
    segments = files.listing(files.SEGMENT)
    removed = [each for each in segments if reclaim(each.removeprefix(files.SEGMENT))]
    pins = files.pins()
    owners = {pin.owner for pin in pins}
    removed += drop_pins(*filter(_is_gone, owners))
    for owner in owners:
        removed += _drop_strays(owner)
        if reclaim(owner):  # someone who let go meanwhile found it locked
            removed += [files.SEGMENT + owner, *drop_pins(owner)]
    if suspects := owners & {pin.target for pin in pins}:
        with suppress(OSError):  # more suspects than descriptors: no reason to fail the caller
            removed += _remove_cycles(suspects)
    return removed
