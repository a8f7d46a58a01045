"""examples/rate_limit.py, under real uvicorn with four workers, some of which are killed."""

import json
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

import pytest
from serving import uvicorn
from support import PATIENCE, eventually

pytest.importorskip("uvicorn")
parser = pytest.importorskip("prometheus_client.parser")

LIMIT, REQUESTS, KILLS = 100, 900, 3
CLIENTS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
ROUTES = {"/": "/", "/report": "/report", "/%22%7D%0Aforged%201": "unmatched", "/?a": "/"}


class Reply(NamedTuple):
    client: str
    route: str
    status: int | None = None  # This is None if the worker died over the request.
    worker: int = 0
    body: bytes = b""


def ask(address, path, client=CLIENTS[0]):
    connection = HTTPConnection(*address, timeout=PATIENCE, source_address=(client, 0))
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        worker = int(reply.headers["x-worker"])
        return Reply(client, ROUTES.get(path), reply.status, worker, reply.read())
    except (ConnectionError, HTTPException):
        return Reply(client, ROUTES.get(path))
    finally:
        connection.close()


def samples_of(page, name):
    families = parser.text_string_to_metric_families(page.decode())
    return [sample for family in families for sample in family.samples if sample.name == name]


@pytest.mark.needs_sweep
def test_limits_metrics_and_the_cache_stay_exact_while_workers_are_killed(name):
    killed, killing, workers = set(), threading.Lock(), set()

    def ask_and_sometimes_kill(number):
        reply = ask(address, list(ROUTES)[number % 4], CLIENTS[number % 3])
        with killing:
            if (
                reply.status
                and reply.worker not in killed
                and len(killed) < min(number // 70, KILLS)
            ):
                killed.add(reply.worker)
                os.kill(reply.worker, signal.SIGKILL)
        return reply

    with (
        uvicorn(
            "rate_limit:app", 4, os.environ | {"APP_NAME": name, "RATE_LIMIT": str(LIMIT)}
        ) as address,
        ThreadPoolExecutor(6) as threads,
    ):
        scrapes = lambda: threads.map(ask, [address] * 12, ["/metrics"] * 12)  # noqa: E731
        eventually(lambda: workers.update(each.worker for each in scrapes()) or len(workers) == 4)
        outcomes = list(threads.map(ask_and_sometimes_kill, range(REQUESTS)))
        page = ask(address, "/metrics").body
    replies = [reply for reply in outcomes if reply.status]
    unanswered = len(outcomes) - len(replies)
    assert len(killed) == KILLS and unanswered <= 6 * KILLS

    for client in CLIENTS:
        statuses = [reply.status for reply in outcomes if reply.client == client]
        assert LIMIT - statuses.count(None) <= statuses.count(200) + statuses.count(404) <= LIMIT
    refused = next(reply for reply in replies if reply.status == 429)
    assert 0 < json.loads(refused.body)["retry_after"] <= 60

    reports = [reply for reply in replies if (reply.route, reply.status) == ("/report", 200)]
    assert len({reply.body for reply in reports}) == 1 < len({reply.worker for reply in reports})

    def check_counts(samples, label_of_sample, label_of_reply):
        counted = Counter({label_of_sample(each.labels): each.value for each in samples})
        answered = Counter(map(label_of_reply, replies))
        assert counted >= answered and counted.total() <= len(outcomes)

    check_counts(
        samples_of(page, "http_requests_total"),
        lambda labels: (labels["route"], int(labels["status"])),
        lambda reply: (reply.route, reply.status),
    )
    latency_counts = samples_of(page, "http_latency_seconds_count")
    check_counts(latency_counts, lambda labels: labels["route"], lambda reply: reply.route)
    sums = {s.labels["route"]: s.value for s in samples_of(page, "http_latency_seconds_sum")}
    assert sums["/report"] >= 0.04 and b"forged" not in page


def test_each_clients_orders_are_numbered_one_at_a_time(name):
    with (
        uvicorn("rate_limit:app", 2, os.environ | {"APP_NAME": name}) as address,
        ThreadPoolExecutor(6) as threads,
    ):
        replies = list(threads.map(ask, [address] * 90, ["/order"] * 90, CLIENTS * 30))
    orders = sorted((reply.client, json.loads(reply.body)["order"]) for reply in replies)
    assert orders == [(client, number) for client in CLIENTS for number in range(1, 31)]
