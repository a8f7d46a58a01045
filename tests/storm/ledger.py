"""Numbered, checksummed messages, and the record of what became of each."""

import struct
import zlib

from atomics import AtomicArray, Counter

from .round import require

_HEADER = struct.Struct("QQ")
_CHECKSUM_BYTES = 4
_MOST_MESSAGES = 1 << 22
_SENT = 0x80  # the other bits count arrivals


def _checksum(data):
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def unseal(message):
    """The number and sender of a message that is whole."""
    body, checksum = message[:-_CHECKSUM_BYTES], message[-_CHECKSUM_BYTES:]
    whole = len(body) >= _HEADER.size and _checksum(body) == checksum
    require(whole, f"torn: a message of {len(message)} bytes fails its checksum")
    return _HEADER.unpack_from(body)


class Ledger:
    def __init__(self):
        self._numbers = Counter()
        self._fates = AtomicArray(_MOST_MESSAGES, "uint8")

    def compose(self, sender, random, largest):
        """Mostly short messages, which keep the actors inside the library."""
        number = next(self._numbers)
        size = random.randrange(largest if random.random() < 0.1 else 100)
        body = _HEADER.pack(number, sender) + (random.randbytes(7) * (size // 7 + 1))[:size]
        return number, body + _checksum(body)

    def note_sent(self, number):
        self._fates.fetch_or(number, _SENT)

    def arrivals(self, number):
        return self._fates.load(number) & ~_SENT

    def note_arrival(self, number):
        require(not self._fates.fetch_add(number, 1) & ~_SENT, f"doubled: message {number}")

    def audit(self, may_be_lost, what="message"):
        """A message whose put returned may be missing only if it died with its consumer."""
        lost = (self._fates.array[: self._numbers.value] == _SENT).nonzero()[0]
        require(len(lost) <= may_be_lost, f"lost: {what}s, {len(lost)} of them: {lost[:5]}")
