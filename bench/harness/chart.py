"""The headline ratios as one bar chart."""

from pathlib import Path

from .model import Ratio, Result, Row
from .report import compare, machine, times

INK, MUTED, BAR = "#1f2328", "#59636e", "#2f6fbd"


def headlines(row: Row) -> list[Ratio]:
    return [target for target in row.targets if isinstance(target, Ratio) and target.headline]


def draw(results: list[Result], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    compared = [(r, compare(r, target)) for r in results for target in headlines(r.row)]
    bars = sorted((pair for pair in compared if pair[1]), key=lambda pair: pair[1].ratio)
    ratios = [comparison.ratio for _, comparison in bars]

    figure = Figure(figsize=(9, 1.2 + 0.48 * len(bars)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(bars)), [ratio - 1 for ratio in ratios], left=1, height=0.6, color=BAR)
    beside = {"textcoords": "offset points", "va": "center"}
    for place, (result, (ours, peer, ratio)) in enumerate(bars):
        unit, peer_name = result.row.unit, peer.partition(": ")[0]
        figures = f"{unit(result.figure(ours))} against {unit(result.figure(peer))} for {peer_name}"
        margin = {"xy": (0, place), "xycoords": ("axes fraction", "data"), "ha": "right", **beside}
        axes.annotate(result.row.title, xytext=(-10, 6), color=INK, **margin)
        axes.annotate(figures, xytext=(-10, -7), color=MUTED, size=8.5, **margin)
        axes.annotate(times(ratio), (max(ratio, 1), place), (5, 0), weight="bold", **beside)

    least, most = min(1, *ratios) / 1.05, max(1, *ratios) * 1.8
    ticks = [tick for tick in (0.1, 0.3, 1, 3, 10, 30, 100, 300) if least <= tick <= most]
    axes.set(xscale="log", xlim=(least, most), yticks=[], axisbelow=True)
    axes.set_xticks(ticks, map(times, ticks), color=MUTED)
    axes.minorticks_off()
    axes.grid(axis="x", color="#e4e7eb")
    axes.axvline(1, color=INK, linewidth=1)
    axes.spines[:].set_visible(False)
    axes.set_xlabel(f"Log scale. Medians on {machine()}", color=MUTED, size=8.5)
    axes.set_title("How many times as fast atomics is", loc="left", weight="bold", color=INK)
    with rc_context({"svg.hashsalt": "atomics"}):  # the same figures give the same file
        figure.savefig(path, metadata={"Date": None})
