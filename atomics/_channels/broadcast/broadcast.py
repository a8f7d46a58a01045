"""The channel, which travels between processes. csrc/core/broadcast/ has the algorithm."""

from __future__ import annotations

from typing import ClassVar, Generic

from ..._codec.message import import_stable
from ..._memory.header import Traits
from ..._memory.options import integer_from, whole_number
from ..._memory.shared import ClosesOnExit, State
from ..._naming import public
from ..._os.native import lib
from ..end import ROLE_STATES
from .end import LAYOUT, T, survey
from .publisher import Publisher
from .subscriber import Subscriber

DEFAULT_CAPACITY = 32 << 20  # This holds five 1080p frames.

_LEAST, _MOST, _STEP = LAYOUT.least_capacity, LAYOUT.most_capacity, LAYOUT.capacity_step


@public
class Broadcast(ClosesOnExit, Generic[T]):
    """A stream of objects that one publisher writes once, for any number of subscribers.

    `capacity_bytes` defaults to 32 MiB, or to that of the named broadcast that already exists.
    """

    __slots__ = ()
    _kind = "Broadcast"
    _trait_rules: ClassVar = {"capacity_bytes": integer_from(_LEAST, _MOST, _STEP)}

    def __init__(
        self,
        *,
        capacity_bytes: int | None = None,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        stated = {}
        if capacity_bytes is not None:
            capacity = whole_number(capacity_bytes, "capacity_bytes", _LEAST, _MOST)
            stated["capacity_bytes"] = capacity + -capacity % _STEP
        self._create(name, persist, stated, {"capacity_bytes": DEFAULT_CAPACITY})

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(lib.at_broadcast_bytes(traits["capacity_bytes"]))

    def _configure(self, traits: Traits) -> None:
        import_stable()

    @property
    def capacity_bytes(self) -> int:
        """As asked for, rounded up to a multiple of 64."""
        return int(self._origin.traits["capacity_bytes"])

    @property
    def max_message(self) -> int:
        """The most bytes that one message may take when pickled: half the capacity, less 64."""
        return int(lib.at_broadcast_max_message(self.capacity_bytes))

    @property
    def subscribers(self) -> int:
        """How many live subscribers there are. A snapshot, which may be stale when it is read."""
        found = survey(self)
        return int(found.ordinary + found.latest)

    def publisher(self) -> Publisher[T]:
        """Claim the sending end, or raise RoleTaken."""
        return Publisher(self)

    def subscriber(self, *, latest: bool = False) -> Subscriber[T]:
        """Join, to get every message from now on. A slow subscriber holds the publisher back.

        With `latest` it never does, and each get gives the newest message that it has not seen.
        """
        if not isinstance(latest, bool):
            raise TypeError(f"latest must be True or False, not {type(latest).__name__}")
        return Subscriber(self, latest)

    def _state(self) -> State:
        found = survey(self)
        return {
            "published": found.published,
            "unread_bytes": found.unread_bytes,
            "publisher": ROLE_STATES[found.publisher],
            "subscribers": found.ordinary + found.latest,
            "latest": found.latest,
        }

    def _summary(self) -> str:
        return f"capacity_bytes={self.capacity_bytes}"
