"""The installed C library, in programs and through cffi."""

import re
import subprocess
import tempfile
from functools import cache

from cffi import FFI

from atomics._cli.config import FOLDER

ARCHIVE, HEADER = FOLDER / "libatomics.a", FOLDER / "atomics.h"

ffi = FFI()
ffi.cdef(re.sub(r"(?ms)^#ifdef __cplusplus.*?^#endif|^#.*?$", "", HEADER.read_text()))


@cache
def load():
    """It has a token of its own, so Python takes it for another process."""
    with tempfile.TemporaryDirectory() as folder:
        whole = ["-Wl,--whole-archive", ARCHIVE, "-Wl,--no-whole-archive"]
        subprocess.run(["cc", "-shared", "-pthread", *whole, "-o", f"{folder}/c.so"], check=True)
        return ffi.dlopen(f"{folder}/c.so")


class Failed(Exception):
    """Its text is the status, without its prefix, and then the message."""


def call(function, *arguments):
    arguments = [each.encode() if isinstance(each, str) else each for each in arguments]
    if status := getattr(load(), f"atomics_{function}")(*arguments):
        word = ffi.string(ffi.cast("atomics_status", status)).removeprefix("ATOMICS_")
        raise Failed(f"{word}: {ffi.string(load().atomics_error()).decode(errors='replace')}")


def result(type_name, function, *arguments):
    """What the call writes to its last argument."""
    out = ffi.new(f"{type_name} *")
    call(function, *arguments, out)
    return out[0]


class Opened:
    """`with Opened("counter", name) as handle:`"""

    def __init__(self, kind, name, seconds=0):
        self._kind = kind
        self._handle = result(f"atomics_{kind} *", f"{kind}_open", name, seconds)

    def __enter__(self):
        return self._handle

    def __exit__(self, *exc_info):
        call(f"{self._kind}_close", self._handle)


def content(message):
    return ffi.buffer(message.data, message.size)[:]


def layout(message):
    return ffi.string(message.dtype).decode(), tuple(message.shape[0 : message.ndim])
