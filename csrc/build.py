"""Describes the one extension, atomics._core, to cffi."""

import re
import sysconfig
from pathlib import Path

from cffi import FFI

FIRST = Path("csrc/core/base/api.h")  # The others use its types.
DECLARATIONS = [
    *sorted(Path("csrc").rglob("*api.h"), key=lambda path: (path != FIRST, path)),
    Path("csrc/python/module.h"),
]

# Free-threaded CPython has no limited API.
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")


def _files(suffix: str) -> list[str]:
    found = Path("csrc").rglob(f"*{suffix}")
    return sorted(str(path) for path in found if path.parts[1] != "library")


ffi = FFI()
for header in DECLARATIONS:
    ffi.cdef(re.sub(r"(?m)^#.*$", "", header.read_text()))
ffi.set_source(
    "atomics._core",
    "\n".join(f'#include "{header}"' for header in DECLARATIONS),
    sources=_files(".c"),
    depends=_files(".h"),
    include_dirs=["."],
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if LIMITED_API else [],
    py_limited_api=LIMITED_API,
    extra_compile_args=[
        "-std=c11",
        "-O3",
        "-fvisibility=hidden",
        "-fno-plt",
        "-falign-functions=64",
    ],
    extra_link_args=["-pthread"],
)
