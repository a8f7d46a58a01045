"""examples/job_queue.py, under real uvicorn, with workers that are killed at random."""

import json
import os
import random
import sys
import time
from http.client import HTTPConnection

import pytest
from serving import uvicorn
from support import PATIENCE, ROOT, eventually

pytest.importorskip("uvicorn")

# Fewer kills than a job has deliveries cannot make a dead letter of a sound one.
JOBS, KILLS = [*range(9000, 9060), 13, *range(9060, 9120)], 4


@pytest.mark.needs_sweep
def test_every_job_is_done_but_the_one_that_always_crashes(name, processes):
    def ask(method, path):
        connection = HTTPConnection(*address, timeout=PATIENCE)
        try:
            connection.request(method, f"/{path}")
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def start_worker():
        return processes.popen([sys.executable, ROOT / "examples/job_queue.py"], env=environment)

    def is_all_done():
        workers[:] = [each if each.poll() is None else start_worker() for each in workers]
        return ask("GET", "failed") and all(ask("GET", job) for job in JOBS if job != 13)

    environment, chance = os.environ | {"APP_NAME": name}, random.Random(1)
    with uvicorn("job_queue:app", 1, environment) as address:
        for job in JOBS:
            ask("POST", job)
        workers = [start_worker() for _ in range(2)]
        eventually(lambda: ask("GET", JOBS[0]))
        for _ in range(KILLS):
            time.sleep(chance.random() / 10)
            workers[victim := chance.randrange(2)].kill()
            workers[victim] = start_worker()
        eventually(is_all_done)
        assert [each["job"] for each in ask("GET", "failed")] == [13]
        assert ask("GET", 9000) == 1117
