"""The corpus through each thing that carries objects. A row gives its median and its worst."""

import pickle
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from harness.model import Contender, Ratio, Row, duration, on
from harness.timing import effort, loop, seconds_each, timed

from .broadcast import broadcast_fan, fan_out, pyzmq_fan
from .channels import MP_QUEUE, QUEUE, Channel
from .corpus import CORPUS, LARGE, SMALL, Maker
from .dict_peers import KEY, OURS, PEERS, Store
from .pool import MP_POOL, Kind, started
from .pool import OURS as OUR_POOL
from .tasks import echo
from .traffic import stream

LMDB = next(store for store in PEERS if store.name == "lmdb")
# A name, what measures one message of the corpus, and a module that it needs.
Side = tuple[str, Callable[[Maker], float], str | None]


def corpus_row(
    id: str,
    title: str,
    ours: Side,
    peer: Side,
    messages: Iterable[str] = CORPUS,
    least: tuple[float, float] = (0, 0),
    headline: bool = False,
) -> Row:
    """`least` has the targets for the median and the worst, where 0 is none."""
    contenders = [
        Contender(on(name, message), partial(measure, CORPUS[message]), role, needs)
        for message in messages
        for (name, measure, needs), role in ((ours, "ours"), (peer, "peer"))
    ]
    ratio = partial(Ratio, against=peer[0], ours=ours[0], inputs=tuple(messages))
    targets = [ratio(least[0], headline=headline), ratio(least[1], pick="worst")]
    return Row(id, title, duration, contenders, [*targets], rounds=3)


def queued(channel: Channel) -> Side:
    def measure(make: Maker) -> float:
        return stream(channel, make(1), last := make(2), repr(last), least=20, summarize=repr)

    return channel.name, measure, channel.needs


def fanned(open_fan: Any, send: str, receive: str, make: Maker) -> float:
    return fan_out(open_fan, send, receive, lambda number: (make(number), number), receivers=2)


def stored(store: Store) -> Side:
    def measure(make: Maker) -> float:
        names = {"key": KEY, "raw_key": KEY.encode(), "dumps": pickle.dumps, "loads": pickle.loads}
        with store.holding(None) as x:
            run = loop(f"{store.write}\n{store.read}", x=x, value=(value := make(1)), **names)
            assert repr(run(1)["got"]) == repr(value)
            return seconds_each(timed(run))

    return store.name, measure, store.needs


def submitted(kind: Kind) -> Side:
    def measure(make: Maker) -> float:
        def work(count: int) -> None:
            assert repr(pool.together(count, echo, message)[-1]) == expected

        expected = repr(message := make(1))
        with started(kind) as pool:
            return seconds_each(timed(work), least=effort.of(100))

    return kind.name, measure, kind.needs


QUEUES = queued(QUEUE), queued(MP_QUEUE)

ROWS = [
    corpus_row("corpus_queue", "Queue: everyday messages", *QUEUES, SMALL, (4, 2.5), headline=True),
    corpus_row("corpus_queue_large", "Queue: those of 1 KB or more", *QUEUES, LARGE, (1, 1)),
    corpus_row(
        "corpus_broadcast",
        "Broadcast: everyday messages to two subscribers",
        (
            "Broadcast",
            partial(fanned, broadcast_fan, "tx.put(message)", "received = rx.get()"),
            None,
        ),
        (
            "pyzmq",
            partial(fanned, pyzmq_fan, "tx.send(dumps(message, 5))", "received = loads(rx.recv())"),
            "zmq",
        ),
    ),
    corpus_row("corpus_dict", "Set an everyday value and read it", stored(OURS), stored(LMDB)),
    corpus_row(
        "corpus_pool",
        "ProcessPool: tasks that take and return an everyday message",
        submitted(OUR_POOL),
        submitted(MP_POOL),
    ),
]
