"""SharedList."""

import pickle
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from harness.model import Contender, Limit, Ratio, Row, duration, size
from harness.processes import Team
from harness.timing import effort, loop, seconds_each, timed
from harness.usage import private_bytes

from atomics import SharedList

from .corpus import CORPUS, Maker
from .everyday import corpus_row

ITEMS = 16
COUNTS = 10_000_000, 1_000_000


def reading(store: Callable[[Any], Any], expression: str, make: Maker) -> float:
    items = [*map(make, range(ITEMS))]
    statement = f"for i in range({ITEMS}): got = {expression}"
    run = loop(statement, x=store(items), loads=pickle.loads)
    assert repr(run(1)["got"]) == repr(items[-1])
    return seconds_each(timed(run)) / ITEMS


def pickles(items: list[Any]) -> list[bytes]:
    return [pickle.dumps(item, 5) for item in items]


def most_bytes_beyond() -> float:
    """The mean for each item, of the message of the corpus for which that is largest."""
    lists = [[*map(make, range(100))] for make in CORPUS.values()]
    return max(SharedList(each)._memory.size - sum(map(len, pickles(each))) for each in lists) / 100


def at_scale(count: int, what: str) -> float:
    """A forked reader goes through all the items. Times are for one item."""
    count, start = effort.of(count), monotonic()
    items = SharedList({"file": f"{number}.jpg", "label": number} for number in range(count))
    if what == "building":
        return (monotonic() - start) / count

    def read(count: int) -> int:
        before = private_bytes()
        assert sum(item["label"] for item in items) == count * (count - 1) // 2
        return private_bytes() - before

    with Team(lambda: read) as team:
        seconds, (gained,) = team.run(count)
    return seconds / count if what == "reading" else gained


def scale_row(what: str, *options: Any) -> Row:
    contenders = [Contender(f"{n:,} items", partial(at_scale, n, what), "ours") for n in COUNTS]
    unit, targets = options or (duration, [Ratio(1 / 1.5, "1,000,000 items")])
    return Row(f"list_{what}", f"SharedList: {what}", unit, contenders, targets, rounds=1)


ROWS = [
    corpus_row(
        "corpus_list",
        "Read an everyday item",
        ("SharedList", partial(reading, SharedList, "x[i]"), None),
        ("pickle.loads", partial(reading, pickles, "loads(x[i])"), None),
        least=(1, 1),
    ),
    Row(
        "list_item_bytes",
        "SharedList: memory for an item beyond its pickle, at worst",
        lambda nbytes: f"{nbytes:.1f} bytes",
        [Contender("SharedList", most_bytes_beyond, "ours")],
        [Limit(16)],
        rounds=1,
    ),
    scale_row("building"),
    scale_row("reading"),
    scale_row("reader_memory", size, [Limit(2 << 20)]),
]
