"""What a benchmark declares. Every figure is a cost, so lower is better, however it is shown."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

Unit = Callable[[float], str]


def duration(seconds: float) -> str:
    scales = (1, "s"), (1e-3, "ms"), (1e-6, "µs")
    scale, name = next((pair for pair in scales if seconds >= pair[0]), (1e-9, "ns"))
    return f"{seconds / scale:.3g} {name}"


def rate(seconds: float) -> str:
    return f"{1e-6 / seconds:.3g} M/s" if seconds < 1e-6 else f"{1e-3 / seconds:.3g} k/s"


def bandwidth(nbytes: int) -> Unit:
    return lambda seconds: f"{nbytes / seconds / 1e9:.3g} GB/s"


def core_share(share: float) -> str:
    return f"{share:.2%} CPU"


def size(nbytes: float) -> str:
    return f"{nbytes / 1024:,.1f} KiB"


@dataclass(frozen=True)
class Contender:
    name: str
    measure: Callable[[], float]
    """Sets up, warms up, checks the result and returns one round's figure."""
    role: Literal["ours", "peer", "reference"] = "peer"
    """A reference does different work, so it never counts as the fastest peer."""
    needs: str | None = None
    """A module without which this contender is skipped."""


@dataclass(frozen=True)
class Ratio:
    """Ours must be `least` times as good as `against`, or else as the fastest peer."""

    least: float
    against: str | None = None
    ours: str | None = None
    """Defaults to the row's first contender."""
    headline: bool = False
    inputs: tuple[str, ...] = ()
    """With these, each side has a contender for each, as `on` names it, and `pick` chooses one."""
    pick: Literal["median", "worst"] = "median"


def on(name: str, input: str) -> str:
    return f"{name}: {input}"


@dataclass(frozen=True)
class Limit:
    """Our figure must stay under `most`."""

    most: float
    ours: str | None = None


@dataclass(frozen=True)
class Row:
    id: str
    title: str
    unit: Unit
    contenders: list[Contender]
    targets: list[Ratio | Limit] = field(default_factory=list)
    rounds: int = 5
    cpus: int | None = None
    """How many CPUs a round may use, if not all."""


@dataclass(frozen=True)
class Result:
    row: Row
    samples: dict[str, list[float]]
    """By contender, without the skipped and the failed ones."""
    failed: frozenset[str] = frozenset()

    def why_missing(self, name: str) -> str:
        return "failed" if name in self.failed else "skipped"

    def figure(self, name: str) -> float:
        return median(self.samples[name])

    def fastest_peer(self) -> str | None:
        peers = [c.name for c in self.row.contenders if c.role == "peer" and c.name in self.samples]
        return min(peers, key=self.figure, default=None)
