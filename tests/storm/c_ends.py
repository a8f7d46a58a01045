"""The scene of rings.py, in which each holder of a role is as likely to be a C end."""

import os
from contextlib import contextmanager

from c_library import Failed, Opened, call, content, ffi, load, result

from atomics import Closed, PeerLost, Ring

from . import rings


class CEnd:
    """What the scene needs of a Python end."""

    def __init__(self, role, handle):
        self._role, self._handle = role, handle

    def _result(self, type_name, function, *arguments):
        try:
            if type_name is None:
                return call(function, self._handle, *arguments)
            return result(type_name, function, self._handle, *arguments)
        except Failed as error:
            kind = {"CLOSED": Closed, "PEER_LOST": PeerLost}.get(str(error).partition(":")[0])
            raise (kind(str(error), self) if kind else error) from None

    def put(self, message):
        self._result(None, "put", message, len(message), -1)

    @contextmanager
    def reserve(self, size):
        yield ffi.buffer(self._result("void *", "reserve", size, -1), size)
        self._result(None, "commit")

    def get(self):
        buffer = ffi.new("char[]", 1 << 18)
        return content(self._result("atomics_message", "get", buffer, len(buffer), -1))

    @contextmanager
    def borrow(self):
        yield content(self._result("atomics_message", "borrow", -1))
        self._result(None, "release")

    def wait_for_peer(self):
        self._result(None, f"{self._role}_wait_for_peer", -1)


@contextmanager
def _claim_in_c(ring, role):
    with Opened(role, ring.name) as handle:
        yield CEnd(role, handle)


def _claim(ring, role, random):
    return (_claim_in_c if random.random() < 0.5 else rings.claim_in_python)(ring, role)


def play(this):
    load()
    capacity = this.random.choice(rings.CAPACITIES)
    with Ring(capacity_bytes=capacity, name=f"storm-{os.getpid()}", persist=False) as ring:
        rings.play_on(ring, this, _claim)
