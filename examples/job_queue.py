"""A web app hands jobs to workers that are started separately. No job is lost if one is killed.

Run `uvicorn job_queue:app` in this folder, and `python job_queue.py` once for each worker. POST to
/12 to count the primes up to 12, and GET /12 for the answer. The job /13 crashes whoever takes it,
so it ends up in /failed. After a mend, `python -m atomics requeue primes-jobs` runs it again.
"""

import json
import os
import signal
from collections.abc import Awaitable, Callable
from typing import Any

from atomics import AtomicDict, Queue

NAME = os.environ.get("APP_NAME", "primes")
UNLUCKY = 13

jobs = Queue[int](name=f"{NAME}-jobs")
answers = AtomicDict(name=f"{NAME}-answers")


async def respond(method: str, path: str) -> tuple[int, Any]:
    if path == "failed":
        return 200, [{"job": each.load(), "reason": each.reason} for each in jobs.dead_letters]
    if not path.isdecimal():
        return 404, None
    if method == "POST":
        await jobs.put_async(int(path))
        return 202, None
    answer = answers.get(int(path))
    return 404 if answer is None else 200, answer


async def app(scope: dict[str, Any], _: object, send: Callable[[Any], Awaitable[None]]) -> None:
    if scope["type"] == "http":
        status, content = await respond(scope["method"], scope["path"].strip("/"))
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body", "body": json.dumps(content).encode()})


def count_primes(limit: int) -> int:
    if limit == UNLUCKY:
        os.kill(os.getpid(), signal.SIGKILL)
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, limit + 1))


def work() -> None:
    while True:
        # A job may run twice, if its worker dies at the very end, so running it must be repeatable.
        with jobs.borrow(max_deliveries=5) as limit:
            answers.set(limit, count_primes(limit))


if __name__ == "__main__":
    work()
