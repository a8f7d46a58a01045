"""A limit and a lock for each client, metrics and a cached value, shared by a server's workers.

    uvicorn --workers 4 --app-dir examples rate_limit:app
    curl localhost:8000/ localhost:8000/report localhost:8000/order localhost:8000/metrics

It needs uvicorn and prometheus-client. A worker may be killed anywhere. The dicts are named, so
they outlast every worker, and the server too: `python -m atomics rm 'web.*'` starts afresh.
"""

import asyncio
import json
import math
import os
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry
from prometheus_client.utils import floatToGoString

from atomics import AtomicDict

NAME = os.environ.get("APP_NAME", "web")
LIMIT = int(os.environ.get("RATE_LIMIT", "100"))
WINDOW_SECONDS = float(os.environ.get("RATE_WINDOW_SECONDS", "60"))
BOUNDS = [0.001, 0.01, 0.1, 1, math.inf]

hits = AtomicDict(name=f"{NAME}.hits")
requests = AtomicDict(name=f"{NAME}.requests")
latencies = AtomicDict(name=f"{NAME}.latencies")
orders = AtomicDict(name=f"{NAME}.orders")
cache = AtomicDict(name=f"{NAME}.cache", evict=True)


def observe(route: str, status: int, seconds: float) -> None:
    requests.increment((route, status))
    # A bucket's count and sum are one value, so a kill cannot fall between the two.
    key = route, bisect_left(BOUNDS, seconds)
    latencies.modify(key, lambda pair: (pair[0] + 1, pair[1] + seconds), default=(0, 0.0))


class SharedMetrics(Collector):
    """Whichever worker is scraped reports for all of them."""

    def collect(self) -> Iterator[Metric]:
        counter = CounterMetricFamily("http_requests", "Requests.", labels=["route", "status"])
        for (route, status), count in sorted(requests.items()):
            counter.add_metric([route, str(status)], count)
        yield counter

        by_route = defaultdict(lambda: [(0, 0.0)] * len(BOUNDS))
        for (route, bucket), pair in latencies.items():
            by_route[route][bucket] = pair
        histogram = HistogramMetricFamily("http_latency_seconds", "Latency.", labels=["route"])
        for route, pairs in sorted(by_route.items()):
            counts, totals = zip(*pairs, strict=True)
            buckets = [(floatToGoString(le), sum(counts[: i + 1])) for i, le in enumerate(BOUNDS)]
            histogram.add_metric([route], buckets, sum(totals))
        yield histogram


registry = CollectorRegistry()
registry.register(SharedMetrics())


async def home(client: str) -> dict[str, Any]:
    return {"hello": "world"}


async def make_report() -> dict[str, Any]:
    await asyncio.sleep(0.05)  # This stands for a slow query.
    return {"made_at": time.time(), "by": os.getpid()}


async def report(client: str) -> dict[str, Any]:
    # One request makes it, and those that come meanwhile, to any worker, wait for that.
    return await cache.get_or_compute_async("report", make_report, ttl=300)


async def order(client: str) -> dict[str, Any]:
    """Each client's orders are handled one at a time, and different clients' side by side."""
    async with orders.lock_async(client) as owner_died:
        number = orders.get(client, 0) + 1
        await asyncio.sleep(0.002)  # This stands for a call to a payment service.
        orders.set(client, number)
    return {"order": number, "check_the_last_payment": owner_died}


ROUTES = {"/": home, "/report": report, "/order": order}


async def answer(client: str, path: str) -> tuple[int, dict[str, Any]]:
    if not hits.try_increment(client, limit=LIMIT, ttl=WINDOW_SECONDS):
        with suppress(KeyError):  # The window may have ended just now.
            return 429, {"retry_after": hits.time_left(client)}
        return 429, {"retry_after": 0}
    return (200, await ROUTES[path](client)) if path in ROUTES else (404, {})


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if scope["type"] != "http":
        return
    path, started = scope["path"], time.perf_counter()
    if path == "/metrics":
        status, content_type, body = 200, CONTENT_TYPE_LATEST, generate_latest(registry)
    else:
        status, reply = await answer(scope["client"][0], path)
        content_type, body = "application/json", json.dumps(reply).encode()
        # Clients choose paths, so those that match no route share one label.
        observe(path if path in ROUTES else "unmatched", status, time.perf_counter() - started)
    headers = [(b"content-type", content_type.encode()), (b"x-worker", b"%d" % os.getpid())]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
