"""examples/rate_limit.py, under real gunicorn and under a harder race than HTTP can make."""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException

from support import PATIENCE, ROOT

from atomics import Barrier, Counter, Queue

EXAMPLES = ROOT / "examples"
LIMIT = 5


def configure(monkeypatch, name, window_ms):
    monkeypatch.setenv("APP_NAME", name)
    monkeypatch.setenv("RATE_LIMIT", str(LIMIT))
    monkeypatch.setenv("RATE_WINDOW_MS", str(window_ms))


def check_windows(decisions, unanswered=0):
    """No place is given twice, and none is skipped but by a request that went unanswered."""
    windows = defaultdict(list)
    for window, place in decisions:
        windows[window].append(place)
    skipped = full = 0
    for places in windows.values():
        given = [place for place in places if place is not None]
        assert len(set(given)) == len(given) and set(given) <= set(range(LIMIT))
        full += None in places
        skipped += (LIMIT if None in places else max(given) + 1) - len(given)
    assert skipped <= unanswered
    assert full > 3, "the limit and the windows' edges were hardly tried"


@contextmanager
def gunicorn(log):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--bind fd://{listener.fileno()} --workers 4 --max-requests 150"
        command = [sys.executable, "-m", "gunicorn", *options.split(), "--no-control-socket"]
        with subprocess.Popen(
            [*command, "rate_limit:app"],
            cwd=EXAMPLES,
            pass_fds=[listener.fileno()],
            stderr=log,
        ) as server:
            try:
                yield listener.getsockname()
            finally:
                server.terminate()


def ask(address):
    """The reply, or None if the worker died over it."""
    connection = HTTPConnection(*address, timeout=PATIENCE)
    try:
        connection.request("GET", "/")
        response = connection.getresponse()
        reply = json.load(response)
    except (ConnectionError, HTTPException, json.JSONDecodeError):
        return None
    finally:
        connection.close()
    assert response.status == (429 if reply["place"] is None else 200)
    return reply


def test_counts_stay_exact_while_gunicorns_workers_are_killed_and_recycled(
    monkeypatch, name, tmp_path
):
    configure(monkeypatch, name, window_ms=40)

    def ask_and_sometimes_kill(number):
        reply = ask(address)
        if reply and number % 300 == 50:
            with suppress(ProcessLookupError):  # recycled just now
                os.kill(reply["worker"], signal.SIGKILL)
        return reply

    log_path = tmp_path / "gunicorn.log"
    with log_path.open("w") as log, gunicorn(log) as address, ThreadPoolExecutor(6) as clients:
        outcomes = list(clients.map(ask_and_sometimes_kill, range(1500)))
    assert "SIGKILL" in log_path.read_text() and "Autorestarting" in log_path.read_text()

    replies = [reply for reply in outcomes if reply]
    unanswered = len(outcomes) - len(replies)
    assert unanswered <= 5  # one for each kill
    total = Counter.open(f"{name}.requests").value
    assert len({reply["request"] for reply in replies}) == len(replies) <= total <= len(outcomes)
    check_windows([(reply["window"], reply["place"]) for reply in replies], unanswered)


def test_the_limit_is_exact_across_hundreds_of_window_edges(processes, monkeypatch, name):
    configure(monkeypatch, name, window_ms=1)
    start, reports = Barrier(4), Queue()

    def hammer():
        admit, admitted, refused = runpy.run_path(EXAMPLES / "rate_limit.py")["admit"], [], set()
        start.wait()
        deadline = time.monotonic() + 0.5
        while time.monotonic() < deadline:
            decision = admit()
            (refused.add if decision[1] is None else admitted.append)(decision)
        reports.put([*admitted, *refused])

    for _ in range(4):
        processes.start(hammer)
    processes.join()
    check_windows(decision for report in reports.get_many(4) for decision in report)
