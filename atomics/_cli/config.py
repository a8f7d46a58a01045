"""Where the C library is."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "c"


def run(cflags: bool, libs: bool) -> int:
    """Print the flags with which a C or C++ program uses atomics.h."""
    flags = []
    if cflags or not libs:
        flags += [f"-I{FOLDER}"]
    if libs or not cflags:
        flags += [f"-L{FOLDER}", "-latomics", "-pthread"]
    print(*flags)
    return 0
