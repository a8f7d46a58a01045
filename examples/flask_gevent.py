"""A Flask app whose workers share a lock, a semaphore and a queue, under gevent and without root.

    gunicorn -k gevent --preload --workers 2 --user nobody flask_gevent:app

With --preload, gunicorn imports this once as root, and every worker inherits the objects.
"""

import queue
import time

from flask import Flask, request

import atomics

app = Flask(__name__)

ledger = atomics.Lock()
balance = atomics.Atomic()
backend = atomics.Semaphore(3)  # It allows three calls at once, from all workers together.
calls_in_flight = atomics.Counter()
uploads: atomics.Queue[bytes] = atomics.Queue()


@app.post("/deposit")
def deposit() -> dict[str, int]:
    with ledger.recover():  # A worker that was killed in here has left nothing to repair.
        before = balance.load()
        time.sleep(0.002)  # This stands for a query, during which other requests run.
        balance.store(before + 1)
    return {"balance": before + 1}


@app.get("/report")
def report() -> tuple[dict[str, int], int]:
    try:
        with backend.permit(timeout=float(request.args.get("patience", 5))):
            in_flight = calls_in_flight.increment()
            time.sleep(0.02)
            calls_in_flight.decrement()
    except TimeoutError:
        return {}, 503
    return {"in_flight": in_flight}, 200


@app.post("/uploads")
def upload() -> tuple[str, int]:
    uploads.put(request.get_data())
    return "", 202


@app.get("/uploads/next")
def next_upload() -> tuple[bytes, int]:
    """A long poll, which holds up none of its worker's other requests."""
    try:
        return uploads.get(timeout=30), 200
    except queue.Empty:
        return b"", 204
