"""Finding what killed processes have left, by looking at every file."""

from collections import Counter
from contextlib import ExitStack, suppress

from .._errors import Corrupt
from .._os import files, folder, program
from .._os.native import lib
from . import kinds, paths, pins
from .header import read_header
from .reclaim import drop, expire_file, reclaim

# Sweeping one file takes about as long as allocating this much.
_BYTES_PER_FILE = 128 << 10
# However small it is, each new file counts for this much, so that small ones cannot pile up.
_LEAST_BYTES = 16 << 10
# A sweep's fixed cost is that of this many files.
_LEAST_FILES = 32
# A child process pays for sweeping this many files when it starts to create, and when it exits.
_FILES_PER_CHILD = 64

# Removing a pin or a name can free more. Others may be leaving new garbage all the while.
_MOST_PASSES = 3

_files_at_last_sweep = 0


def _seize(segment_id: str, stack: ExitStack) -> int | None:
    """A descriptor of the segment, locked until the stack closes; None if someone holds it."""
    fd = stack.enter_context(files.open_own(paths.segment_path(segment_id)))
    stack.callback(files.unlock_byte, fd, lib.AT_HOLD_BYTE)
    return fd if files.try_exclusive(fd, lib.AT_HOLD_BYTE) else None


def _drop_strays(owner: str) -> list[str]:
    """A process killed with a message in hand leaves its pins to the channel. The channel may
    be able to tell those, and all its pins are strays when it is drained and nobody holds it."""
    removed = []
    # A process that has dropped root may be unable to import the channel's class.
    with files.ignoring_failure, suppress(ValueError, Corrupt, ImportError), ExitStack() as stack:
        fd = stack.enter_context(files.open_own(paths.segment_path(owner)))
        header = read_header(fd, owner)._replace(id=owner)
        if cls := kinds.class_of(header.kind):
            cls._check(header, owner)
            removed += drop(cls._stray_pins(fd, header))
            if (
                _seize(owner, stack) is not None
                and cls._peek(fd, read_header(fd, owner))._is_drained()
            ):
                removed += drop(pins.among(folder.filenames(), owner))
    return removed


def _remove_cycles(suspects: set[str]) -> list[str]:
    """Remove those of these channels that nothing keeps but unread messages in one another."""
    with ExitStack() as stack:
        links, statuses = {}, {}
        for channel in suspects:
            with files.ignoring_failure, ExitStack() as attempt:
                if (fd := _seize(channel, attempt)) is not None:
                    statuses[channel] = status = files.fstat(fd)
                    links[channel] = status.st_nlink
                    if name := _transient_name(fd):
                        links[channel] -= files.is_at(paths.name_path(name), status)
                    stack.push(attempt.pop_all())
        # Another user could make a file that only looks like a pin.
        inner = [
            pin
            for pin in pins.among(folder.filenames())
            if pin.target in links and files.is_at(pin.path, statuses[pin.target])
        ]
        while True:
            inner = [pin for pin in inner if pin.owner in links and pin.target in links]
            inward = Counter(pin.target for pin in inner)
            enclosed = {channel: n for channel, n in links.items() if n == 1 + inward[channel]}
            if enclosed == links:
                break
            links = enclosed
        # With these pins gone, the next pass finds the channels themselves unused.
        return [pin.filename for pin in inner if files.remove_below(pin.parts)]


def _transient_name(fd: int) -> str | None:
    with suppress(ValueError, Corrupt):
        return read_header(fd, "").transient_name
    return None


def _reclaim_all(segment_ids: list[str] | set[str]) -> list[str]:
    return [paths.SEGMENT + segment_id for segment_id in segment_ids if reclaim(segment_id)]


def _one_pass() -> list[str]:
    global _files_at_last_sweep
    filenames = folder.filenames()
    removed = []
    for user in paths.with_prefix(paths.ROSTER, filenames):
        files.reclaim(paths.path_of(paths.ROSTER + user))
    if paths.with_prefix(paths.TOKEN, filenames):
        lib.at_tokens_sweep()
    for nonce in paths.with_prefix(paths.PROBE, filenames):
        files.remove_below((paths.path_of(paths.PROBE + nonce),))
    for name in paths.with_prefix(paths.NAME, filenames):
        removed += expire_file(paths.path_of(paths.NAME + name))
    removed += _reclaim_all(paths.with_prefix(paths.SEGMENT, filenames))

    found = pins.among(filenames)
    _files_at_last_sweep = len(filenames) + len(found)
    owners = {pin.owner for pin in found}
    gone = set(filter(pins.owner_is_gone, owners))
    removed += drop(pin for pin in found if pin.owner in gone or not pin.target)
    for owner in owners - gone:
        removed += _drop_strays(owner)
    if suspects := (owners - gone) & {pin.target for pin in found}:
        with files.ignoring_failure:  # There may be more suspects than descriptors.
            removed += _remove_cycles(suspects)
    # Someone who let go of an owner while we had it locked has left it to us.
    return removed + _reclaim_all(owners - gone)


def sweep() -> list[str]:
    """Remove every pin whose owner is gone and every segment that nobody needs; return them."""
    removed = []
    for _ in range(_MOST_PASSES):
        removed += (batch := _one_pass())
        if all(filename.startswith(paths.SEGMENT) for filename in batch):
            break
    return removed


def _sweep_on_average(affordable_files: float) -> None:
    """Sweep with the probability that makes the expected cost that of so many files.

    Chance takes the place of a count, which short-lived children could not keep between them.
    """
    budget = affordable_files * 2**64 / files.new_nonce()
    if budget > max(_LEAST_FILES, _files_at_last_sweep) and budget > folder.estimate_files(budget):
        sweep()


def sweep_for(new_bytes: int) -> None:
    """Call this for each new file. All garbage was once new, so this keeps it bounded."""
    _sweep_on_average((min(new_bytes, 2**63) + _LEAST_BYTES) / _BYTES_PER_FILE)


def sweep_for_process() -> None:
    """Call this at a process's first creation, and at its exit."""
    if program.is_main_process():
        sweep()
    else:
        _sweep_on_average(_FILES_PER_CHILD)
