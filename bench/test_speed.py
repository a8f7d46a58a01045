"""Runs each row. Our wrong result fails. A missed target or a failed peer is only reported."""

import pkgutil
from importlib import import_module

import pytest
import rows
from harness.model import Contender, Result
from harness.processes import run_round

TOPICS = [import_module(f"rows.{each.name}") for each in pkgutil.iter_modules(rows.__path__)]
ROWS = [row for topic in TOPICS for row in getattr(topic, "ROWS", ())]


class OurCost:
    """As pytest-benchmark's timer, makes it record and compare the first contender's figure."""

    total = 0.0

    @classmethod
    def read(cls) -> float:
        return cls.total


def is_available(contender: Contender) -> bool:
    try:
        import_module(contender.needs or "atomics")
    except ImportError:
        return False
    return True


@pytest.mark.benchmark(timer=OurCost.read)
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test(row, benchmark, results, pytestconfig):
    contenders = list(filter(is_available, row.contenders))
    samples = {contender.name: [] for contender in contenders}

    def one_round_of_each():
        for contender in [each for each in contenders if each.name in samples]:
            print(f"measuring {contender.name}")  # shown if it fails
            try:
                samples[contender.name].append(run_round(contender.measure, row.cpus))
            except AssertionError:
                if contender.role != "peer":
                    raise
                del samples[contender.name]
        OurCost.total += samples.get(row.contenders[0].name, [0])[-1]

    benchmark.pedantic(one_round_of_each, rounds=pytestconfig.option.rounds or row.rounds)
    benchmark.extra_info.update(samples)
    results.append(Result(row, samples, frozenset(c.name for c in contenders) - set(samples)))
