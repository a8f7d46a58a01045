"""examples/flask_gevent.py, under real gunicorn. As root, its workers become another user."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from support import PATIENCE, ROOT, require_installed

# Python may be installed where only root can read it, so these are imported before root is dropped.
SERVER = """
import encodings.idna, encodings.unicode_escape, gevent.pywsgi, gevent.resolver.thread
import gunicorn.http.parser, gunicorn.workers.ggevent, werkzeug.formparser
from gunicorn.app.wsgiapp import run
run()
"""


@pytest.fixture
def ask():
    for package in "flask", "gevent", "gunicorn":
        require_installed(package)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"-k gevent --preload --workers 2 --bind fd://{listener.fileno()}"
        options += " --log-level warning --no-control-socket"
        options += "" if os.geteuid() else " --user 65534 --group 65534"

        def request(method, path, body=None):
            connection = HTTPConnection(*listener.getsockname(), timeout=PATIENCE)
            try:
                connection.request(method, path, body)
                reply = connection.getresponse()
                return reply.status, reply.read()
            finally:
                connection.close()

        with subprocess.Popen(
            [sys.executable, "-c", SERVER, *options.split(), "flask_gevent:app"],
            cwd=ROOT / "examples",
            pass_fds=[listener.fileno()],
        ) as server:
            try:
                yield request
            finally:
                server.terminate()


@pytest.mark.needs_sweep
def test_the_lock_the_semaphore_and_the_queue(ask):
    bodies = [bytes([number]) * 300_000 for number in range(20)]
    with ThreadPoolExecutor(60) as clients:
        polls = [clients.submit(ask, "GET", "/uploads/next") for _ in bodies]

        deposits = clients.map(lambda _: ask("POST", "/deposit"), range(200))
        assert sorted(json.loads(body)["balance"] for _, body in deposits) == [*range(1, 201)]

        reports = clients.map(lambda _: ask("GET", "/report"), range(40))
        assert max(json.loads(body)["in_flight"] for _, body in reports) == 3
        hasty = clients.map(lambda _: ask("GET", "/report?patience=0.001"), range(40))
        assert {status for status, _ in hasty} == {200, 503}

        assert {*clients.map(lambda body: ask("POST", "/uploads", body), bodies)} == {(202, b"")}
        assert sorted(poll.result()[1] for poll in polls) == bodies
