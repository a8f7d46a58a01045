"""Where the C library is."""

import re
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "c"


def run(cflags: bool, libs: bool) -> int:
    """Print the flags with which a C or C++ program uses atomics.h."""
    flags = []
    if cflags or not libs:
        flags += [f"-I{FOLDER}"]
    if libs or not cflags:
        flags += [f"-L{FOLDER}", "-latomics", "-pthread"]
    # As in pkg-config's output, only what a shell or make would split or expand is escaped.
    print(*(re.sub(r"""[\s'"\\$`&;|<>()*?]""", r"\\\g<0>", flag) for flag in flags))
    return 0
