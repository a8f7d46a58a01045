"""Running an example under a real server."""

import socket
import subprocess
import sys
from contextlib import contextmanager

from support import ROOT


@contextmanager
def uvicorn(app, workers, environment):
    """Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--fd {listener.fileno()} --workers {workers} --log-level warning {app}"
        with subprocess.Popen(
            [sys.executable, "-m", "uvicorn", *options.split()],
            cwd=ROOT / "examples",
            env=environment,
            pass_fds=[listener.fileno()],
        ) as server:
            try:
                yield listener.getsockname()
            finally:
                server.terminate()
