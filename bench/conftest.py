"""The options of a benchmark run, and its report."""

import os
from pathlib import Path

import pytest
from harness import chart, report
from harness.model import Result
from harness.timing import effort

ROOT = Path(__file__).resolve().parent.parent
TABLE, CHART = Path("build/benchmarks.md"), Path("docs/benchmarks.svg")
RESULTS = pytest.StashKey[list[Result]]()

# OpenBLAS's threads spin for a while after NumPy is imported, on the cores being measured.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--quick", action="store_true", help="one short round of each, as a check")
    parser.addoption("--rounds", type=int, help="rounds per contender, in place of each row's own")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[RESULTS] = []
    if config.option.rounds is not None and config.option.rounds < 1:
        raise pytest.UsageError("--rounds must be at least 1")
    if config.option.quick:
        effort.share = 0.02
        config.option.rounds = config.option.rounds or 1


@pytest.fixture
def results(pytestconfig: pytest.Config) -> list[Result]:
    return pytestconfig.stash[RESULTS]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    from test_speed import ROWS

    config = terminalreporter.config
    if not (results := config.stash[RESULTS]):
        return
    title = "Smoke run: the figures mean nothing" if config.option.quick else "Benchmarks"
    terminalreporter.section(title)
    for line in report.summary(results):
        terminalreporter.line(line)
    (ROOT / TABLE).parent.mkdir(exist_ok=True)
    (ROOT / TABLE).write_text(report.markdown(results, title), encoding="utf-8")
    terminalreporter.line(f"Every contender: {TABLE}")
    ran = {result.row.id for result in results}
    if not config.option.quick and all(row.id in ran for row in ROWS if chart.headlines(row)):
        (ROOT / CHART).parent.mkdir(exist_ok=True)
        chart.draw(results, ROOT / CHART)
        terminalreporter.line(f"Chart: {CHART}")
