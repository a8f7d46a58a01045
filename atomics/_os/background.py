"""A thread for a moment's housekeeping."""

import _thread
from collections.abc import Callable


def start(work: Callable[[], object]) -> None:
    """Unlike starting a threading.Thread, this is one step, which no interrupt can split."""
    _thread.start_new_thread(work, ())
