"""A request counter and a rate limit that all of a server's workers share.

    gunicorn --workers 4 --chdir examples rate_limit:app

No lock is taken, so a worker may be killed anywhere. The objects are named, so they outlast every
worker, and the server too: `python -m atomics rm web.requests` starts the count afresh.
"""

import json
import os
import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from atomics import Atomic, Counter

NAME = os.environ.get("APP_NAME", "web")
LIMIT = int(os.environ.get("RATE_LIMIT", "100"))
WINDOW_MS = int(os.environ.get("RATE_WINDOW_MS", "1000"))
USED_BITS = 24  # so LIMIT must be under 16 million

requests = Counter(name=f"{NAME}.requests")
# When the window began and how much of it is used share one word. Apart, two workers at a window's
# edge could each reset the count, and wipe out what the other had admitted.
usage = Atomic(0, "uint64", name=f"{NAME}.usage")


def admit() -> tuple[int, int | None]:
    """The window's start, and this request's place in it: None if the window is full."""
    while True:
        seen = usage.load()  # before the clock, so that a delayed worker cannot turn time back
        window = time.monotonic_ns() // 1_000_000 // WINDOW_MS * WINDOW_MS
        began, used = divmod(seen, 1 << USED_BITS)
        if began != window:
            used = 0
        if used >= LIMIT:
            return window, None
        if usage.compare_and_set(seen, window << USED_BITS | used + 1):
            return window, used


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    number = requests.increment()
    window, place = admit()
    reply = {"request": number, "window": window, "place": place, "worker": os.getpid()}
    status = "429 Too Many Requests" if place is None else "200 OK"
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps(reply).encode()]
