"""Results held against their targets, for the terminal and as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from .model import Limit, Ratio, Result, on

PEERS = Path(__file__).parent.parent / "peers.txt"


class Verdict(NamedTuple):
    row: str
    ours: str
    figure: str
    peer: str = ""
    peer_figure: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""


class Comparison(NamedTuple):
    ours: str
    peer: str
    ratio: float


def compare(result: Result, target: Ratio) -> Comparison | None:
    """None if either side was skipped."""
    ours = target.ours or result.row.contenders[0].name
    peer = target.against or result.fastest_peer()
    pairs = [(on(ours, each), on(str(peer), each)) for each in target.inputs] or [(ours, peer)]
    if not all(name in result.samples for pair in pairs for name in pair):
        return None
    found = [Comparison(a, b, result.figure(b) / result.figure(a)) for a, b in pairs]
    found.sort(key=lambda comparison: comparison.ratio)
    return found[0 if target.pick == "worst" else (len(found) - 1) // 2]


def times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def _judge(result: Result, target: Ratio | Limit | None) -> Verdict:
    row = result.row

    def shown(name: str) -> str:
        return row.unit(result.figure(name)) if name in result.samples else result.why_missing(name)

    ours = (target and target.ours) or row.contenders[0].name
    if isinstance(target, Limit):
        verdict = "met" if result.figure(ours) < target.most else "MISSED"
        most = f"< {row.unit(target.most)}"
        return Verdict(row.id, ours, shown(ours), target=most, verdict=verdict)
    target = target or Ratio(0)
    line = Verdict(row.id, ours, "" if target.inputs else shown(ours), target.against or "")
    if comparison := compare(result, target):
        ours, peer, ratio = comparison
        line = Verdict(row.id, ours, shown(ours), peer, shown(peer), times(ratio))
    elif result.failed or target.against:
        line = line._replace(peer_figure="failed" if result.failed else "skipped")
    if target.inputs:
        line = line._replace(row=f"{row.id}, {target.pick}", peer=target.against or "")
    if not target.least:
        return line
    line = line._replace(target=f">= {times(target.least)}")
    if comparison is None:
        return line._replace(verdict="skipped")
    return line._replace(verdict="met" if comparison.ratio >= target.least else "MISSED")


def verdicts(results: list[Result]) -> list[Verdict]:
    return [_judge(result, target) for result in results for target in result.row.targets or [None]]


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    """Markdown that is aligned well enough for a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in (header, rule, *lines)]


def summary(results: list[Result]) -> list[str]:
    header = ["row", "ours", "figure", "against", "figure", "ratio", "target", "verdict"]
    lines = verdicts(results)
    outcomes = [line.verdict.lower() for line in lines]
    tally = ", ".join(f"{outcomes.count(word)} {word}" for word in ("met", "missed", "skipped"))
    text = [*table(header, lines), "", f"Targets: {tally}. A ratio above 1 is in our favour."]
    if failed := [f"{name} in {r.row.id}" for r in results for name in sorted(r.failed)]:
        text.append(f"Peers that failed: {', '.join(failed)}.")
    missing = {
        c.needs for r in results for c in r.row.contenders if c.name not in {*r.samples, *r.failed}
    }
    if missing:
        text.append(f"Skipped, as they do not import: {', '.join(sorted(missing))}.")
    return text


def machine() -> str:
    lscpu = subprocess.run(
        ["lscpu"], capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}
    )
    models = re.findall(r"(?m)^ *Model name: *(\w.*)", lscpu.stdout)
    processor = " ".join([*models[:1], platform.machine()])
    return f"{len(os.sched_getaffinity(0))} CPUs ({processor}), Python {platform.python_version()}"


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"


def _contenders(result: Result) -> Iterator[list[str]]:
    unit = result.row.unit
    for contender in result.row.contenders:
        figures = [result.why_missing(contender.name), "", ""]
        if samples := result.samples.get(contender.name):
            figures = [unit(result.figure(contender.name)), unit(min(samples)), unit(max(samples))]
        yield [contender.name, contender.role, *figures, str(len(samples or []))]


def markdown(results: list[Result], title: str) -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    text = [f"# {title}", "", f"{machine()}, {memory:.0f} GiB, Linux {platform.release()}."]
    text += ["", *summary(results)]
    header = ["contender", "role", "median", "best", "worst", "rounds"]
    for result in results:
        text += ["", f"## {result.row.title} (`{result.row.id}`)", ""]
        text += table(header, list(_contenders(result)))
    packages = ["shm-atomics", "numpy", "numba", *PEERS.read_text().split()]
    text += ["", "## Versions", ""]
    text += table(["package", "version"], [[name, _version(name)] for name in packages])
    return "\n".join(text) + "\n"
